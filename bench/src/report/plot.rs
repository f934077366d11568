//! Bar charts as SVG: a bar for each median, and a whisker between its quartiles.

use std::fmt::{self, Display};

use dnsxdp_tests::cluster::Libc;

use crate::figures::{Figures, Samples, number, real};
use crate::part::{PACKET_TIME, Part};
use crate::servers::{COREDNS, LEVELS};
use crate::{lookups, scale, sockets};

const WIDTH: f64 = 760.0;
const LEFT: f64 = 250.0;
const LONGEST_BAR: f64 = 430.0;
const TOP: f64 = 46.0;
const ROW: f64 = 24.0;

const OWN: &str = "#0b6bcb";
const YARDSTICK: &str = "#b9d4f0";
const PEER: &str = "#8b949e";

pub struct Plot {
    pub file: &'static str,
    pub title: &'static str,
    bars: Vec<(String, Samples)>,
}

pub fn of(part: Part, figures: &Figures) -> Vec<Plot> {
    let column = |measure, wanted: &dyn Fn(&str) -> bool| {
        let cases = figures.cases().into_iter().filter(|case| wanted(case));
        let bar = |case: &str| Some((case.to_owned(), figures.get(case, measure)?.clone()));
        cases.filter_map(bar).collect()
    };
    let plot = |file, title, bars| Plot { file, title, bars };
    let plots = match part {
        Part::Program => vec![plot(
            "program.svg",
            "Nanoseconds a packet, feeder included (less is better)",
            column(PACKET_TIME, &|case| !case.starts_with("bare")),
        )],
        Part::Sockets => vec![
            plot(
                "answers.svg",
                "Answers a second to one socket client (more is better)",
                column(sockets::RATE, &|_| true),
            ),
            plot(
                "round-trip.svg",
                "Median round trip in microseconds (less is better)",
                column(sockets::MEDIAN, &|case| !case.starts_with("reflector")),
            ),
        ],
        Part::Lookups => vec![plot(
            "lookups.svg",
            "Microseconds for glibc's getaddrinfo in a pod (less is better)",
            lookup_bars(figures),
        )],
        Part::Scale => vec![plot(
            "memory.svg",
            "Peak memory in MiB, kernel maps included (less is better)",
            column(scale::MEMORY, &|_| true),
        )],
        Part::Outside | Part::Mix | Part::Throughput | Part::Updates => Vec::new(),
    };
    plots.into_iter().filter(|it| !it.bars.is_empty()).collect()
}

fn lookup_bars(figures: &Figures) -> Vec<(String, Samples)> {
    let mut columns = vec![(COREDNS.to_owned(), lookups::BASELINE.to_owned())];
    columns.extend(LEVELS.map(|level| (format!("dnsxdp {level}"), lookups::time_at(level))));
    let mut bars = Vec::new();
    for name in &lookups::NAMES {
        for (label, measure) in &columns {
            let samples = figures.get(&lookups::case(Libc::Glibc, name), measure);
            bars.extend(samples.map(|it| (format!("{}, {label}", name.label), it.clone())));
        }
    }
    bars
}

fn colour(label: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| label.contains(word));
    if has(&[COREDNS, sockets::KNOT, sockets::NSD]) {
        PEER
    } else if has(&["reflector", "feeder"]) {
        YARDSTICK
    } else {
        OWN
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

impl Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let height = TOP + ROW * real(self.bars.len() as u64) + 12.0;
        let ends = self.bars.iter().map(|(_, samples)| samples.quantile(0.75));
        let scale = LONGEST_BAR / ends.fold(f64::MIN_POSITIVE, f64::max);
        let title = escaped(self.title);
        // The background keeps the plot legible on a dark page.
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
<text x="16" y="27" font-size="15" font-weight="bold">{title}</text>"##
        )?;
        for (row, (label, samples)) in (0..).zip(&self.bars) {
            let top = TOP + ROW * real(row);
            let (middle, baseline) = (top + 9.0, top + 13.5);
            let [low, median, high] = [0.25, 0.5, 0.75].map(|at| samples.quantile(at) * scale);
            let (low, high) = (LEFT + low, LEFT + high);
            let (label_end, value_start) = (LEFT - 8.0, high + 6.0);
            let (colour, label, value) = (colour(label), escaped(label), number(samples.median()));
            writeln!(
                f,
                r##"<text x="{label_end}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{LEFT}" y="{top}" width="{median:.1}" height="18" fill="{colour}"/>
<path d="M{low:.1} {middle}H{high:.1}" stroke="#1f2328" stroke-width="1.5"/>
<text x="{value_start:.1}" y="{baseline}">{value}</text>"##
            )?;
        }
        writeln!(f, "</svg>")
    }
}

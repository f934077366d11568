//! Bar charts as SVG: a bar for each median, and a whisker between its quartiles.

use std::fmt::{self, Display};

use crate::figures::{Figures, Samples, number, real};
use crate::lineup::{KNOT, NSD};
use crate::part::Part;
use crate::servers::COREDNS;
use crate::sockets;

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

pub fn of(part: Part, figures: &Figures) -> Option<Plot> {
    let bar = |case: &str| Some((case.to_owned(), figures.get(case, sockets::RATE)?.clone()));
    (part == Part::Driver).then(|| Plot {
        file: "answers.svg",
        title: "Answers a second on one core (more is better)",
        bars: figures.cases().into_iter().filter_map(bar).collect(),
    })
}

fn colour(label: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| label.contains(word));
    if has(&[COREDNS, KNOT, NSD]) {
        PEER
    } else if has(&["reflector"]) {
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

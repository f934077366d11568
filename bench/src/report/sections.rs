//! The pieces of Markdown that the terminal and the docs share.

use dnsxdp_tests::cluster::Libc;

use super::table::{markdown, of_figures};
use super::targets;
use crate::figures::{Figures, Samples, grouped, number};
use crate::machine::QUIET_PERCENT;
use crate::part::{PACKET_TIME, Part};
use crate::run::{Run, Runs};
use crate::servers::{COREDNS, HOOKS, LEVELS};
use crate::sockets::{CACHED_COREDNS, KNOT, NSD};
use crate::{lookups, scale, sockets};

/// A reply's bytes: the Ethernet, IPv4, UDP and DNS headers, a 41-character question, one address.
const REPLY_BYTES: f64 = 14.0 + 20.0 + 8.0 + 12.0 + 47.0 + 16.0;
/// A reply on the wire, with Ethernet's preamble, the frame check sequence and the gap.
const WIRE_BYTES: f64 = REPLY_BYTES + 24.0;

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

/// A part's table, with its command and its machine.
pub fn figures(part: Part, run: &Run) -> String {
    let quick = if run.quick { " --quick" } else { "" };
    let busy = if run.busy_percent > QUIET_PERCENT {
        format!(" Other work kept it {:.0}% busy.", run.busy_percent)
    } else {
        String::new()
    };
    let (table, name, machine) = (of_figures(&run.figures), part.name(), &run.machine);
    format!("{table}\n`cargo xtask bench {name}{quick}` on {machine}.{busy}\n")
}

pub fn targets(runs: &Runs) -> String {
    let mut rows = vec![row(["measure", "found", "target", "verdict"])];
    let (mut met, mut measured) = (0, 0);
    for (part, run) in runs {
        for target in targets::of(*part, &run.figures) {
            let verdict = match target.is_met() {
                Some(true) => "met",
                Some(false) => "**missed**",
                None => "not measured",
            };
            met += usize::from(target.is_met() == Some(true));
            measured += usize::from(target.found.is_some());
            let found = target.found.map(|it| it.to_string()).unwrap_or_default();
            rows.push(row([
                &target.what,
                &found,
                &target.bound.to_string(),
                verdict,
            ]));
        }
    }
    format!(
        "{}\n{met} of {measured} measured targets are met.\n",
        markdown(&rows)
    )
}

/// What one core's program time allows, beside what a link carries.
pub fn line_rate(program: &Figures) -> String {
    let links = [10e9, 25e9].map(|bits| bits / 8.0 / WIRE_BYTES);
    let mut rows = vec![row([
        "",
        "million replies a second",
        "cores for 10 GbE",
        "cores for 25 GbE",
    ])];
    for (name, rate) in ["10 GbE", "25 GbE"].into_iter().zip(links) {
        rows.push(row([name, &number(rate / 1e6), "", ""]));
    }
    for names in [1000, 10_000, 150_000] {
        if let Some(time) = program.get(&format!("hit, {names} names"), PACKET_TIME) {
            let rate = 1e9 / time.median();
            let [ten, more] = links.map(|link| number(link / rate));
            let name = format!("one core, {} names", grouped(names));
            rows.push(row([&name, &number(rate / 1e6), &ten, &more]));
        }
    }
    let sizes =
        format!("A reply is a frame of {REPLY_BYTES} bytes, which takes {WIRE_BYTES} on the wire.");
    format!("{sizes}\n\n{}", markdown(&rows))
}

/// The few ratios that the README shows.
pub fn headline(runs: &Runs) -> String {
    let mut rows = vec![row(["", "dnsxdp", "beside", "ratio"])];
    let mut add = |what: &str, own: Option<&Samples>, name: &str, other: Option<&Samples>| {
        let Some((own, other)) = own.zip(other) else {
            return;
        };
        // The widest level's lookups come last, and compare only with the rounds beside them.
        let other = Samples(other.0[other.0.len().saturating_sub(own.0.len())..].into());
        let ratio = match own.over(&other).median() {
            ratio @ 1.0.. => format!("{ratio:.1} times as many"),
            ratio => format!("1/{:.1}", ratio.recip()),
        };
        let (own, other) = (own.median(), other.median());
        rows.push(row([
            what,
            &number(own),
            &format!("{name}: {}", number(other)),
            &ratio,
        ]));
    };
    let get = |part, case: &str, measure: &str| runs.get(&part)?.figures.get(case, measure);

    let own = sockets::dnsxdp_on(HOOKS[0]);
    let rate = |case| get(Part::Sockets, case, sockets::RATE);
    let median = |case| rate(case).map_or(0.0, Samples::median);
    let fastest = if median(KNOT) > median(NSD) {
        KNOT
    } else {
        NSD
    };
    for peer in [CACHED_COREDNS, fastest] {
        add(
            "answers a second to one client",
            rate(&own),
            peer,
            rate(peer),
        );
    }
    let trip = |case| get(Part::Sockets, case, sockets::MEDIAN);
    add(
        "round trip, µs",
        trip(&own),
        CACHED_COREDNS,
        trip(CACHED_COREDNS),
    );
    for name in &lookups::NAMES {
        let time = |measure: &str| get(Part::Lookups, &lookups::case(Libc::Glibc, name), measure);
        let what = format!("`getaddrinfo` at `cluster`, {}, µs", name.label);
        add(
            &what,
            time(&lookups::time_at(LEVELS[2])),
            COREDNS,
            time(lookups::BASELINE),
        );
    }
    let size = scale::SIZES[2];
    let memory = |who| get(Part::Scale, &scale::case(size, who), scale::MEMORY);
    let what = format!("memory with {} endpoints at `pod-a`, MiB", grouped(size));
    add(&what, memory(LEVELS[0]), COREDNS, memory(COREDNS));

    let mut machines: Vec<_> = runs.values().map(|run| run.machine.as_str()).collect();
    machines.dedup();
    format!(
        "{}\nMedians of several rounds, and of the ratio in each, on {}.\n",
        markdown(&rows),
        machines.join("; and on ")
    )
}

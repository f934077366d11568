//! The pieces of Markdown that the terminal and the docs share.

use dnsxdp_tests::cluster::Libc;

use super::table::{markdown, of_figures};
use super::targets::{self, Verdict};
use crate::figures::{Samples, grouped, number};
use crate::lineup::{CACHED_COREDNS, KNOT, NSD, dnsxdp_on};
use crate::machine::QUIET_PERCENT;
use crate::part::Part;
use crate::run::{Run, Runs};
use crate::servers::{COREDNS, HOOKS, LEVELS};
use crate::{driver, freshness, lookups, scale, sockets};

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
            let verdict = match target.verdict() {
                Verdict::Met => "met",
                Verdict::Missed => "**missed**",
                Verdict::CannotTell => "can't tell",
                Verdict::NotMeasured => "not measured",
            };
            met += usize::from(target.verdict() == Verdict::Met);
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

/// The few figures that the README shows, all at `cluster`, and what the default level gains.
pub fn headline(runs: &Runs) -> String {
    let mut rows = vec![row(["", "dnsxdp", "beside", "ratio"])];
    let mut add = |what: &str, own: Option<&Samples>, name: &str, other: Option<&Samples>| {
        let Some((own, other)) = own.zip(other) else {
            return;
        };
        // The widest level's lookups come last, and compare only with the rounds beside them.
        let other = Samples(other.0[other.0.len().saturating_sub(own.0.len())..].into());
        let ratio = match own.over(&other).median() {
            ratio @ 1.0.. => format!("{} times as many", number(ratio)),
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

    let found = |case| get(Part::Freshness, case, freshness::FOUND);
    let what = "a replaced etcd member is found after, s";
    add(
        what,
        found(freshness::OWN),
        "CoreDNS with `cache 30`",
        found(COREDNS),
    );
    let rate = |case: &str| get(Part::Driver, case, sockets::RATE);
    let median = |case| rate(case).map_or(0.0, Samples::median);
    let fastest = if median(KNOT) > median(NSD) {
        KNOT
    } else {
        NSD
    };
    for peer in [CACHED_COREDNS, fastest] {
        let what = "answers a second on one core, native XDP";
        add(what, rate(&dnsxdp_on(driver::HOOK)), peer, rate(peer));
    }
    let trip = |case: &str| get(Part::Sockets, case, sockets::MEDIAN);
    let own = trip(&dnsxdp_on(HOOKS[0]));
    add(
        "a pod's round trip, µs",
        own,
        CACHED_COREDNS,
        trip(CACHED_COREDNS),
    );
    let mut gains = Vec::new();
    for name in &lookups::NAMES {
        let time = |measure: &str| get(Part::Lookups, &lookups::case(Libc::Glibc, name), measure);
        let what = format!("`getaddrinfo`, {}, µs", name.label);
        add(
            &what,
            time(&lookups::time_at(LEVELS[2])),
            COREDNS,
            time(lookups::BASELINE),
        );
        // The default level's lookups come first.
        if let Some((own, other)) = time(&lookups::time_at(LEVELS[0])).zip(time(lookups::BASELINE))
        {
            gains.push(format!("{:.0}%", 100.0 - 100.0 * own.over(other).median()));
        }
    }
    let size = scale::SIZES[2];
    let memory = |who| get(Part::Scale, &scale::case(size, who), scale::MEMORY);
    let what = format!("memory with {} endpoints, MiB", grouped(size));
    add(&what, memory(LEVELS[2]), COREDNS, memory(COREDNS));

    let mut machines: Vec<_> = runs.values().map(|run| run.machine.as_str()).collect();
    machines.dedup();
    format!(
        "{}\nAll at `answer=cluster`, on {}. Medians of several rounds, and of the ratio in each.\n\
         The default, `pod-a`, answers a pod's A query as fast and as freshly, but a whole lookup still waits for \
         CoreDNS, so the two above get only {} shorter.\n",
        markdown(&rows),
        machines.join("; and on "),
        gains.join(" and ")
    )
}

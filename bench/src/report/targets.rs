//! The project's targets, and whether the figures meet them.

use std::fmt::{self, Display};

use dnsxdp_tests::cluster::Libc;

use crate::cache::{ALL, NODE_CACHE, latency, mix};
use crate::figures::{Figures, Samples, grouped};
use crate::part::{PACKET_TIME, Part};
use crate::servers::{COREDNS, HOOKS, LEVELS, hook_name};
use crate::sockets::{CACHED_COREDNS, KNOT, NSD};
use crate::{lookups, scale, sockets, throughput, updates};

use Bound::{AtLeast, AtMost, Under};

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, limit) = match self {
            AtLeast(limit) => ('≥', limit),
            AtMost(limit) => ('≤', limit),
            Under(limit) => ('<', limit),
        };
        write!(f, "{sign} {limit}")
    }
}

pub struct Target {
    pub what: String,
    pub bound: Bound,
    /// The measured figure. `None` if the run lacks a case, as a quick one does.
    pub found: Option<Samples>,
}

impl Target {
    /// Whether the target is met goes by the median.
    pub fn is_met(&self) -> Option<bool> {
        let found = self.found.as_ref()?.median();
        Some(match self.bound {
            AtLeast(limit) => found >= limit,
            AtMost(limit) => found <= limit,
            Under(limit) => found < limit,
        })
    }
}

struct List<'a> {
    figures: &'a Figures,
    targets: Vec<Target>,
}

pub fn of(part: Part, figures: &Figures) -> Vec<Target> {
    let targets = Vec::new();
    let mut list = List { figures, targets };
    match part {
        Part::Program => list.program(),
        Part::Sockets => list.sockets(),
        Part::Lookups => list.lookups(),
        Part::Outside => list.outside(),
        Part::Mix => list.mix(),
        Part::Throughput => {
            let what = "TCP throughput with tc, % of that with no hook";
            list.plain(what, AtLeast(97.0), hook_name(HOOKS[0]), throughput::SHARE);
        }
        Part::Updates => list.updates(),
        Part::Scale => list.scale(),
    }
    list.targets
}

impl<'a> List<'a> {
    fn add(&mut self, what: &str, bound: Bound, found: Option<Samples>) {
        let what = what.into();
        self.targets.push(Target { what, bound, found });
    }

    fn plain(&mut self, what: &str, bound: Bound, case: &str, measure: &str) {
        self.add(what, bound, self.figures.get(case, measure).cloned());
    }

    fn ratio(&mut self, what: &str, bound: Bound, cases: [&str; 2], measure: &str) {
        let [above, below] = cases.map(|case| self.figures.get(case, measure));
        self.add(what, bound, above.zip(below).map(|(a, b)| a.over(b)));
    }

    /// Sorts the cases from the lowest median to the highest.
    fn ranked<const N: usize>(&self, mut cases: [&'a str; N], measure: &str) -> [&'a str; N] {
        let median = |case| self.figures.get(case, measure).map_or(0.0, Samples::median);
        cases.sort_by(|a, b| median(a).total_cmp(&median(b)));
        cases
    }

    fn program(&mut self) {
        for (names, limit) in [(1000, 2.3), (10_000, 3.0), (150_000, 6.0)] {
            let what = format!("a hit among {} names ÷ the reflector", grouped(names));
            let hit = format!("hit, {names} names");
            self.ratio(&what, AtMost(limit), [&hit, "reflector"], PACKET_TIME);
        }
        for case in ["NODATA", "NXDOMAIN", "confirmed NXDOMAIN"] {
            let cases = [case, "hit at cluster"];
            self.ratio(&format!("{case} ÷ a hit"), AtMost(1.5), cases, PACKET_TIME);
        }
        for (length, cases) in [
            (41, ["cached", "hit at cluster"]),
            (100, ["cached, long name", "long name"]),
        ] {
            let what = format!("a cached reply ÷ a pod's record, {length} characters");
            self.ratio(&what, AtMost(1.5), cases, PACKET_TIME);
        }
        for hook in ["XDP", "tc"] {
            let time = |what| {
                self.figures
                    .get(&format!("bare {what} {hook}"), PACKET_TIME)
            };
            let both = time("non-DNS").zip(time("empty"));
            let extra = both.map(|(own, empty)| own.paired(empty, |a, b| a - b));
            let what = format!("non-DNS traffic on {hook}, ns more than an empty program");
            self.add(&what, AtMost(5.0), extra);
        }
        let cases = ["hit, 1000 names", "hit on two cores"];
        self.ratio(
            "two cores' rate ÷ one core's",
            AtLeast(1.8),
            cases,
            PACKET_TIME,
        );
    }

    fn sockets(&mut self) {
        let [_, fastest] = self.ranked([KNOT, NSD], sockets::RATE);
        for hook in HOOKS {
            let (own, reflector) = (sockets::dnsxdp_on(hook), sockets::reflector_on(hook));
            let hook = hook_name(hook);
            for (label, other, limit) in [
                ("the reflector", reflector.as_str(), 0.9),
                (&format!("{fastest}, the fastest peer"), fastest, 2.0),
                (CACHED_COREDNS, CACHED_COREDNS, 8.0),
            ] {
                let what = format!("answers a second on {hook} ÷ {label}");
                self.ratio(&what, AtLeast(limit), [&own, other], sockets::RATE);
            }
            for (label, measure) in [("median", sockets::MEDIAN), ("p99", sockets::P99)] {
                let [best, ..] = self.ranked([KNOT, NSD, CACHED_COREDNS, COREDNS], measure);
                let what = format!("{label} round trip of {best}, the best peer ÷ on {hook}");
                self.ratio(&what, AtLeast(3.0), [best, &own], measure);
            }
        }
    }

    fn lookups(&mut self) {
        for libc in Libc::ALL {
            for name in &lookups::NAMES {
                let case = lookups::case(libc, name);
                let what = format!("`getaddrinfo`, {case}: CoreDNS ÷ `cluster`");
                self.plain(&what, AtLeast(5.0), &case, lookups::SPEED_UP);
            }
        }
    }

    fn outside(&mut self) {
        for libc in Libc::ALL {
            let (own, other) = (latency::case(libc, ALL), latency::case(libc, NODE_CACHE));
            for (label, measure) in [("median", latency::MEDIAN), ("p99", latency::P99)] {
                let what = format!("an outside name, {label}, {other} ÷ {ALL}");
                self.ratio(&what, AtLeast(3.0), [&other, &own], measure);
            }
        }
    }

    fn mix(&mut self) {
        self.plain(
            "the mix answered at `all`, %",
            AtLeast(97.0),
            ALL,
            mix::SHARE,
        );
        let what = "queries to the cluster's DNS at `all` ÷ the node cache";
        self.ratio(what, AtMost(1.0), [ALL, NODE_CACHE], mix::REACHING);
        self.plain(
            "memory of a full cache, MiB",
            AtMost(12.0),
            ALL,
            mix::FULL_CACHE,
        );
    }

    fn updates(&mut self) {
        for pods in updates::SIZES {
            for level in updates::LEVELS {
                let (own, other) = (updates::case(pods, level), updates::case(pods, COREDNS));
                let what = format!("event to answer, p99, {own}");
                self.plain(&format!("{what}, ms"), Under(5.0), &own, updates::P99);
                let what = format!("{what} ÷ CoreDNS");
                self.ratio(&what, AtMost(1.0), [&own, &other], updates::P99);
            }
        }
    }

    fn scale(&mut self) {
        let [small, middle, large] = scale::SIZES;
        let measures = [("memory", scale::MEMORY), ("time to ready", scale::READY)];
        let (own, other) = (scale::case(large, LEVELS[0]), scale::case(large, COREDNS));
        for ((label, measure), limit) in measures.into_iter().zip([0.5, 1.0]) {
            let what = format!("{label}, {own} ÷ CoreDNS");
            self.ratio(&what, AtMost(limit), [&own, &other], measure);
        }
        let own = scale::case(small, LEVELS[0]);
        let what = format!("memory, {own}, MiB");
        self.plain(&what, AtMost(25.0), &own, scale::IDLE_MEMORY);
        let what = format!("idle CPU, {own}, % of a core");
        self.plain(&what, Under(0.5), &own, scale::IDLE_CPU);
        for level in LEVELS {
            let (above, below) = (scale::case(large, level), scale::case(middle, level));
            for (label, measure) in measures {
                let what = format!("{label}, {above} ÷ {}", grouped(middle));
                let growth = AtMost(f64::from(large / middle));
                self.ratio(&what, growth, [&above, &below], measure);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_missed_or_not_measured() {
        let mut figures = Figures::default();
        figures.note("reflector", PACKET_TIME, 50.0);
        figures.note("hit, 1000 names", PACKET_TIME, 100.0);
        figures.note("hit, 10000 names", PACKET_TIME, 151.0);
        let targets = of(Part::Program, &figures);
        let verdicts: Vec<_> = targets[..3].iter().map(Target::is_met).collect();
        assert_eq!(verdicts, [Some(true), Some(false), None]);
    }
}

//! What the names of `--always-pass` stand for, once the cluster's domain is known.

use super::{Domain, Level, Options};

impl Options {
    /// The whole names that always pass.
    pub fn always_pass_in(&self, domain: &Domain) -> Vec<Domain> {
        let listed = self.always_pass.iter();
        listed.flat_map(|name| name.readings(domain)).collect()
    }

    /// The listed names that cover nothing that the kernel could answer.
    pub fn idle_always_pass(&self, domain: &Domain) -> impl Iterator<Item = &Domain> {
        let answers = |name: &Domain| may_answer_under(name, domain, self.answer);
        let listed = self.always_pass.iter();
        listed.filter(move |name| !name.readings(domain).iter().any(answers))
    }
}

/// Whether the kernel answers `name`, or a name under it, in some cluster.
fn may_answer_under(name: &Domain, domain: &Domain, level: Level) -> bool {
    if level == Level::All || name.contains(domain.as_str()) {
        return true;
    }
    let labels = |name: &'_ str| name.rsplit('.').map(str::to_owned).collect::<Vec<_>>();
    let Some(stem) = domain.stem_of(name.as_str()) else {
        let labels = labels(name.as_str());
        let is_reverse = (labels.get(1)).is_none_or(|it| it == "in-addr" || it == "ip6");
        return level >= Level::Headless && labels[0] == "arpa" && is_reverse;
    };
    let labels = labels(stem.as_str());
    match (labels[0].as_str(), labels.len()) {
        ("svc", ..=4) => true,
        // `_port._protocol.service.namespace.svc`
        ("svc", 5) if labels[3].starts_with('_') => level >= Level::Headless,
        _ => level >= Level::Cluster && stem.is_deniable(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(name: &str, answer: Level) -> Options {
        let always_pass = vec![name.parse().unwrap()];
        Options {
            answer,
            always_pass,
        }
    }

    #[test]
    fn a_short_name_has_three_readings_and_a_whole_name_has_one() {
        let read = |name| {
            let names = listing(name, Level::PodA).always_pass_in(&Domain::cluster_local());
            names.iter().map(Domain::to_string).collect::<Vec<_>>()
        };
        let short = ["", ".cluster.local", ".svc.cluster.local"];
        assert_eq!(read("old.prod"), short.map(|end| format!("old.prod{end}")));
        let up_to_svc = ["old.prod.svc", "old.prod.svc.cluster.local"];
        assert_eq!(read("old.prod.svc"), up_to_svc);
        for whole in ["a.cluster.local", "local", "ip6.arpa", "a.b.svc.other"] {
            assert_eq!(read(whole), [whole]);
        }
    }

    #[test]
    fn each_name_is_idle_below_the_level_that_can_answer_under_it() {
        let levels = [Level::PodA, Level::Headless, Level::Cluster, Level::All];
        for (name, lowest) in [
            ("old.prod", Level::PodA),
            ("web-0.old.prod.svc.cluster.local", Level::PodA),
            ("cluster.local", Level::PodA),
            ("_http._tcp.old.prod", Level::Headless),
            ("10.in-addr.arpa", Level::Headless),
            ("old.prod.cluster.local", Level::Cluster),
            ("old.prod.svc.cluster.lokal", Level::All),
            ("pod.cluster.local", Level::All),
            ("home.arpa", Level::All),
        ] {
            for level in levels {
                let (options, domain) = (listing(name, level), Domain::cluster_local());
                let idle = options.idle_always_pass(&domain).count() == 1;
                assert_eq!(idle, level < lowest, "{name} at {level}");
            }
        }
    }
}

//! What would make the kernel answer a query that passed.

use hickory_proto::rr::RecordType;

use crate::kernel::{Outcome, RecordSet};
use crate::zone::{Domain, Level, Question, Reply, Stem, judge};

/// A query that passed, with the agent's settings and what its maps hold now.
pub struct PassedQuery<'a> {
    pub name: &'a str,
    pub kind: RecordType,
    pub outcome: Outcome,
    pub domain: &'a Domain,
    pub level: Level,
    /// The kernel's records of this name, of any type.
    pub held: &'a [RecordSet],
    /// The kernel gives NXDOMAIN now.
    pub denies: bool,
    /// Some record found no room in the maps.
    pub is_full: bool,
}

impl PassedQuery<'_> {
    pub fn advice(&self) -> &'static str {
        match self.outcome {
            Outcome::DryRun => "dropping --dry-run",
            Outcome::OtherAddress => "--dns-address, if the query went to the cluster's DNS",
            Outcome::Interface => "a policy or label: see dnsxdp status",
            Outcome::Source => "--allow-from",
            Outcome::Lease => "a lease: see dnsxdp status",
            Outcome::TooLarge => "fewer addresses, or EDNS in the client",
            Outcome::Type | Outcome::NoRecord | Outcome::OtherZone => self.by_name(),
            _ => "nothing",
        }
    }

    fn by_name(&self) -> &'static str {
        let set = self.held.iter().find(|set| set.kind == self.kind);
        let reply = set.map(|set| Reply::from_text(set.kind, set.data.clone()));
        let question = Question::with_edns(self.name, self.kind);
        let at = |level| judge(&question, reply.as_ref(), level, self.domain);
        match at(Level::Cluster) {
            Outcome::Type => "nothing: the kernel never answers this type",
            Outcome::OtherZone => "nothing: the name is outside the cluster",
            Outcome::NoRecord => self.without_record(),
            Outcome::TooLarge => "fewer addresses",
            _ if at(self.level).is_answer() => {
                "nothing: the pod didn't exist yet, or wasn't ready; the kernel answers now"
            }
            _ => "--answer headless",
        }
    }

    /// The maps don't show which Services exist, so the name's shape has to tell.
    fn without_record(&self) -> &'static str {
        let stem = self.domain.stem_of(self.name);
        let service = stem.as_ref().and_then(Stem::split_service);
        match (self.kind, self.level, service) {
            (RecordType::PTR, Level::PodA, _) => "--answer headless, for a headless Service's pod",
            (RecordType::PTR, ..) => "nothing: the address isn't of headless Services' pods alone",
            _ if !self.held.is_empty() => {
                "nothing: the kernel has SRV records only for headless Services and their ports"
            }
            _ if !stem.as_ref().is_some_and(Stem::is_deniable) => {
                "nothing: only the cluster's DNS knows such names"
            }
            _ if self.is_full => "a higher --max-records, perhaps",
            (_, Level::Cluster, _) if !self.denies => "NXDOMAIN, which is off: see dnsxdp status",
            (_, Level::Cluster, _) => "nothing: the pod may not exist yet; see dnsxdp explain",
            (RecordType::SRV, Level::PodA, Some(_)) => "--answer headless, for a headless Service",
            (.., Some((_, Some(_)))) => "--answer cluster, unless the name's Service exists",
            _ => "--answer cluster",
        }
    }
}

#[cfg(test)]
mod tests {
    use Level::{Cluster, Headless, PodA};
    use RecordType::{A, AAAA, SRV, TXT};

    use super::*;

    #[test]
    fn the_advice_follows_the_records_the_shape_of_the_name_and_the_level() {
        const HELD: &str = "web-0.nginx.ns.svc.c.local";
        let set = |kind, data: &[&str]| RecordSet {
            name: HELD.to_owned(),
            kind,
            ttl: 5,
            data: data.iter().map(ToString::to_string).collect(),
            map: "records",
            key: 0,
        };
        let sets = [set(A, &["10.0.0.1"]), set(AAAA, &[])];
        for (name, kind, level, expected) in [
            (HELD, AAAA, PodA, "--answer headless"),
            (HELD, A, PodA, "nothing: the pod didn't exist yet"),
            (HELD, SRV, Cluster, "nothing: the kernel has SRV"),
            (HELD, TXT, PodA, "nothing: the kernel never"),
            ("s.ns.svc.c.local", A, PodA, "--answer cluster"),
            ("a.com.c.local", AAAA, Headless, "--answer cluster"),
            ("a.b.c.svc.c.local", A, PodA, "--answer cluster, unless"),
            ("a.b.c.svc.c.local", A, Cluster, "nothing: the pod may not"),
            ("s.svc.c.local", A, PodA, "nothing: only the cluster's"),
            ("ac.local", AAAA, PodA, "nothing: the name is outside"),
        ] {
            let passed = PassedQuery {
                name,
                kind,
                level,
                held: if name == HELD { &sets } else { &[] },
                outcome: Outcome::NoRecord,
                domain: &"c.local".parse().unwrap(),
                denies: true,
                is_full: false,
            };
            let advice = passed.advice();
            assert!(advice.starts_with(expected), "{kind} {name}: {advice}");
        }
    }
}

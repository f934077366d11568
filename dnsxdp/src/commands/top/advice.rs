//! What would make the kernel answer a query that passed.

use crate::kernel::Outcome;
use crate::zone::Level;

/// What the agent's report and maps tell about one passed query.
pub struct Passed<'a> {
    pub name: &'a str,
    pub r#type: &'a str,
    pub outcome: Outcome,
    pub domain: &'a str,
    pub level: Level,
    /// The kernel holds some record of this name.
    pub is_held: bool,
    pub denies: bool,
    pub is_full: bool,
}

impl Passed<'_> {
    pub fn advice(&self) -> &'static str {
        match self.outcome {
            Outcome::DryRun => "dropping --dry-run",
            Outcome::OtherAddress => "--dns-address, if it is the cluster's DNS",
            Outcome::Interface => "a policy or label: see dnsxdp status",
            Outcome::Source => "--allow-from",
            Outcome::Lease => "a lease: see dnsxdp status",
            Outcome::TooLarge => "fewer addresses, or EDNS in the client",
            Outcome::Type | Outcome::NoRecord | Outcome::OtherZone => self.by_name(),
            _ => "nothing",
        }
    }

    fn by_name(&self) -> &'static str {
        const HEADLESS: &str = "--answer headless";
        const CLUSTER: &str = "--answer cluster";
        let stem = self
            .name
            .strip_suffix(self.domain)
            .and_then(|stem| stem.strip_suffix('.'));
        let labels: Vec<_> = stem.unwrap_or_default().split('.').collect();
        match (self.r#type, &labels[..], self.level) {
            ("PTR", _, Level::PodA) => "--answer headless, for a headless Service's pod",
            ("PTR", ..) => "nothing: no headless Service has the address alone",
            _ if stem.is_none() => "nothing: it is outside the cluster",
            _ if !matches!(self.r#type, "A" | "AAAA" | "SRV") => {
                "nothing: the kernel never answers this type"
            }
            ("AAAA", _, Level::PodA) if self.is_held => HEADLESS,
            _ if self.is_held => "nothing: the kernel lacks this type for the name",
            (
                _,
                [.., "pod" | "dns" | "dns-version"] | ["ns", "dns", ..] | ["svc"] | [_, "svc"],
                _,
            ) => "nothing: only the cluster's DNS knows such names",
            _ if self.is_full => "a higher --max-records, perhaps",
            (.., Level::Cluster) if !self.denies => "NXDOMAIN, which is off: see dnsxdp status",
            (.., Level::Cluster) => "nothing: see dnsxdp explain",
            ("SRV", [.., "svc"], Level::PodA) => "--answer headless, for a headless Service",
            (_, [_, _, _, .., "svc"], _) => "--answer cluster, unless its Service exists",
            _ => CLUSTER,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_follows_the_shape_of_the_name_and_the_level() {
        for (name, r#type, level, is_held, expected) in [
            (
                "web-0.nginx.ns.svc.c.local",
                "AAAA",
                Level::PodA,
                true,
                "--answer headless",
            ),
            (
                "nginx.ns.svc.c.local",
                "A",
                Level::PodA,
                false,
                "--answer cluster",
            ),
            (
                "example.com.c.local",
                "AAAA",
                Level::Headless,
                false,
                "--answer cluster",
            ),
            (
                "example.com.ns.svc.c.local",
                "A",
                Level::Headless,
                false,
                "--answer cluster, unless its Service exists",
            ),
            (
                "web-9.nginx.ns.svc.c.local",
                "A",
                Level::Cluster,
                false,
                "nothing: see dnsxdp explain",
            ),
            (
                "nginx.svc.c.local",
                "A",
                Level::PodA,
                false,
                "nothing: only the cluster's DNS knows such names",
            ),
            (
                "examplec.local",
                "AAAA",
                Level::PodA,
                false,
                "nothing: it is outside the cluster",
            ),
            (
                "nginx.ns.svc.c.local",
                "TXT",
                Level::PodA,
                false,
                "nothing: the kernel never answers this type",
            ),
        ] {
            let passed = Passed {
                name,
                r#type,
                level,
                is_held,
                outcome: Outcome::NoRecord,
                domain: "c.local",
                denies: true,
                is_full: false,
            };
            assert_eq!(passed.advice(), expected, "{name}");
        }
    }
}

//! The settings that decide which records the cluster's objects give.

use std::fmt;

use super::Domain;

/// How much the kernel answers. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    /// A records of the pods behind headless Services
    #[default]
    PodA,
    /// Also their AAAA and PTR, and A, AAAA and SRV of the headless Services themselves
    Headless,
    /// Also ClusterIP Services, and NXDOMAIN for names that can't exist
    Cluster,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PodA => "pod-a",
            Self::Headless => "headless",
            Self::Cluster => "cluster",
        })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "zone")]
pub struct Args {
    /// Which queries the kernel answers
    #[arg(
        long,
        env = "DNSXDP_ANSWER",
        value_enum,
        value_name = "LEVEL",
        default_value_t
    )]
    pub answer: Level,

    /// Leave this name, and all names under it, to the cluster's DNS
    #[arg(
        long,
        env = "DNSXDP_ALWAYS_PASS",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub always_pass: Vec<Domain>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub level: Level,
    pub domain: Domain,
    /// CoreDNS's `endpoint_pod_names`. While it is unknown, the names that depend on it pass.
    pub pod_names: Option<bool>,
    /// Only some of the cluster's Services are watched, so no PTR is certain.
    pub partial: bool,
    pub always_pass: Vec<Domain>,
}

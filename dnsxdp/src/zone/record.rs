//! What the zone hands to the kernel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Stem;

/// The most IPv4 addresses that fit a reply. A record holds at most one more, and then passes.
pub const MAX_V4: usize = 75;
/// The same for IPv6.
pub const MAX_V6: usize = 43;

/// What a record is filed under.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    /// A member of the set of names under which nothing is denied: a Service, such as
    /// `nginx.default.svc`, or the last three labels or fewer of an `--always-pass` name.
    Service(Stem),
    /// The A and AAAA records of a name.
    Addresses(Stem),
    Srv(Stem),
    Ptr(IpAddr),
}

/// All that one [`Owner`] answers. Lists are sorted and hold no entry twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Service,
    /// Never both empty. An empty family is NODATA, except at `pod-a`, where `v6` is always empty.
    Addresses {
        v4: Vec<Ipv4Addr>,
        v6: Vec<Ipv6Addr>,
    },
    Srv {
        targets: Vec<SrvTarget>,
        /// The additional section: the targets' addresses.
        extra: Vec<(Stem, IpAddr)>,
    },
    Ptr(Vec<Stem>),
}

/// One SRV record. Its priority is 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SrvTarget {
    pub target: Stem,
    pub port: u16,
    pub weight: u16,
}

//! What the zone hands to the kernel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::name::{Domain, Stem, reverse_name};

/// No reply fits more IPv4 addresses. A longer list is cut one past this, so its queries still pass.
pub const MAX_V4: usize = 75;
/// Like [`MAX_V4`], for IPv6.
pub const MAX_V6: usize = 43;

/// The name of a [`Record`], and the map that it belongs in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RecordKey {
    /// A member of the set of names under which nothing is denied: a Service, such as
    /// `nginx.default.svc`, or the last three labels or fewer of an `--always-pass` name.
    Service(Stem),
    /// The A and AAAA records of a name.
    Addresses(Stem),
    Srv(Stem),
    Ptr(IpAddr),
}

impl RecordKey {
    /// The whole name, as a query spells it.
    pub fn name(&self, domain: &Domain) -> String {
        match self {
            Self::Service(stem) | Self::Addresses(stem) | Self::Srv(stem) => domain.qualify(stem),
            Self::Ptr(address) => reverse_name(*address),
        }
    }
}

/// All that one [`RecordKey`] answers. Lists are sorted and hold no entry twice.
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

impl SrvTarget {
    /// The record's data as zone-file text.
    pub fn text(&self, domain: &Domain) -> String {
        format!("0 {} {} {}.{domain}.", self.weight, self.port, self.target)
    }
}

impl Record {
    /// The record of a name with these addresses, if it has any.
    pub(super) fn of_addresses(addresses: impl IntoIterator<Item = IpAddr>) -> Option<Self> {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for address in addresses {
            match address {
                IpAddr::V4(address) if v4.len() <= MAX_V4 => insert_sorted(&mut v4, address),
                IpAddr::V6(address) if v6.len() <= MAX_V6 => insert_sorted(&mut v6, address),
                _ => {}
            }
        }
        (!v4.is_empty() || !v6.is_empty()).then_some(Self::Addresses { v4, v6 })
    }
}

/// Adds `item` to a short sorted list, unless it is there.
pub(super) fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(index) = list.binary_search(&item) {
        list.insert(index, item);
    }
}

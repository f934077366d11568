//! What the replies of the cluster's DNS have in common, whatever the name.

/// The TTLs and flags that the kernel copies from the cluster's DNS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyStyle {
    /// The TTL of answers.
    pub ttl: u32,
    /// The TTL of the SOA record in NODATA and NXDOMAIN.
    pub negative_ttl: u32,
    /// That record's refresh, retry, expire and minimum.
    pub soa_timers: [u32; 4],
    pub authoritative: bool,
    pub recursion_available: bool,
}

impl ReplyStyle {
    /// The style of CoreDNS's kubernetes plugin under its option `ttl`.
    pub fn coredns(ttl: u32) -> Self {
        Self {
            ttl,
            negative_ttl: ttl.min(300),
            soa_timers: [7200, 1800, 86400, ttl],
            authoritative: true,
            recursion_available: false,
        }
    }
}

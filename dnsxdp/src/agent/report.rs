//! What the agent tells `dnsxdp status`, as JSON in a pinned map. Both are the same binary, so this
//! is no stable format.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::hooks::Hooked;
use crate::kernel::Usage;
use crate::upstream::AuditState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    Listing,
    Learning,
    Attaching,
    /// It stays so. Were it to follow the lease, an ailing API server would hear from every node.
    Ready,
}

impl Readiness {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Listing => "waiting for the first list of Services and EndpointSlices",
            Self::Learning => "waiting to learn the domain and the TTL from the cluster's DNS",
            Self::Attaching => "attaching to the interfaces",
            Self::Ready => "ready",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub readiness: Readiness,
    /// As `--answer` spells it.
    pub level: String,
    pub domain: Option<String>,
    pub ttl: Option<u32>,
    pub pod_names: Option<bool>,
    pub dns_addresses: Vec<IpAddr>,
    pub dry_run: bool,
    /// It changes so often that the status map holds it apart.
    #[serde(skip)]
    pub usage: Usage,
    /// There is no audit with `--manifests`.
    pub audited: bool,
    pub answers: AuditState,
    pub denials: AuditState,
    /// Whether the kernel answers NXDOMAIN now.
    pub denies: bool,
    pub interfaces: Vec<Hooked>,
}

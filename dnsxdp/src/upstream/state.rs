//! What the audit and the cache report of themselves, for `dnsxdp status`.

use serde::{Deserialize, Serialize};

use super::findings::AuditState;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamState {
    pub answers: AuditState,
    pub denials: AuditState,
    /// The first of the Services that are set aside.
    pub set_aside: Vec<SetAside>,
    /// The types of which no record is served, as too many differ.
    pub stood_down: Vec<String>,
    /// The types that aren't served until one of their records has agreed.
    pub unproven: Vec<String>,
    pub cache: CacheState,
    /// The queries that the agent has sent to the cluster's DNS.
    pub queries: u64,
}

/// A Service whose records of one type pass, as the cluster's DNS answers otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    pub service: String,
    pub r#type: String,
    pub why: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheState {
    pub entries: usize,
    pub capacity: usize,
    pub evictions: u64,
}

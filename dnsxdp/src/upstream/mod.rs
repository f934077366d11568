//! All that the agent asks the cluster's DNS: its settings, whether it gives the kernel's answers,
//! and its replies to the names that recur.
//!
//! ```text
//! responder ─ reports ─┬─► audit ─┬─► queue ─► pool ─► the cluster's DNS
//!                      └─► cache ─┘
//! ```

mod addresses;
mod audit;
mod cache;
mod check;
mod client;
mod driver;
mod findings;
mod learn;
mod learning;
mod metrics;
mod pool;
mod queue;
mod state;

pub use addresses::served_addresses;
pub use check::{Check, Expected, Verdict, denial_probes};
pub use client::{Client, servers};
pub use driver::{KernelMaps, Upstream};
pub use findings::{AuditState, Deny, Findings, Options};
pub use learn::learn;
pub use state::{CacheState, SetAside, UpstreamState};

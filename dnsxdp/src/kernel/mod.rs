//! The agent's side of the BPF programs. `load` loads them, `write` keeps their maps current, and
//! `read` inspects a running agent's maps. The files beside those folders are what they share.

pub mod bpffs;
mod cache_entry;
mod clock;
mod encode;
mod load;
mod mapping;
mod memory;
mod pin_dir;
mod pins;
mod read;
mod reports;
mod status_map;
mod tables;
mod write;

pub use cache_entry::{CacheEntry, Ttls};
pub use dnsxdp_ebpf::layout::{EGRESS, Outcome, Role};
#[cfg(test)]
pub(crate) use encode::Body;
pub use load::{Config, Kernel, Loader, Programs, preflight};
pub use memory::Shortage;
pub use pin_dir::PinDir;
pub use read::{
    CacheReader, Cached, CachedReply, Contents, Counts, Inspector, QueryCounters, RecordSet, Source,
};
pub use reports::{AuditFilter, ReportRing, Reports, Sighting};
pub use status_map::{StatusMap, Usage};
pub use write::{Admission, CacheWriter, Control, Interfaces, Records, Restrictions, Roles};

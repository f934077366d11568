//! The agent's side of the BPF programs. `load` loads them, `write` keeps their maps current, and
//! `read` inspects a running agent's maps. The files beside those folders are what they share.

pub mod bpffs;
mod clock;
mod encode;
mod load;
mod mapping;
mod pins;
mod read;
mod status_map;
mod tables;
mod write;

pub use dnsxdp_ebpf::layout::{Outcome, Role};
#[cfg(test)]
pub(crate) use encode::Body;
pub use load::{Config, Kernel, Loader, Programs, preflight};
pub use pins::PinDir;
pub use read::{Contents, Counts, Inspector, QueryCounters, RecordSet};
pub use status_map::{StatusMap, Usage};
pub use write::{Admission, Control, Interfaces, Records, Roles};

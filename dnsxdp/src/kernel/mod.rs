//! The kernel's side: loads the programs, and writes and reads their maps.

mod clock;
mod contents;
mod control;
mod encode;
mod front;
mod inspect;
mod interfaces;
mod load;
mod mapping;
mod pins;
mod preflight;
mod records;
mod services;
mod status_map;
mod table;

pub use contents::{Contents, RecordSet};
pub use control::{Control, Roles};
pub use dnsxdp_ebpf::layout::{Outcome, Role};
pub use inspect::{Counts, Inspector, QueryCounters, Sampler};
pub use interfaces::{Admission, Interfaces};
pub use load::{Config, Kernel, Loader, Programs};
pub use pins::{PinDir, Pins};
pub use preflight::preflight;
pub use records::{Records, Usage};
pub use status_map::StatusMap;

//! What the maps hold. bpftool prints the fields under the names that they have here.

mod cache;
#[cfg(not(target_arch = "bpf"))]
mod entry;
mod fast_table;
mod outcome;
mod records;
mod reports;
mod settings;

pub use cache::*;
#[cfg(not(target_arch = "bpf"))]
pub use entry::Entry;
pub use fast_table::*;
pub use outcome::*;
pub use records::*;
pub use reports::*;
pub use settings::*;

#[cfg(feature = "aya")]
mod pod {
    use super::{Addresses, Counters, Prebuilt, Settings, Slot};

    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Counters {}
    // SAFETY: the type has only integer fields.
    unsafe impl<const N: usize, const A: usize, const Q: usize> aya::Pod for Addresses<N, A, Q> {}
    // SAFETY: the type has only integer fields.
    unsafe impl<const N: usize, const B: usize> aya::Pod for Prebuilt<N, B> {}
    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Settings {}
    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Slot {}
}

//! What the maps hold. bpftool prints the fields under the names that they have here.

mod cache;
mod fast_table;
mod outcome;
mod records;
mod reports;
mod settings;

pub use cache::*;
pub use fast_table::*;
pub use outcome::*;
pub use records::*;
pub use reports::*;
pub use settings::*;

#[cfg(feature = "aya")]
mod pod {
    use super::{Addresses, CacheBlock, Counters, Prebuilt, Settings, Slot};

    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Counters {}
    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for CacheBlock {}
    // SAFETY: the type has only integer fields.
    unsafe impl<const N: usize, const A: usize, const Q: usize> aya::Pod for Addresses<N, A, Q> {}
    // SAFETY: the type has only integer fields.
    unsafe impl<const N: usize, const B: usize> aya::Pod for Prebuilt<N, B> {}
    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Slot {}
    // SAFETY: the type is `bytemuck::Pod`.
    unsafe impl aya::Pod for Settings {}
}

//! What the maps hold. bpftool prints the fields under the names that they have here.

mod front;
mod outcome;
mod records;
mod settings;

pub use front::*;
pub use outcome::*;
pub use records::*;
pub use settings::*;

#[cfg(feature = "aya")]
mod pod {
    use super::{Addresses, Counters, Prebuilt};

    // SAFETY: it is `bytemuck::Pod`.
    unsafe impl aya::Pod for Counters {}
    // SAFETY: its fields are integers.
    unsafe impl<const N: usize, const A: usize, const Q: usize> aya::Pod for Addresses<N, A, Q> {}
    // SAFETY: its fields are integers.
    unsafe impl<const N: usize, const B: usize> aya::Pod for Prebuilt<N, B> {}
    // SAFETY: it is `bytemuck::Pod`.
    unsafe impl aya::Pod for super::Slot {}
}

//! A view of an entry of the fast table.

use bytemuck::Pod;

use super::environment::Maps;
use crate::hash::BLOCK;
use crate::layout::{Body, CHUNK_BLOCKS, Head, REACH, Slot};

/// An entry, and whatever follows it in its chunk.
#[derive(Clone, Copy)]
pub(super) struct Found<'a>(&'a [u64; REACH / 8]);

impl<'a> Found<'a> {
    #[inline(always)]
    pub fn at_slot(slot: Slot, maps: &'a impl Maps) -> Option<Self> {
        let chunk = match slot.place() / CHUNK_BLOCKS {
            // A constant lets the CPU look the chunk up while it waits for the slot.
            0 => maps.chunk(&0),
            number => maps.chunk(&(number as u32)),
        }?;
        let start = slot.place() % CHUNK_BLOCKS * (BLOCK / 8);
        chunk.get(start..)?.first_chunk().map(Self)
    }

    #[inline(always)]
    pub fn head(self) -> &'a Head {
        bytemuck::must_cast_ref::<[u64; 2], _>(self.0.first_chunk().expect("it fits"))
    }

    #[inline(always)]
    pub fn body(self, index: usize) -> &'a Body {
        &self.head().bodies[index]
    }

    /// The `T` at this offset. LLVM drops both checks where the offset's type and factors prove them.
    #[inline(always)]
    pub fn at<T: Pod>(self, offset: usize) -> Option<&'a T> {
        const { assert!(align_of::<T>() <= 8) };
        let bytes = bytemuck::bytes_of(self.0).get(offset..offset + size_of::<T>())?;
        // SAFETY: the bytes are there, they are aligned as the words are, and any bytes are a `T`.
        (offset.is_multiple_of(align_of::<T>())).then(|| unsafe { &*bytes.as_ptr().cast() })
    }
}

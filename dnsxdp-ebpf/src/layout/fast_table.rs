//! The fast table: one cache line for each short name with one IPv4 address.
//!
//! `records` has every name too, so one may be missing here. The agent writes through a memory
//! mapping: a slot's stem first and its head last, and the head alone to change or clear it.

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use crate::raw::read_once;

pub const STEM_WORDS: usize = 7;
pub const CHUNK_SLOTS: usize = 1 << 14;
/// The table grows by doubling its chunks.
pub const MAX_CHUNKS: usize = 64;
/// The length of a linear probe. An empty slot ends the search.
pub const PROBES: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub head: u64,
    pub stem: [u64; STEM_WORDS],
}

/// An array, not a struct: aya makes chunks without BTF, and Linux 6.1 refuses to put those in an
/// array of maps whose inner map's BTF has a struct for its value.
pub type Chunk = [Slot; CHUNK_SLOTS];

/// The chunk of a name, given one less than the number of chunks.
#[inline(always)]
pub const fn chunk_of(hash: u64, mask: u64) -> u32 {
    (hash >> 44 & mask) as u32
}

/// The slot of a name within its chunk, after `probe` steps.
#[inline(always)]
pub const fn slot_of(hash: u64, probe: usize) -> usize {
    ((hash >> 50) as usize + probe) % CHUNK_SLOTS
}

/// A slot's first word: the address, whether there are IPv6 addresses too, and 31 more bits of the
/// hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head(pub u64);

impl Head {
    pub const EMPTY: Self = Self(0);

    pub const fn new(hash: u64, address: [u8; 4], has_ipv6: bool) -> Self {
        let tag = hash << 20 >> 33 << 33;
        Self(tag | (has_ipv6 as u64) << 32 | u32::from_le_bytes(address) as u64)
    }

    /// Whether the head's 31 bits of hash match `hash`.
    #[inline(always)]
    pub const fn is_for(self, hash: u64) -> bool {
        (self.0 ^ hash << 20) >> 33 == 0
    }

    #[inline(always)]
    pub const fn address(self) -> [u8; 4] {
        (self.0 as u32).to_le_bytes()
    }

    #[inline(always)]
    pub const fn has_ipv6(self) -> bool {
        self.0 >> 32 & 1 != 0
    }
}

/// Finds the stem whose words `word` gives. The `WORDS` words must reach at least to the stem's end
/// mark, after which every slot holds zeros.
#[inline(always)]
pub fn find_in_chunk<const WORDS: usize>(
    chunk: &Chunk,
    hash: u64,
    word: impl Fn(usize) -> u64,
) -> Option<Head> {
    for probe in 0..PROBES {
        let slot = &chunk[slot_of(hash, probe)];
        let head = Head(read_once(&slot.head));
        if head == Head::EMPTY {
            cold_path();
            break;
        }
        if !head.is_for(hash) {
            cold_path();
            continue;
        }
        for at in 0..WORDS {
            if read_once(&slot.stem[at]) != word(at) {
                cold_path();
                return None;
            }
        }
        // An unchanged head shows that the slot was not given to another name meanwhile.
        if read_once(&slot.head) == head.0 {
            return Some(head);
        }
        cold_path();
        break;
    }
    None
}

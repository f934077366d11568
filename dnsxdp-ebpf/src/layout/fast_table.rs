//! The fast table: replies that are ready to copy, in BPF arrays that are read without a call.
//!
//! A slot of the index leads to an entry in one of the chunks. An entry never changes: the agent
//! writes a new one, points the slot at it, and reuses the old one's memory only after an RCU grace
//! period. So the responder can copy straight from an entry into a packet.

use bytemuck::{Pod, Zeroable};

use crate::hash::BLOCK;

/// The slots in which a name may lie, from its first on. An empty one doesn't end the search.
pub const WINDOW: usize = 16;
/// The slots of a [`Group`] that can be a name's first.
pub const GROUP_SLOTS: usize = 1 << 10;
pub const MAX_GROUPS: usize = 1 << 12;
/// An element of `fast_index`.
pub type Group = [Slot; GROUP_SLOTS + WINDOW];

/// The blocks of a chunk that hold entries.
pub const CHUNK_BLOCKS: usize = 1 << 16;
pub const MAX_CHUNKS: usize = 1 << 8;
/// How far any offset in a [`Head`] can lead. A chunk has this much to spare at its end, so the
/// verifier needs no bounds check on them.
pub const REACH: usize = 1 << 14;
/// An array, not a struct: aya makes chunks without BTF, and Linux 6.1 refuses to put those in an
/// array of maps whose inner map's BTF has a struct for its value.
pub type Chunk = [u64; (CHUNK_BLOCKS * BLOCK + REACH) / 8];

/// What an entry is found by: 48 bits of its name's hash, and its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey(pub u64);

impl EntryKey {
    /// The type under which the zone's A and AAAA records of a name share an entry.
    pub const ADDRESSES: u16 = 0;

    #[inline(always)]
    pub const fn new(hash: u64, kind: u16) -> Self {
        Self(hash & !0xffff | kind as u64)
    }

    #[inline(always)]
    pub const fn kind(self) -> u16 {
        self.0 as u16
    }

    /// `mask` is one less than the number of groups.
    #[inline(always)]
    pub const fn group(self, mask: u64) -> u32 {
        (self.0 >> 18 & mask) as u32
    }

    #[inline(always)]
    pub const fn first_slot(self) -> usize {
        (self.0 >> 30) as usize % GROUP_SLOTS
    }

    /// What a slot keeps of the key: the hash's top 24 bits, and the type.
    #[inline(always)]
    pub const fn tag(self) -> u64 {
        self.0 >> 40 << 16 | self.kind() as u64
    }
}

/// A key's tag, and the number of the block at which its entry starts. No entry starts at block 0.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Slot(pub u64);

impl Slot {
    pub const EMPTY: Self = Self(0);

    pub const fn new(key: EntryKey, place: usize) -> Self {
        Self(key.tag() << 24 | place as u64)
    }

    #[inline(always)]
    pub const fn tag(self) -> u64 {
        self.0 >> 24
    }

    #[inline(always)]
    pub const fn kind(self) -> u16 {
        self.tag() as u16
    }

    #[inline(always)]
    pub const fn place(self) -> usize {
        self.0 as usize % (MAX_CHUNKS * CHUNK_BLOCKS)
    }
}

/// An entry's first block. The name follows in lower case, after its
/// [`padding`](crate::hash::padding).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub name_len: u16,
    /// The checksum of the name's blocks.
    pub name_sum: u16,
    /// The A and the AAAA records, or a cached reply's records and nothing.
    pub bodies: [Body; 2],
}

/// The offset at which an entry's name ends.
#[inline(always)]
pub const fn after_name(name_len: usize) -> usize {
    size_of::<Head>() + name_len.div_ceil(BLOCK) * BLOCK
}

/// Records in wire form, ready to follow the question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Body {
    /// In blocks from the entry's start.
    pub start: u8,
    /// How many addresses there are. All but the last are stored twice, so `len` bytes from any of
    /// them on are a rotation of the list. Zero for a cached reply.
    pub addresses: u8,
    pub len: u16,
    /// The checksum of the records, without the TTLs that count down.
    pub sum: u16,
}

const _: () = assert!(size_of::<Head>() == BLOCK);

//! The values of `cache`: what the cluster's DNS replied to one name and type.
//!
//! An entry is a chain of blocks under consecutive keys, so that its memory follows its size. Its
//! data is the reply's records in wire form, and then the question. One seal in the first block
//! covers the whole chain, so blocks of two versions never make a reply.

use bytemuck::{Pod, Zeroable};

use super::records::MAX_REPLY;
use crate::hash::Hasher;

/// With its other fields and the kernel's `htab_elem` header, a block fills 256 bytes.
pub const BLOCK_WORDS: usize = 19;
pub const MAX_BLOCKS: usize = MAX_REPLY.div_ceil(BLOCK_WORDS * 8);
/// No more records with an address fit a reply.
pub const MAX_CACHED_RECORDS: usize = 76;

/// The key of an entry's first block. `outside` is true if `hash` is that of a whole name, as no
/// suffix was cut off: `example.com` must not share the key of `example.com.cluster.local`.
#[inline(always)]
pub const fn cache_key(hash: u64, kind: u16, outside: bool) -> u64 {
    hash ^ kind as u64 ^ (outside as u64) << 16
}

/// The key of an entry's block number `index`.
#[inline(always)]
pub const fn block_key(key: u64, index: usize) -> u64 {
    key ^ (index as u64) << 24
}

/// What the responder may do with an entry. Whatever it is, the name is never denied by deduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CacheUse {
    /// The reply isn't kept. The query passes, and isn't reported until the entry expires.
    Pass = 1,
    /// A negative reply, served only while no Service can own the name.
    Denial = 2,
    /// Any reply, served as it is.
    Reply = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CacheShape {
    /// A [`CacheUse`]. Zero in all blocks but the first.
    pub usage: u8,
    pub additional: u8,
    /// The bytes of the records.
    pub body_len: u16,
    /// The bytes of the records and the question.
    pub len: u16,
    /// The offset of the first TTL that counts down, or zero. That field holds the offset of the next.
    pub first_ttl: u16,
}

/// The A or AAAA records that end the answer section, which take turns to come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AddressRun {
    pub offset: u16,
    pub count: u16,
}

/// All fields but `data` matter only in an entry's first block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CacheBlock {
    /// When a query last found the entry, in jiffies. The responder writes it, outside the seal.
    pub used: u64,
    /// In jiffies.
    pub expires: u64,
    /// Bytes 2 to 9 of the reply's header.
    pub header: u64,
    pub shape: CacheShape,
    pub addresses: AddressRun,
    pub seal: u32,
    pub data: [u64; BLOCK_WORDS],
}

/// Starts an entry's seal, to which each word of its data is then added.
#[inline(always)]
pub fn start_cache_seal(expires: u64, header: u64, shape: u64, addresses: u32) -> Hasher {
    let mut seal = Hasher::new(shape);
    seal.add(expires);
    seal.add(header);
    seal.add(addresses.into());
    seal
}

const _: () = assert!(size_of::<CacheBlock>() == 192);

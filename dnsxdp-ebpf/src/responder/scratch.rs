//! One CPU's working memory. It lives in a map, because the stack is too small for it and because
//! the verifier would follow every value on the stack down every path.

use bytemuck::{Pod, Zeroable};

use super::query::Query;
use crate::hash::Seal;
use crate::layout::{MAX_REPLY, Outcome};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CpuMemory {
    /// How many programs are using this memory, or are asking to.
    pub users: u64,
    pub query: Query,
    pub(super) scratch: Scratch,
}

/// What a lookup in the hash maps works with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Scratch {
    /// `Settings::flags`, read once for each query.
    pub flags: u64,

    pub stem_len: usize,
    pub labels: usize,
    /// A byte for each label's offset, the last label's lowest. 255 where there are no more.
    pub label_starts: u64,
    /// A key of a map, or after the lookup the shape of the record that was found.
    pub key: u64,
    pub seal: Seal,

    /// The number of the [`Outcome`] if the query passes for want of an answer.
    pub miss: u64,
    /// Not zero if the name's hash is a record's. `stem` then holds text, and the name isn't denied.
    pub has_record: u64,
    /// Not zero if no Service can own the name.
    pub deniable: u64,

    /// The number of the [`Outcome`] if the reply is sent.
    pub answer: u64,
    /// Bytes 2 to 9 of the reply's DNS header.
    pub reply_header: u64,
    pub additional: usize,
    pub body_len: usize,

    /// The stem, in lower case.
    pub stem: [u64; 33],
    /// The records that go between the question and the OPT record.
    pub body: [u8; MAX_REPLY],
}

impl Scratch {
    #[inline(always)]
    pub const fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub const fn miss(&self) -> Outcome {
        match self.miss {
            miss if miss == Outcome::NoRecord as u64 => Outcome::NoRecord,
            miss if miss == Outcome::Type as u64 => Outcome::Type,
            _ => Outcome::OtherZone,
        }
    }
}

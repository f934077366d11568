//! Builds the fast table's entries and takes them apart, outside the kernel.

use alloc::vec::Vec;

use bytemuck::{Zeroable, bytes_of, pod_read_unaligned};

use super::cache::CacheTerms;
use super::fast_table::{Body, Head, after_name};
use crate::checksum::Sum;
use crate::hash::{BLOCK, padding};
use crate::responder::{RECORD_HEADER, TYPE_A, TYPE_AAAA, record_header};

/// A whole number of blocks, starting with a [`Head`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry(Vec<u8>);

impl Entry {
    /// `name` is in wire form and in lower case. No reply has room for longer lists than 76 and 44.
    pub fn of_addresses(name: &[u8], ipv4: &[[u8; 4]], ipv6: &[[u8; 16]], ttl: u32) -> Self {
        let mut entry = Self::of_name(name);
        let bodies = [
            entry.push_addresses(TYPE_A, &ipv4[..ipv4.len().min(76)], ttl),
            entry.push_addresses(TYPE_AAAA, &ipv6[..ipv6.len().min(44)], ttl),
        ];
        entry.with_bodies(bodies)
    }

    /// `sum` is that of `records` without the TTLs that count down.
    pub fn of_reply(name: &[u8], terms: &CacheTerms, records: &[u8], sum: Sum) -> Self {
        let mut entry = Self::of_name(name);
        entry.0.extend(bytes_of(terms));
        let start = entry.end_block();
        entry.0.extend(records);
        let body = Body {
            start,
            addresses: 0,
            len: records.len() as u16,
            sum: sum.folded(),
        };
        entry.with_bodies([body, Body::zeroed()])
    }

    /// Copies an entry out of a chunk. `word` gives its words by their number.
    pub fn read(word: impl Fn(usize) -> Option<u64>) -> Option<Self> {
        let head: Head = bytemuck::must_cast([word(0)?, word(1)?]);
        let end = |body: Body| {
            let len = usize::from(body.len);
            let record = len.checked_div(body.addresses.into()).unwrap_or(len);
            usize::from(body.start) * BLOCK + 2 * len - record
        };
        let ends = head.bodies.map(end).into_iter();
        let len = ends.fold(after_name(head.name_len.into()), usize::max);
        let mut bytes = Vec::with_capacity(len.next_multiple_of(BLOCK));
        for number in 0..len.next_multiple_of(BLOCK) / 8 {
            bytes.extend(word(number)?.to_le_bytes());
        }
        Some(Self(bytes))
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    pub fn blocks(&self) -> usize {
        self.0.len() / BLOCK
    }

    pub fn name(&self) -> &[u8] {
        let len = self.head().name_len.into();
        &self.0[after_name(len) - len..after_name(len)]
    }

    /// The records of the first or the second body.
    pub fn records(&self, body: usize) -> &[u8] {
        let Body { start, len, .. } = self.head().bodies[body];
        &self.0[usize::from(start) * BLOCK..][..len.into()]
    }

    /// Only for an entry that [`of_reply`](Self::of_reply) made.
    pub fn terms(&self) -> Option<CacheTerms> {
        let rest = &self.0[after_name(self.head().name_len.into())..];
        rest.get(..size_of::<CacheTerms>()).map(pod_read_unaligned)
    }

    fn head(&self) -> Head {
        pod_read_unaligned(&self.0[..BLOCK])
    }

    fn of_name(name: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(after_name(name.len()) + BLOCK);
        bytes.resize(BLOCK + padding(name.len()), 0);
        bytes.extend(name);
        let head = Head {
            name_len: name.len() as u16,
            name_sum: Sum::of_bytes(&bytes).folded(),
            ..Head::zeroed()
        };
        bytes[..BLOCK].copy_from_slice(bytes_of(&head));
        Self(bytes)
    }

    fn push_addresses<const N: usize>(&mut self, kind: u16, list: &[[u8; N]], ttl: u32) -> Body {
        let start = self.end_block();
        let at = self.0.len();
        let header = record_header(kind, ttl, N as u16);
        for address in list.iter().chain(&list[..list.len().saturating_sub(1)]) {
            self.0.extend(&bytes_of(&header)[..RECORD_HEADER]);
            self.0.extend(address);
        }
        let len = list.len() * (RECORD_HEADER + N);
        Body {
            start,
            addresses: list.len() as u8,
            len: len as u16,
            sum: Sum::of_bytes(&self.0[at..at + len]).folded(),
        }
    }

    /// Fills the last block, and returns the number of the next.
    fn end_block(&mut self) -> u8 {
        self.0.resize(self.0.len().next_multiple_of(BLOCK), 0);
        self.blocks() as u8
    }

    fn with_bodies(mut self, bodies: [Body; 2]) -> Self {
        self.end_block();
        let head = Head {
            bodies,
            ..self.head()
        };
        self.0[..BLOCK].copy_from_slice(bytes_of(&head));
        self
    }
}

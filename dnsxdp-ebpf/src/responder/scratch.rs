//! One CPU's working memory. It lives in a map, because the stack is too small for it and because
//! the verifier would follow every value on the stack down every path.

use bytemuck::{Pod, Zeroable};

use super::dns::{DNS_HEADER, TYPE_SRV};
use super::locate::Transport;
use crate::checksum::Sum;
use crate::hash::Hasher;
use crate::layout::{Address, Interface, MAX_REPLY, Outcome, audit_key};

/// The longest query that is answered.
pub(super) const MAX_QUERY: usize = 512;
pub(super) const NAME_WORDS: usize = 32;

/// Offsets count from the start of the frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Scratch {
    /// How many programs are using this memory, or are asking to.
    pub users: u64,
    pub outcome: u64,
    /// A [`Report`](crate::layout::Report), or zero if the agent needn't hear of the query.
    pub report: u64,
    /// `Settings::flags`, read once for each query.
    pub(super) flags: u64,

    pub(super) ip: usize,
    pub(super) udp: usize,
    pub(super) frame_len: usize,
    pub(super) udp_len: usize,
    pub source: Address,
    pub(super) destination: Address,
    /// The destination port, as it lies in the packet.
    pub(super) port: u64,
    /// The sum of both IP addresses.
    pub(super) address_sum: Sum,
    pub(super) port_sum: Sum,
    pub(super) checksum: u64,
    pub interface: Interface,

    /// The sum of the query's DNS header.
    pub(super) header_sum: Sum,
    pub(super) question_sum: Sum,
    /// The query's type.
    pub(super) kind: u64,
    pub(super) name_len: usize,
    /// Zero without EDNS.
    pub(super) opt_len: usize,
    pub(super) opt_sum: Sum,
    /// The longest reply that the client takes.
    pub(super) limit: usize,

    pub(super) stem_len: usize,
    pub(super) hash: u64,
    pub(super) labels: usize,
    pub(super) label_starts: u64,
    /// A key of `answers` or `cache`, or after the lookup the shape of the record that was found.
    pub(super) key: u64,
    pub(super) seal: Hasher,

    /// The number of the [`Outcome`] if the query passes for want of an answer.
    pub(super) miss: u64,
    /// Not zero if the name's hash is a record's. `stem` then holds text, and the name isn't denied.
    pub(super) has_record: u64,
    /// Not zero if no Service can own the name.
    pub(super) deniable: u64,
    /// The [`CacheShape`](crate::layout::CacheShape) of the question's entry, or zero.
    pub(super) cached: u64,
    pub(super) block_key: u64,
    pub(super) expires: u64,
    pub(super) addresses: u32,
    pub(super) expected_seal: u32,

    /// The number of the [`Outcome`] if the reply is sent.
    pub(super) answer: u64,
    /// Bytes 2 to 9 of the reply's DNS header.
    pub(super) reply_header: u64,
    pub(super) additional: usize,
    pub(super) body_len: usize,
    pub(super) body_sum: Sum,

    /// The stem's folded words.
    pub(super) stem: [u64; NAME_WORDS + 1],
    /// The records that go between the question and the OPT record.
    pub(super) body: [u8; MAX_REPLY],
    pub(super) opt: [u8; MAX_QUERY],
    /// Counts answers by the top byte of the name's hash, to rotate the addresses.
    pub(super) rotations: [u32; 256],
}

impl Scratch {
    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        Outcome::numbered(self.outcome).unwrap_or(Outcome::Fault)
    }

    #[inline(always)]
    pub(super) fn start(&mut self, transport: Transport) {
        self.ip = transport.ip;
        self.udp = transport.udp;
        self.source = [0; 2];
        self.report = 0;
    }

    #[inline(always)]
    pub(super) const fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub(super) const fn answer(&self) -> Outcome {
        match self.answer {
            answer if answer == Outcome::Records as u64 => Outcome::Records,
            answer if answer == Outcome::NoData as u64 => Outcome::NoData,
            answer if answer == Outcome::NxDomain as u64 => Outcome::NxDomain,
            _ => Outcome::Cached,
        }
    }

    #[inline(always)]
    pub(super) const fn miss(&self) -> Outcome {
        match self.miss {
            miss if miss == Outcome::NoRecord as u64 => Outcome::NoRecord,
            miss if miss == Outcome::Type as u64 => Outcome::Type,
            _ => Outcome::OtherZone,
        }
    }

    /// Whether the name has neither the cluster's domain nor, for PTR, `arpa` at its end. The stem
    /// is then the whole name.
    #[inline(always)]
    pub(super) const fn is_outside(&self) -> bool {
        self.miss == Outcome::OtherZone as u64
    }

    #[inline(always)]
    pub(super) const fn audit_key(&self) -> u64 {
        audit_key(self.hash, self.kind == TYPE_SRV as u64)
    }

    #[inline(always)]
    pub(super) const fn is_ipv4(&self) -> bool {
        self.udp - self.ip == 20
    }

    #[inline(always)]
    pub(super) const fn dns(&self) -> usize {
        self.udp + 8
    }

    /// The offset of the question.
    #[inline(always)]
    pub const fn name(&self) -> usize {
        self.dns() + DNS_HEADER
    }

    #[inline(always)]
    pub(super) const fn question_end(&self) -> usize {
        self.name() + self.name_len + 4
    }
}

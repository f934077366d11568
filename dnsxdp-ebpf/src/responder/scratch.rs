//! One CPU's working memory. It lives in a map, because the stack is too small for it and because
//! the verifier would follow every value on the stack down every path.

use bytemuck::{Pod, Zeroable};

use super::dns::DNS_HEADER;
use super::locate::Transport;
use crate::checksum::Sum;
use crate::hash::Hasher;
use crate::layout::{Address, Interface, MAX_REPLY, Outcome};

/// The longest query that is answered.
pub(super) const MAX_QUERY: usize = 512;
pub(super) const NAME_WORDS: usize = 32;

/// Offsets count from the start of the frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Scratch {
    /// Not zero while a program is using this memory.
    pub busy: u64,
    pub outcome: u64,

    pub(super) ip: usize,
    pub(super) udp: usize,
    pub(super) frame_len: usize,
    pub(super) udp_len: usize,
    pub source: Address,
    pub(super) destination: Address,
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
    /// A key of `answers`, and after the lookup the shape of the record that was found.
    pub(super) key: u64,
    pub(super) seal: Hasher,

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

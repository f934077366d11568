//! What is known of the query in hand.

use bytemuck::{Pod, Zeroable};

use super::dns::{AROUND_NAME, Headers, NAME, PORTS, TYPE_SRV};
use super::locate::Transport;
use crate::checksum::Sum;
use crate::hash::Block;
use crate::layout::{Interface, Outcome, Report, Settings, audit_key, wants_audit};
use crate::raw::{Frame, Wire, rare};

/// Offsets count from the start of the frame.
///
/// This lies in a map, whose contents the verifier doesn't track, and each step ends in a
/// `reload_barrier`. So a step is verified once, not for each family, length and type before it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// A [`Report`], or zero if the agent needn't hear of the query.
    pub(super) report: u8,
    /// A [`Held`].
    pub(super) held: u8,
    pub(super) outcome: u8,
    /// The offset of the IP header.
    pub(super) ip: u8,
    /// The offset of the [`Headers`], which is `ip` for IPv4.
    pub(super) headers: u8,
    pub(super) name_len: u8,
    /// The offset of the name's second block.
    pub(super) second_block: u8,
    pub(super) blocks: u8,
    /// Zero without EDNS.
    pub(super) opt_len: u16,
    pub(super) kind: u16,
    /// Where the datagram ends.
    pub(super) end: u16,
    /// The longest DNS message that the client takes.
    pub(super) limit: u16,
    /// Not zero if the entry that was found is the zone's, and not the cache's.
    pub(super) is_zone: u64,

    pub interface: Interface,
    pub(super) first_block: Block,
    pub(super) hash: u64,
    pub(super) pseudo_header: Sum,
    /// What the reply keeps of the datagram, without the OPT record. The name's sum is added last.
    pub(super) kept_sum: Sum,
    /// All else that the UDP checksum covers.
    pub(super) other_sum: Sum,
    pub(super) opt_sum: Sum,
}

/// What the cache holds for a query that it doesn't answer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Held {
    Nothing,
    /// A fresh entry that says to pass.
    Pass,
    /// An expired entry, or a denial that a Service has ended.
    Outdated,
}

impl Query {
    #[inline(always)]
    pub(super) fn start(&mut self, transport: Transport) {
        (self.report, self.held) = (0, Held::Nothing as u8);
        (self.ip, self.headers) = (transport.ip as u8, (transport.udp - PORTS) as u8);
    }

    #[inline(always)]
    pub fn transport(&self) -> Transport {
        let (ip, udp) = (self.ip.into(), usize::from(self.headers) + PORTS);
        Transport { ip, udp }
    }

    #[inline(always)]
    pub fn report(&self) -> Option<Report> {
        Report::numbered(self.report)
    }

    #[inline(always)]
    pub(super) fn is_ipv4(&self) -> bool {
        self.ip == self.headers
    }

    /// The offset of the question.
    #[inline(always)]
    pub fn name(&self) -> usize {
        usize::from(self.headers) + NAME
    }

    #[inline(always)]
    pub(super) fn name_len(&self) -> usize {
        self.name_len.into()
    }

    #[inline(always)]
    pub(super) fn question_end(&self) -> usize {
        usize::from(self.headers) + self.name_len() + AROUND_NAME
    }

    #[inline(always)]
    pub(super) fn headers_in<'a>(&self, frame: &'a mut Frame) -> Option<&'a mut Headers> {
        frame.after(self.headers).take()
    }

    /// The `T` that follows the question.
    #[inline(always)]
    pub(super) fn after_question<'a, T: Wire>(&self, frame: &'a mut Frame) -> Option<&'a mut T> {
        (frame.after(self.headers).skip(self.name_len)).beyond::<AROUND_NAME, T>()
    }

    #[inline(always)]
    pub(super) fn holds(&self, held: Held) -> bool {
        self.held == held as u8
    }

    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        Outcome::numbered(self.outcome.into()).unwrap_or(Outcome::Fault)
    }

    /// Reports the responder's own answer, unless the agent has checked that name lately.
    #[inline(always)]
    pub(super) fn offer_to_audit(&mut self, kind: u16, settings: &Settings) {
        if wants_audit(settings, audit_key(self.hash, kind == TYPE_SRV)) {
            rare();
            self.report = Report::Answer as u8;
        }
    }
}

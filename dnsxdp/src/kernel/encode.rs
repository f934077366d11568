//! Names and records in wire form.

use std::net::IpAddr;

use dnsxdp_ebpf::hash::stem_words;
use dnsxdp_ebpf::layout::STEM_WORDS;
use dnsxdp_ebpf::responder::{DNS_HEADER, TYPE_A, TYPE_AAAA, TYPE_PTR, TYPE_SRV};
use hickory_proto::rr::RecordType;

use crate::zone::{Domain, SrvTarget, Stem};

/// The labels of a dotted name, each after its length, without the root.
pub(super) fn labels(name: &str) -> Vec<u8> {
    let mut wire = Vec::with_capacity(name.len() + 2);
    for label in name.split('.') {
        wire.push(label.len().try_into().unwrap_or(u8::MAX));
        wire.extend(label.as_bytes());
    }
    wire
}

pub(super) fn name(name: &str) -> Vec<u8> {
    let mut wire = labels(name);
    wire.push(0);
    wire
}

/// What is left of a whole name once the responder has cut off the suffix of its type, if it has that.
pub(super) fn stem<'a>(name: &'a str, kind: RecordType, domain: &Domain) -> Option<&'a str> {
    let suffix = if kind == RecordType::PTR {
        "arpa"
    } else {
        domain.as_str()
    };
    name.strip_suffix(suffix)?.strip_suffix('.')
}

/// A stem in wire form as a slot holds it. Gives nothing if it is too long, or has an underscore,
/// which case folding would make equal to another byte.
pub(super) fn slot_stem(wire: &[u8]) -> Option<[u64; STEM_WORDS]> {
    if wire.len() >= STEM_WORDS * 8 || wire.contains(&b'_') {
        return None;
    }
    let mut words = stem_words(wire);
    Some(std::array::from_fn(|_| words.next().unwrap_or(0)))
}

/// The records that follow one question.
pub struct Body {
    pub bytes: Vec<u8>,
    pub answers: usize,
    pub additional: usize,
    ttl: u32,
}

impl Body {
    pub fn ptr(targets: &[Stem], domain: &Domain, ttl: u32) -> Option<Self> {
        let mut body = Self::new(targets.len(), 0, ttl);
        for target in targets {
            body.push(DNS_HEADER, TYPE_PTR, &name(&domain.qualify(target)))?;
        }
        Some(body)
    }

    /// Gives nothing if a compression pointer could not reach one of the targets.
    pub fn srv(
        question: &str,
        targets: &[SrvTarget],
        extra: &[(Stem, IpAddr)],
        domain: &Domain,
        ttl: u32,
    ) -> Option<Self> {
        let mut body = Self::new(targets.len(), extra.len(), ttl);
        let start = DNS_HEADER + name(question).len() + 4;
        let mut places = Vec::with_capacity(targets.len());
        for srv in targets {
            // RFC 2782 forbids compressing a target, but other names may point at it.
            let target = name(&domain.qualify(&srv.target));
            let numbers = [0, srv.weight, srv.port].map(u16::to_be_bytes);
            body.push(
                DNS_HEADER,
                TYPE_SRV,
                &[numbers.as_flattened(), &target].concat(),
            )?;
            places.push((&srv.target, start + body.bytes.len() - target.len()));
        }
        for (owner, address) in extra {
            let (_, place) = places.iter().find(|(target, _)| *target == owner)?;
            match address {
                IpAddr::V4(address) => body.push(*place, TYPE_A, &address.octets())?,
                IpAddr::V6(address) => body.push(*place, TYPE_AAAA, &address.octets())?,
            }
        }
        Some(body)
    }

    fn new(answers: usize, additional: usize, ttl: u32) -> Self {
        Self {
            bytes: Vec::new(),
            answers,
            additional,
            ttl,
        }
    }

    /// Adds a record whose owner's name stands at offset `owner` of the message.
    fn push(&mut self, owner: usize, kind: u16, data: &[u8]) -> Option<()> {
        const POINTER: u16 = 0xc000;
        const CLASS_IN: u16 = 1;
        let owner = u16::try_from(owner).ok().filter(|at| at & POINTER == 0)?;
        let start = [POINTER | owner, kind, CLASS_IN].map(u16::to_be_bytes);
        self.bytes.extend(start.as_flattened());
        self.bytes.extend(self.ttl.to_be_bytes());
        self.bytes
            .extend(u16::try_from(data.len()).ok()?.to_be_bytes());
        self.bytes.extend(data);
        Some(())
    }
}

//! The parts of a reply that the responder makes up itself.

use super::dns::{DNS_HEADER, ONE_QUESTION, QR, TYPE_SOA};
use super::environment::Maps;
use crate::layout::{Settings, service_bit};
use crate::raw::{opaque, read_once};

/// A record's bytes before its data.
pub const RECORD_HEADER: usize = 12;
pub(super) const SOA_LEN: usize = 54;
/// A compression pointer to the question's name.
const QUESTION: u16 = 0xc000 | DNS_HEADER as u16;

/// Bytes 2 to 9 of a reply's header, without the flags that are copied from the query.
#[inline(always)]
pub(super) fn reply_header(code: u8, answers: u8, authority: u8, settings: &Settings) -> u64 {
    let counts = u64::from(answers) << 40 | u64::from(authority) << 56;
    QR | settings.reply_flags | u64::from(code) << 8 | ONE_QUESTION | counts
}

/// The start of a record for the question's name with `len` bytes of data, as a word and a half.
#[inline(always)]
pub fn record_header(kind: u16, ttl: u32, len: u16) -> [u64; 2] {
    owned_header(QUESTION, kind, ttl, len)
}

#[inline(always)]
fn owned_header(owner: u16, kind: u16, ttl: u32, len: u16) -> [u64; 2] {
    let ttl = u64::from(ttl.to_be());
    let start = u64::from(owner.to_be()) | u64::from(kind.to_be()) << 16 | 1 << 40;
    [start | ttl << 48, ttl >> 16 | u64::from(len.to_be()) << 16]
}

/// The SOA record. Its names are compression pointers to the domain in the question, which follows
/// the stem.
#[inline(always)]
pub(super) fn soa_record(stem_len: usize, settings: &Settings) -> [u64; 7] {
    let ttl = (read_once(&settings.negative_ttl) as u16).into();
    let domain = QUESTION.wrapping_add(stem_len as u16);
    let [first, second] = owned_header(domain, TYPE_SOA, ttl, 42);
    let domain = u64::from(domain.to_be());
    let serial = u64::from((read_once(&settings.serial) as u32).to_be());
    let timers = &settings.soa_timers;
    let text = u64::from_le_bytes;
    [
        first,
        second | text(*b"\0\0\0\0\x02ns\x03"),
        text(*b"dns\0\0\x0aho") | domain << 24,
        text(*b"stmaster"),
        domain | serial << 16 | read_once(&timers[0]),
        read_once(&timers[1]),
        read_once(&timers[2]),
    ]
}

/// A number below `count`, which moves on with each reply for the name with this hash.
#[inline(always)]
pub(super) fn next_turn(count: u8, hash: u64, maps: &impl Maps) -> u8 {
    if count < 2 {
        return 0;
    }
    // Most verifiers know no bounds of a remainder, so they must see it cut to a byte.
    opaque((maps.count_turn(&((hash >> 56) as u32)) % u32::from(count)) as usize) as u8
}

/// Whether `services` has this key.
#[inline(always)]
pub(super) fn service_exists(key: u64, maps: &impl Maps, settings: &Settings) -> bool {
    let (word, bit) = service_bit(key);
    read_once(&settings.service_bits[word]) & bit != 0 && maps.has_service(&key)
}

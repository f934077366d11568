//! Builds the records of a reply in the scratch memory, so that the packet is still untouched if a
//! later check fails.

use super::dns::{DNS_HEADER, TYPE_A, TYPE_AAAA, TYPE_SOA};
use super::question::ONE_QUESTION;
use super::scratch::Scratch;
use crate::layout::{Outcome, PrebuiltShape, Settings};
use crate::raw::{load, opaque, read_once, store};

pub(super) const NO_ERROR: u8 = 0;
pub(super) const NAME_ERROR: u8 = 3;

const QR: u64 = 0x80;
/// A compression pointer to the question's name.
const QUESTION: u16 = 0xc000 | DNS_HEADER as u16;

pub(super) const SOA_LEN: usize = 54;

/// Bytes 2 to 9 of a reply's header, without the flags that are copied from the query.
#[inline(always)]
pub(super) fn reply_header(code: u8, answers: u8, authority: u8, settings: &Settings) -> u64 {
    let counts = u64::from(answers) << 40 | u64::from(authority) << 56;
    QR | settings.reply_flags | u64::from(code) << 8 | ONE_QUESTION | counts
}

#[inline(always)]
fn set_header(answers: u8, additional: u8, settings: &Settings, scratch: &mut Scratch) {
    scratch.reply_header = reply_header(NO_ERROR, answers, 0, settings);
    scratch.additional = additional.into();
    scratch.answer = Outcome::Records as u64;
}

/// The twelve bytes of a record before its `len` bytes of data, as a word and a half.
#[inline(always)]
fn record_header(owner: u16, kind: u16, ttl: u32, len: u16) -> (u64, u64) {
    let ttl = u64::from(ttl.to_be());
    let start = u64::from(owner.to_be()) | u64::from(kind.to_be()) << 16 | 1 << 40;
    (start | ttl << 48, ttl >> 16 | u64::from(len.to_be()) << 16)
}

#[inline(always)]
fn ttl(settings: &Settings) -> u32 {
    (read_once(&settings.ttl) as u16).into()
}

#[inline(always)]
fn put<const N: usize>(scratch: &mut Scratch, words: [u64; N]) {
    for (place, word) in scratch.body.as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.to_le_bytes();
    }
}

#[inline(always)]
pub(super) fn a_record(address: [u8; 4], settings: &Settings) -> [u64; 2] {
    let (first, second) = record_header(QUESTION, TYPE_A, ttl(settings), 4);
    [first, second | u64::from(u32::from_le_bytes(address)) << 32]
}

#[inline(always)]
pub(super) fn one_ipv4(address: [u8; 4], settings: &Settings, scratch: &mut Scratch) {
    put(scratch, a_record(address, settings));
    scratch.body_len = 16;
    set_header(1, 0, settings, scratch);
}

/// NODATA or NXDOMAIN, with the domain's SOA record.
#[inline(always)]
pub(super) fn negative(code: u8, settings: &Settings, scratch: &mut Scratch) {
    put(scratch, soa_record(scratch.stem_len, settings));
    scratch.body_len = SOA_LEN;
    scratch.reply_header = reply_header(code, 0, 1, settings);
    scratch.additional = 0;
    scratch.answer = match code {
        NAME_ERROR => Outcome::NxDomain,
        _ => Outcome::NoData,
    } as u64;
}

/// The SOA record. Its names are compression pointers to the domain in the question, which follows
/// the stem.
#[inline(always)]
pub(super) fn soa_record(stem_len: usize, settings: &Settings) -> [u64; 7] {
    let ttl = (read_once(&settings.negative_ttl) as u16).into();
    let domain = QUESTION + stem_len as u16;
    let (first, second) = record_header(domain, TYPE_SOA, ttl, 42);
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

/// Starts a list of `count` records of `size` bytes. Returns the offset that the first address goes
/// to, which moves on with each reply.
#[inline(always)]
fn start_list(count: u8, size: usize, settings: &Settings, scratch: &mut Scratch) -> usize {
    set_header(count, 0, settings, scratch);
    scratch.body_len = usize::from(count) * size;
    next_turn(count.into(), scratch) * size
}

/// A number below `count`, which moves on with each reply for the name.
#[inline(always)]
pub(super) fn next_turn(count: u32, scratch: &mut Scratch) -> usize {
    let rotation = &mut scratch.rotations[(scratch.hash >> 56) as usize];
    *rotation = rotation.wrapping_add(1);
    rotation.checked_rem(count).unwrap_or(0) as usize
}

/// The offset after `at` in a list of `len` bytes, wrapping at its end.
#[inline(always)]
fn step(at: usize, size: usize, len: usize) -> usize {
    // A mask and not a branch, which would fork the verifier's state for each address.
    let next = at + size;
    next & opaque((next.wrapping_sub(len).cast_signed() >> 63).cast_unsigned())
}

/// Copies addresses, and adds them to the seal. Gives nothing if there are too many.
#[inline(always)]
pub(super) fn ipv4<const N: usize>(
    addresses: &[[u8; 4]; N],
    count: u8,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Option<()> {
    let mut at = start_list(count, 16, settings, scratch);
    let (first, second) = record_header(QUESTION, TYPE_A, ttl(settings), 4);
    for index in 0..=N {
        if opaque(index * 16) >= scratch.body_len {
            return Some(());
        }
        let address = u64::from(load::<u32, _>(addresses, index * 4)?);
        scratch.seal.add(address);
        store(&mut scratch.body, at, [first, second | address << 32])?;
        at = step(at, 16, scratch.body_len);
    }
    None
}

/// Like [`ipv4`], for AAAA records.
#[inline(always)]
pub(super) fn ipv6<const N: usize>(
    addresses: &[[u8; 16]; N],
    count: u8,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Option<()> {
    let mut at = start_list(count, 28, settings, scratch);
    let (first, second) = record_header(QUESTION, TYPE_AAAA, ttl(settings), 16);
    for index in 0..=N {
        if opaque(index * 28) >= scratch.body_len {
            return Some(());
        }
        let high: u64 = load(addresses, index * 16)?;
        let low: u64 = load(addresses, index * 16 + 8)?;
        scratch.seal.add(high);
        scratch.seal.add(low);
        store(&mut scratch.body, at, [first, second])?;
        store(&mut scratch.body, at + 12, [high, low])?;
        at = step(at, 28, scratch.body_len);
    }
    None
}

/// Copies records that the agent has encoded, and adds them to the seal.
#[inline(always)]
pub(super) fn prebuilt<const N: usize>(
    body: &[u8; N],
    shape: PrebuiltShape,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Option<()> {
    set_header(shape.answers, shape.additional, settings, scratch);
    scratch.body_len = shape.body_len as usize;
    let mut seal = scratch.seal;
    for at in (0..=N).step_by(8) {
        if opaque(at) >= scratch.body_len {
            scratch.seal = seal;
            return Some(());
        }
        let word: u64 = load(body, at)?;
        seal.add(word);
        store(&mut scratch.body, at, word)?;
    }
    None
}

//! Reads the DNS header, the type and class, and the OPT record.
//!
//! The name's labels are not followed here. A name that equals a record's is well formed.

use network_types::udp::UdpHdr;

use super::dns::DNS_HEADER;
use super::scratch::{MAX_QUERY, NAME_WORDS, Scratch};
use super::step::{Step, require};
use crate::checksum::Sum;
use crate::layout::MAX_REPLY;
use crate::layout::Outcome::{Malformed, Unsupported};
use crate::raw::{self, Frame, opaque, reload_barrier, store};

/// RD and CD, which a reply repeats.
pub(super) const COPIED_FLAGS: u64 = u16::from_le_bytes([0x01, 0x10]) as u64;
/// The flags that a query may have: RD, CD and AD.
pub(super) const QUERY_FLAGS: u64 = COPIED_FLAGS | u16::from_le_bytes([0, 0x20]) as u64;
/// Bytes 2 to 9 of a header with no flag and one question.
pub(super) const ONE_QUESTION: u64 = u64::from_le_bytes([0, 0, 0, 1, 0, 0, 0, 0]);

pub(super) const OPT_HEADER: usize = 11;
const MAX_OPTIONS: usize = 4;

#[inline(always)]
pub(super) fn read(frame: &mut Frame, scratch: &mut Scratch) -> Step {
    let header = frame.at(scratch.dns()).take().ok_or(Malformed)?;
    let (id, middle, additional) = split_header(header);
    require(middle & !QUERY_FLAGS == ONE_QUESTION, Unsupported)?;
    scratch.header_sum = Sum::of(id + additional) + Sum::of(middle);

    let rest = scratch.udp_len - UdpHdr::LEN - DNS_HEADER;
    if additional == 0 {
        scratch.name_len = rest - 4;
        scratch.opt_len = 0;
        scratch.opt_sum = Sum::default();
        scratch.limit = 512;
    } else {
        require(additional == 1u16.to_be().into(), Unsupported)?;
        let mut end = frame.at(scratch.udp + scratch.udp_len - OPT_HEADER);
        scratch.name_len = match end.peek().and_then(|end| bare_opt(end)) {
            Some(_) => rest.checked_sub(4 + OPT_HEADER).ok_or(Malformed)?,
            None => name_len(frame.at(scratch.name())).ok_or(Malformed)?,
        };
        reload_barrier(scratch);
        let opt_len = scratch
            .udp_len
            .checked_sub(UdpHdr::LEN + DNS_HEADER + scratch.name_len + 4);
        scratch.opt_len = opt_len.ok_or(Malformed)?;
        read_opt(frame, scratch)?;
    }
    reload_barrier(scratch);

    require(scratch.name_len <= 255, Malformed)?;
    let mut end = frame.at(scratch.name() + scratch.name_len - 4);
    let end = end.word().ok_or(Malformed)?;
    require(end & 0xff00_0000 == 0, Malformed)?;
    require(end >> 48 == 1u16.to_be().into(), Unsupported)?;
    scratch.kind = u16::from_be((end >> 32) as u16).into();
    scratch.question_sum = Sum::of(end >> 32);
    Ok(())
}

/// The id, bytes 2 to 9, and the count of additional records, all little-endian.
#[inline(always)]
pub(super) fn split_header(header: &[u8; DNS_HEADER]) -> (u64, u64, u64) {
    let [a, b, middle @ .., y, z] = *header;
    let half = |bytes| u64::from(u16::from_le_bytes(bytes));
    (half([a, b]), u64::from_le_bytes(middle), half([y, z]))
}

/// The length of a name, including its first zero byte.
#[inline(always)]
fn name_len(mut name: Frame) -> Option<usize> {
    for index in 0..NAME_WORDS {
        let word = name.word()?;
        let zeros = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
        if zeros != 0 {
            // BPF has no instruction to count trailing zeros. Multiplying by the lowest set bit
            // shifts that byte's number, from 1, into the top byte.
            let first = (zeros & zeros.wrapping_neg()) >> 7;
            return Some(index * 8 + (first.wrapping_mul(0x0102_0304_0506_0708) >> 56) as usize);
        }
    }
    None
}

/// Whether `word` starts an OPT record with the root name, no extended code, version 0, any size,
/// and no flag but DO.
#[inline(always)]
const fn starts_opt(word: u64) -> bool {
    word & !u64::from_le_bytes([0, 0, 0, 0xff, 0xff, 0, 0, 0x80]) == 41 << 16
}

/// If `bytes` are an OPT record without options, gives its first word. Its other bytes are zero.
#[inline(always)]
pub(super) fn bare_opt(bytes: &[u8; OPT_HEADER]) -> Option<u64> {
    let start = raw::read(bytes, 0);
    (starts_opt(start) && raw::read::<u32>(bytes, 7) >> 8 == 0).then_some(start)
}

/// Accepts only an OPT record that CoreDNS would send back unchanged.
#[inline(always)]
fn read_opt(frame: &mut Frame, scratch: &mut Scratch) -> Step {
    require(scratch.opt_len >= OPT_HEADER, Malformed)?;
    let mut opt = frame.at(scratch.question_end());
    let [start @ .., flags, high, low] = *opt.take::<[u8; OPT_HEADER]>().ok_or(Malformed)?;
    let start = u64::from_le_bytes(start);
    require(starts_opt(start) && flags == 0, Unsupported)?;
    let options_len = usize::from(u16::from_be_bytes([high, low]));
    require(options_len == scratch.opt_len - OPT_HEADER, Malformed)?;
    scratch.limit = usize::from(u16::from_be((start >> 24) as u16)).clamp(512, MAX_REPLY);
    reload_barrier(scratch);

    check_options(frame, scratch)?;
    reload_barrier(scratch);
    keep_opt(frame, scratch).ok_or(Malformed)
}

#[inline(always)]
fn check_options(frame: &mut Frame, scratch: &Scratch) -> Step {
    const NSID: u16 = 3;
    const COOKIE: u16 = 10;
    const PADDING: u16 = 12;

    let end = scratch.udp + scratch.udp_len;
    let mut at = scratch.question_end() + OPT_HEADER;
    for _ in 0..MAX_OPTIONS {
        if at >= end {
            break;
        }
        let option = *frame.at(at).take::<[u8; 4]>().ok_or(Malformed)?;
        let option = u32::from_be_bytes(option);
        require(
            matches!((option >> 16) as u16, NSID | COOKIE | PADDING),
            Unsupported,
        )?;
        at += 4 + (option & 0xffff) as usize;
    }
    require(at == end, Unsupported)
}

/// Copies the OPT record into `scratch`, since the answer will take its place.
#[inline(always)]
fn keep_opt(frame: &mut Frame, scratch: &mut Scratch) -> Option<()> {
    let (start, len) = (scratch.question_end(), scratch.opt_len);
    let last = frame.at(start + len - 8).word()?;
    store(&mut scratch.opt, len - 8, last)?;
    let mut sum = Sum::of(tail_bytes(last, len));

    let mut opt = frame.at(start);
    for at in (0..MAX_QUERY).step_by(8) {
        if opaque(at + 8) > len {
            break;
        }
        let word = opt.word()?;
        store(&mut scratch.opt, at, word)?;
        sum += Sum::of(word);
    }
    scratch.opt_sum = sum.reduced();
    Some(())
}

/// The last `len % 8` of `len` bytes, given the word `last` that holds their last eight.
#[inline(always)]
pub(super) const fn tail_bytes(last: u64, len: usize) -> u64 {
    last >> 8 >> (56 - len % 8 * 8)
}

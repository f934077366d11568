//! Builds the records of a reply in the scratch memory, so that the packet is still untouched if a
//! later check fails.

use crate::layout::{Outcome, PrebuiltShape, Settings};
use crate::raw::{self, load, opaque, read_once, store};
use crate::responder::dns::{NAME_ERROR, NO_ERROR, TYPE_A, TYPE_AAAA};
use crate::responder::records::{SOA_LEN, record_header, reply_header, soa_record};
use crate::responder::scratch::Scratch;

#[inline(always)]
fn set_header(answers: u8, additional: u8, settings: &Settings, scratch: &mut Scratch) {
    scratch.reply_header = reply_header(NO_ERROR, answers, 0, settings);
    scratch.additional = additional.into();
    scratch.answer = Outcome::Records as u64;
}

#[inline(always)]
fn ttl(settings: &Settings) -> u32 {
    (read_once(&settings.ttl) as u16).into()
}

/// NODATA or NXDOMAIN, with the domain's SOA record.
#[inline(always)]
pub(super) fn negative(code: u8, settings: &Settings, scratch: &mut Scratch) {
    raw::write(&mut scratch.body, 0, soa_record(scratch.stem_len, settings));
    scratch.body_len = SOA_LEN;
    scratch.reply_header = reply_header(code, 0, 1, settings);
    scratch.additional = 0;
    scratch.answer = match code {
        NAME_ERROR => Outcome::NxDomain,
        _ => Outcome::NoData,
    } as u64;
}

/// Starts a list of `count` records of `size` bytes. Returns the offset that the first address goes
/// to, which `turn` moves on.
#[inline(always)]
fn start_list(
    (count, turn): (u8, u8),
    size: usize,
    settings: &Settings,
    scratch: &mut Scratch,
) -> usize {
    set_header(count, 0, settings, scratch);
    scratch.body_len = usize::from(count) * size;
    raw::untracked(turn.into()) as usize * size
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
    list: (u8, u8),
    settings: &Settings,
    scratch: &mut Scratch,
) -> Option<()> {
    let mut at = start_list(list, 16, settings, scratch);
    let [first, second] = record_header(TYPE_A, ttl(settings), 4);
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
    list: (u8, u8),
    settings: &Settings,
    scratch: &mut Scratch,
) -> Option<()> {
    let mut at = start_list(list, 28, settings, scratch);
    let [first, second] = record_header(TYPE_AAAA, ttl(settings), 16);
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

//! Serves what the agent has kept of the replies of the cluster's DNS.

use super::dns::TYPE_A;
use super::environment::Maps;
use super::question::split_header;
use super::scratch::{NAME_WORDS, Scratch};
use super::sections::{NAME_ERROR, next_turn};
use super::step::{Step, require};
use crate::layout::Outcome::{self, Malformed, Torn};
use crate::layout::{
    AddressRun, BLOCK_WORDS, CacheBlock, CacheShape, CacheUse, MAX_BLOCKS, MAX_CACHED_RECORDS,
    Settings, block_key, cache_key, start_cache_seal,
};
use crate::raw::{Frame, load, opaque, read_once, reload_barrier, store};

const RD: u64 = 0x01;
const CD: u64 = 0x10 << 8;
const AD: u64 = 0x20 << 8;
/// The byte of an OPT record that holds the DO bit, and no other flag in a query that is answered.
const OPT_DO: usize = 7;

/// Copies the question's entry into `scratch`. Leaves `scratch.cached` zero if there is none.
#[inline(always)]
pub(super) fn find(frame: &mut Frame, maps: &impl Maps, scratch: &mut Scratch) -> Step {
    scratch.key = cache_key(scratch.hash, scratch.kind as u16, scratch.is_outside());
    let Some(first) = maps.cache_block(&scratch.key) else {
        return Ok(());
    };
    scratch.expires = read_once(&first.expires);
    scratch.reply_header = read_once(&first.header);
    scratch.cached = load(&first.shape, 0).ok_or(Torn)?;
    scratch.addresses = load(&first.addresses, 0).ok_or(Torn)?;
    scratch.expected_seal = load(&first.seal, 0).ok_or(Torn)?;
    if read_once(&first.used) != maps.now() {
        maps.touch(&scratch.key);
    }
    reload_barrier(scratch);

    copy_data(first, maps, scratch).ok_or(Torn)?;
    reload_barrier(scratch);
    require(scratch.seal.seal() == scratch.expected_seal, Torn)?;
    if has_question(frame, scratch) != Some(true) {
        scratch.cached = 0;
    }
    Ok(())
}

#[inline(always)]
fn shape(scratch: &Scratch) -> CacheShape {
    bytemuck::must_cast(scratch.cached)
}

/// Whether [`find`] found an entry of this use that has not expired.
#[inline(always)]
pub(super) fn is_fresh(usage: CacheUse, maps: &impl Maps, scratch: &Scratch) -> bool {
    shape(scratch).usage == usage as u8 && maps.now() < scratch.expires
}

#[inline(always)]
fn copy_data<'a>(first: &'a CacheBlock, maps: &'a impl Maps, scratch: &mut Scratch) -> Option<()> {
    let (expires, header) = (scratch.expires, scratch.reply_header);
    scratch.seal = start_cache_seal(expires, header, scratch.cached, scratch.addresses);
    let mut block = first;
    for index in 0..MAX_BLOCKS {
        let (mut seal, len) = (scratch.seal, usize::from(shape(scratch).len));
        let start = opaque(index * BLOCK_WORDS * 8);
        for word in 0..BLOCK_WORDS {
            let at = start + opaque(word * 8);
            let data: u64 = load(&block.data, word * 8)?;
            seal.add(data);
            store(&mut scratch.body, at, data)?;
            if at + 8 >= len {
                scratch.seal = seal;
                return Some(());
            }
        }
        scratch.seal = seal;
        scratch.block_key = block_key(scratch.key, index + 1);
        reload_barrier(scratch);
        block = maps.cache_block(&scratch.block_key)?;
    }
    None
}

/// Compares the query's name, type and class with the entry's, which are in lower case.
#[inline(always)]
fn has_question(frame: &mut Frame, scratch: &Scratch) -> Option<bool> {
    let (start, len) = (usize::from(shape(scratch).body_len), scratch.name_len + 4);
    if start + len != usize::from(shape(scratch).len) {
        return Some(false);
    }
    // Only a letter of a stored name has both 0x40 and 0x20 set, and only there may 0x20 differ.
    let same = |asked: u64, stored: u64| {
        let case_bits = stored & stored >> 1 & 0x2020_2020_2020_2020;
        asked | case_bits == stored
    };
    // An entry's question has at least eight bytes, so its last word overlaps the ones before.
    let last = frame.at(scratch.question_end() - 8).word()?;
    if !same(last, load(&scratch.body, (start + len).wrapping_sub(8))?) {
        return Some(false);
    }
    let mut asked = frame.at(scratch.name());
    for index in 0..NAME_WORDS {
        let at = opaque(index * 8);
        if at + 8 >= len {
            break;
        }
        if !same(asked.word()?, load(&scratch.body, start + at)?) {
            return Some(false);
        }
    }
    Some(true)
}

/// Whether the query asks as the agent does: with RD, and without CD or DO. Any other may get
/// another reply from the cluster's DNS.
#[inline(always)]
pub(super) fn suits_query(frame: &mut Frame, scratch: &Scratch) -> Step<bool> {
    let wants_dnssec = scratch.opt_len != 0 && scratch.opt[OPT_DO] != 0;
    Ok(query_flags(frame, scratch)? & (RD | CD) == RD && !wants_dnssec)
}

#[inline(always)]
fn query_flags(frame: &mut Frame, scratch: &Scratch) -> Step<u64> {
    let header = frame.at(scratch.dns()).take().ok_or(Malformed)?;
    Ok(split_header(header).1)
}

/// Makes the entry that [`find`] copied the reply.
#[inline(always)]
pub(super) fn serve(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    // RFC 6840, 5.8: only a client that sets AD is told that the data is authentic.
    scratch.reply_header &= query_flags(frame, scratch)? | !AD;
    scratch.additional = shape(scratch).additional.into();
    scratch.body_len = shape(scratch).body_len.into();
    scratch.answer = if shape(scratch).usage == CacheUse::Reply as u8 {
        Outcome::Cached
    } else if (scratch.reply_header >> 8) as u8 & 0xf == NAME_ERROR {
        Outcome::NxDomain
    } else {
        Outcome::NoData
    } as u64;
    reload_barrier(scratch);
    count_down(maps, settings, scratch).ok_or(Torn)?;
    reload_barrier(scratch);
    rotate(scratch).ok_or(Torn)
}

/// Writes the whole seconds that the entry has left, rounded up, into each TTL of its list.
#[inline(always)]
fn count_down(maps: &impl Maps, settings: &Settings, scratch: &mut Scratch) -> Option<()> {
    let left = scratch.expires.wrapping_sub(maps.now()).wrapping_sub(1);
    // This also fails if the entry has expired since `is_fresh`.
    let left = u32::try_from(left).ok()?;
    let ttl = left.checked_div(settings.jiffies_per_second as u32)? + 1;
    let mut at = u32::from(shape(scratch).first_ttl);
    for index in 0..=MAX_CACHED_RECORDS {
        opaque(index);
        if at == 0 {
            return Some(());
        }
        let next: u32 = load(&scratch.body, at as usize)?;
        store(&mut scratch.body, at as usize, ttl.to_be())?;
        at = next;
    }
    None
}

/// Swaps the first address with another, a different one in each reply.
#[inline(always)]
fn rotate(scratch: &mut Scratch) -> Option<()> {
    #[inline(always)]
    fn swap<T: bytemuck::Pod>(run: AddressRun, scratch: &mut Scratch) -> Option<()> {
        let first = usize::from(run.offset) + 12;
        let other = first + next_turn(run.count.into(), scratch) * (12 + size_of::<T>());
        let pair: (T, T) = (load(&scratch.body, first)?, load(&scratch.body, other)?);
        store(&mut scratch.body, first, pair.1)?;
        store(&mut scratch.body, other, pair.0)
    }
    let run: AddressRun = bytemuck::must_cast(scratch.addresses);
    if run.count < 2 {
        Some(())
    } else if scratch.kind == TYPE_A.into() {
        swap::<u32>(run, scratch)
    } else {
        swap::<[u64; 2]>(run, scratch)
    }
}

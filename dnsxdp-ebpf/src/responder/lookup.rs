//! Finds the answer to a question.

use bytemuck::Pod;

use super::scratch::NAME_WORDS;
use super::sections::{self, NAME_ERROR, NO_ERROR};
use super::{Maps, Scratch, Step, TYPE_A, TYPE_AAAA, TYPE_PTR, deny, require, stem};
use crate::hash::Hasher;
use crate::layout::Outcome::{NoRecord, TooLarge, Torn};
use crate::layout::{
    AddressShape, Addresses, Extent, Head, PROBES, Prebuilt, PrebuiltShape, STEM_WORDS, Settings,
    answer_key, chunk_of, flag, slot_of,
};
use crate::raw::{Frame, forget, fresh, load, opaque, store};

#[inline(always)]
pub(super) fn look_up(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    let words = scratch
        .stem
        .first_chunk::<STEM_WORDS>()
        .filter(|_| scratch.stem_len < STEM_WORDS * 8);
    if let Some(head) = words.and_then(|words| in_front(scratch.hash, words, maps, settings)) {
        if scratch.kind == TYPE_A.into() {
            sections::one_ipv4(head.address(), settings, scratch);
            return Ok(());
        }
        if scratch.kind == TYPE_AAAA.into() && !head.has_ipv6() {
            sections::negative(NO_ERROR, settings, scratch);
            return Ok(());
        }
    } else if fresh(&settings.flags) & flag::DENY != 0
        && scratch.kind != TYPE_PTR.into()
        && is_impossible(frame, maps, settings, scratch)?
    {
        sections::negative(NAME_ERROR, settings, scratch);
        return Ok(());
    }
    forget(scratch);

    if scratch.kind == TYPE_A.into() || scratch.kind == TYPE_AAAA.into() {
        let record = maps.record(&scratch.hash).ok_or(NoRecord)?;
        spell(frame, scratch)?;
        if record.shape.large == 0 {
            return addresses(record, settings, scratch);
        }
        let record = maps.large_record(&scratch.hash).ok_or(NoRecord)?;
        return addresses(record, settings, scratch);
    }
    spell(frame, scratch)?;
    if scratch.kind == TYPE_PTR.into()
        && let Some(pointer) = maps.pointer(&scratch.hash)
    {
        return prebuilt(pointer, scratch);
    }
    scratch.key = answer_key(scratch.hash, scratch.kind as u16);
    prebuilt(maps.answer(&scratch.key).ok_or(NoRecord)?, scratch)
}

#[inline(always)]
fn is_impossible(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step<bool> {
    stem::walk(scratch, |_, _| {})?;
    forget(scratch);
    let stem = deny::Stem {
        start: scratch.name(),
        len: scratch.stem_len,
        label_starts: scratch.label_starts,
    };
    let spared = fresh(&settings.flags) & flag::SPARE_SUFFIXES != 0;
    Ok(deny::is_impossible::<NAME_WORDS>(frame, stem, spared, maps, settings) == Some(true))
}

/// `words` reach at least to the stem's end mark. What follows that is the same in any slot.
#[inline(always)]
pub(super) fn in_front<const WORDS: usize>(
    hash: u64,
    words: &[u64; WORDS],
    maps: &impl Maps,
    settings: &Settings,
) -> Option<Head> {
    let chunk = maps.chunk(chunk_of(hash, fresh(&settings.chunk_mask)))?;
    for probe in 0..PROBES {
        let slot = &chunk[slot_of(hash, probe)];
        let head = Head(fresh(&slot.head));
        if head == Head::EMPTY {
            break;
        }
        if head.is_for(hash) {
            let mut difference = 0;
            for (stored, asked) in slot.stem.iter().zip(words) {
                difference |= fresh(stored) ^ asked;
            }
            // The same head as before shows that the slot was not given to another name meanwhile.
            return (difference | (fresh(&slot.head) ^ head.0) == 0).then_some(head);
        }
        core::hint::cold_path();
    }
    None
}

/// Turns the folded stem into the text that records hold, from its second byte on.
#[inline(always)]
fn spell(frame: &mut Frame, scratch: &mut Scratch) -> Step {
    stem::walk(scratch, |scratch, at| {
        let mut label = frame.at(scratch.name() + at);
        // Folding has changed the underscores of `_port._protocol`.
        if let Some([_, b'_']) = label.take::<[u8; 2]>() {
            store(&mut scratch.stem, at + 1, b'_');
        }
        store(&mut scratch.stem, at, b'.');
    })?;
    forget(scratch);
    Ok(())
}

/// Compares a record's name with the question's, and starts its seal.
#[inline(always)]
fn match_name<T: Pod>(name: &T, extent: Extent, shape: u64, scratch: &mut Scratch) -> Option<()> {
    let len = scratch.stem_len - 1;
    if usize::from(extent.stem_len) != len || usize::from(extent.stem_labels) != scratch.labels {
        return None;
    }
    let mut seal = Hasher::new(shape);
    for at in (0..size_of::<T>()).step_by(8) {
        let stored: u64 = load(name, at)?;
        let asked: u64 = load(&scratch.stem, at + 1)?;
        let left = opaque(len.wrapping_sub(at));
        if left <= 8 {
            let mask = u64::MAX >> (64usize.wrapping_sub(left * 8) % 64);
            seal.add(asked & mask);
            scratch.seal = seal;
            return ((stored ^ asked) & mask == 0).then_some(());
        }
        if stored != asked {
            return None;
        }
        seal.add(asked);
    }
    None
}

#[inline(always)]
fn addresses<const NAME: usize, const IPV4: usize, const IPV6: usize>(
    record: &Addresses<NAME, IPV4, IPV6>,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    scratch.key = load(&record.shape, 0).ok_or(Torn)?;
    let shape: AddressShape = bytemuck::must_cast(scratch.key);
    match_name(&record.name, shape.extent, scratch.key, scratch).ok_or(NoRecord)?;
    forget(scratch);

    let shape: AddressShape = bytemuck::must_cast(scratch.key);
    let expected = if scratch.kind == TYPE_A.into() {
        sections::ipv4(&record.ipv4, shape.ipv4_count, settings, scratch).ok_or(TooLarge)?;
        record.ipv4_seal
    } else {
        sections::ipv6(&record.ipv6, shape.ipv6_count, settings, scratch).ok_or(TooLarge)?;
        record.ipv6_seal
    };
    forget(scratch);
    check_seal(scratch.seal.seal() == expected)?;
    if scratch.body_len == 0 {
        require(fresh(&settings.flags) & flag::ALL_TYPES != 0, NoRecord)?;
        sections::negative(NO_ERROR, settings, scratch);
    }
    Ok(())
}

#[inline(always)]
fn prebuilt<const NAME: usize, const BODY: usize>(
    record: &Prebuilt<NAME, BODY>,
    scratch: &mut Scratch,
) -> Step {
    scratch.key = load(&record.shape, 0).ok_or(Torn)?;
    let shape: PrebuiltShape = bytemuck::must_cast(scratch.key);
    match_name(&record.name, shape.extent, scratch.key, scratch).ok_or(NoRecord)?;
    forget(scratch);
    sections::prebuilt(&record.body, bytemuck::must_cast(scratch.key), scratch).ok_or(Torn)?;
    forget(scratch);
    check_seal(scratch.seal.finish() == record.seal)
}

#[inline(always)]
fn check_seal(intact: bool) -> Step {
    require(intact, Torn)
}

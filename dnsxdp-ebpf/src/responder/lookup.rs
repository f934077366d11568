//! Finds the answer to a question among the zone's records.

use bytemuck::Pod;

use super::dns::{TYPE_A, TYPE_AAAA, TYPE_PTR};
use super::environment::Maps;
use super::scratch::Scratch;
use super::sections::{self, NO_ERROR};
use super::step::{Step, require};
use super::{miss, stem};
use crate::hash::Hasher;
use crate::layout::Outcome::{NoRecord, TooLarge, Torn, Type};
use crate::layout::{
    AddressShape, Addresses, Chunk, Extent, Prebuilt, PrebuiltShape, Report, STEM_WORDS, Settings,
    answer_key, chunk_of, find_in_chunk, flag, type_bit, wants_audit,
};
use crate::raw::{Frame, load, opaque, read_once, reload_barrier, store};

#[inline(always)]
pub(super) fn look_up(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    scratch.has_record = 0;
    if scratch.miss() == NoRecord {
        match find_record(frame, maps, settings, scratch) {
            Ok(()) => {
                reload_barrier(scratch);
                if wants_audit(settings, scratch.audit_key()) {
                    scratch.report = Report::Answer as u64;
                }
                return require(!scratch.has(flag::paused(scratch.kind as u16)), Type);
            }
            Err(NoRecord) => {}
            Err(outcome) => return Err(outcome),
        }
    }
    reload_barrier(scratch);
    miss::resolve(frame, maps, settings, scratch)
}

#[inline(always)]
fn find_record(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    let is_address = scratch.kind == TYPE_A.into() || scratch.kind == TYPE_AAAA.into();
    if is_address {
        if answer_from_fast_table(maps, settings, scratch) {
            return Ok(());
        }
        reload_barrier(scratch);
        if let Some(record) = maps.record(&scratch.hash) {
            stem_to_text(frame, scratch)?;
            if record.shape.large == 0 {
                return addresses(record, settings, scratch);
            }
            let record = maps.large_record(&scratch.hash).ok_or(NoRecord)?;
            return addresses(record, settings, scratch);
        }
    } else {
        if scratch.kind == TYPE_PTR.into()
            && let Some(pointer) = maps.pointer(&scratch.hash)
        {
            stem_to_text(frame, scratch)?;
            return prebuilt(pointer, settings, scratch);
        }
        scratch.key = answer_key(scratch.hash, scratch.kind as u16);
        if let Some(answer) = maps.answer(&scratch.key) {
            stem_to_text(frame, scratch)?;
            return prebuilt(answer, settings, scratch);
        }
    }
    Err(NoRecord)
}

/// Answers an A or AAAA query if the fast table can, and returns whether it did.
#[inline(always)]
fn answer_from_fast_table(maps: &impl Maps, settings: &Settings, scratch: &mut Scratch) -> bool {
    if scratch.stem_len >= STEM_WORDS * 8 {
        return false;
    }
    let found = |chunk| find_in_chunk::<STEM_WORDS>(chunk, scratch.hash, |at| scratch.stem[at]);
    match chunk(scratch.hash, maps, settings).and_then(found) {
        Some(head) if scratch.kind == TYPE_A.into() => {
            sections::one_ipv4(head.address(), settings, scratch);
        }
        Some(head) if !head.has_ipv6() => sections::negative(NO_ERROR, settings, scratch),
        _ => return false,
    }
    true
}

/// The chunk of the fast table that would hold a name.
#[inline(always)]
pub(super) fn chunk<'a>(hash: u64, maps: &'a impl Maps, settings: &Settings) -> Option<&'a Chunk> {
    match read_once(&settings.chunk_mask) {
        // With one chunk the index is constant, so the CPU starts the lookup before the hash is done.
        0 => maps.chunk(&0),
        mask => maps.chunk(&chunk_of(hash, mask)),
    }
}

/// Turns the folded stem into the text that records hold, from its second byte on.
#[inline(always)]
fn stem_to_text(frame: &mut Frame, scratch: &mut Scratch) -> Step {
    scratch.has_record = 1;
    stem::walk(scratch, |scratch, at| {
        let mut label = frame.at(scratch.name() + at);
        // Folding has changed the underscores of `_port._protocol`.
        if let Some([_, b'_']) = label.take::<[u8; 2]>() {
            store(&mut scratch.stem, at + 1, b'_');
        }
        store(&mut scratch.stem, at, b'.');
    })?;
    reload_barrier(scratch);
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
    reload_barrier(scratch);

    let shape: AddressShape = bytemuck::must_cast(scratch.key);
    require(
        shape.set_aside & type_bit(scratch.kind as u16) == 0,
        NoRecord,
    )?;
    let expected = if scratch.kind == TYPE_A.into() {
        sections::ipv4(&record.ipv4, shape.ipv4_count, settings, scratch).ok_or(TooLarge)?;
        record.ipv4_seal
    } else {
        sections::ipv6(&record.ipv6, shape.ipv6_count, settings, scratch).ok_or(TooLarge)?;
        record.ipv6_seal
    };
    reload_barrier(scratch);
    check_seal(scratch.seal.seal() == expected)?;
    if scratch.body_len == 0 {
        require(scratch.has(flag::ALL_TYPES), NoRecord)?;
        sections::negative(NO_ERROR, settings, scratch);
    }
    Ok(())
}

#[inline(always)]
fn prebuilt<const NAME: usize, const BODY: usize>(
    record: &Prebuilt<NAME, BODY>,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    scratch.key = load(&record.shape, 0).ok_or(Torn)?;
    let shape: PrebuiltShape = bytemuck::must_cast(scratch.key);
    match_name(&record.name, shape.extent, scratch.key, scratch).ok_or(NoRecord)?;
    reload_barrier(scratch);
    sections::prebuilt(
        &record.body,
        bytemuck::must_cast(scratch.key),
        settings,
        scratch,
    )
    .ok_or(Torn)?;
    reload_barrier(scratch);
    check_seal(scratch.seal.finish() == record.seal)
}

#[inline(always)]
fn check_seal(intact: bool) -> Step {
    require(intact, Torn)
}

//! Finds the answer to a question among the zone's records.

use bytemuck::Pod;

use super::{sections, stem};
use crate::hash::Seal;
use crate::layout::Outcome::{NoRecord, TooLarge, Torn};
use crate::layout::{
    AddressShape, Addresses, Extent, Prebuilt, PrebuiltShape, Settings, answer_key, flag, type_bit,
};
use crate::raw::{Frame, load, opaque, reload_barrier, store};
use crate::responder::dns::{NO_ERROR, TYPE_A, TYPE_AAAA, TYPE_PTR};
use crate::responder::environment::Maps;
use crate::responder::query::Query;
use crate::responder::records::next_turn;
use crate::responder::scratch::Scratch;
use crate::responder::step::{Step, require};

#[inline(always)]
pub(super) fn find_record(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    query: &Query,
    scratch: &mut Scratch,
) -> Step {
    if matches!(query.kind, TYPE_A | TYPE_AAAA) {
        let record = maps.record(&query.hash).ok_or(NoRecord)?;
        stem_to_text(frame, query, scratch)?;
        if record.shape.large == 0 {
            return addresses(record, maps, settings, query, scratch);
        }
        let record = maps.large_record(&query.hash).ok_or(NoRecord)?;
        return addresses(record, maps, settings, query, scratch);
    }
    if query.kind == TYPE_PTR
        && let Some(pointer) = maps.pointer(&query.hash)
    {
        stem_to_text(frame, query, scratch)?;
        return prebuilt(pointer, settings, scratch);
    }
    scratch.key = answer_key(query.hash, query.kind);
    if let Some(answer) = maps.answer(&scratch.key) {
        stem_to_text(frame, query, scratch)?;
        return prebuilt(answer, settings, scratch);
    }
    let answer = maps.large_answer(&scratch.key).ok_or(NoRecord)?;
    stem_to_text(frame, query, scratch)?;
    prebuilt(answer, settings, scratch)
}

/// Turns the folded stem into the text that records hold, from its second byte on.
#[inline(always)]
fn stem_to_text(frame: &mut Frame, query: &Query, scratch: &mut Scratch) -> Step {
    scratch.has_record = 1;
    stem::walk(scratch, |scratch, at| {
        let mut label = frame.at(query.name() + at);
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
    let mut seal = Seal::new(shape);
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
    maps: &impl Maps,
    settings: &Settings,
    query: &Query,
    scratch: &mut Scratch,
) -> Step {
    scratch.key = load(&record.shape, 0).ok_or(Torn)?;
    let shape: AddressShape = bytemuck::must_cast(scratch.key);
    match_name(&record.name, shape.extent, scratch.key, scratch).ok_or(NoRecord)?;
    reload_barrier(scratch);

    let shape: AddressShape = bytemuck::must_cast(scratch.key);
    require(shape.set_aside & type_bit(query.kind) == 0, NoRecord)?;
    let turn = |count| (count, next_turn(count, query.hash, maps));
    let expected = if query.kind == TYPE_A {
        sections::ipv4(&record.ipv4, turn(shape.ipv4_count), settings, scratch).ok_or(TooLarge)?;
        record.ipv4_seal
    } else {
        sections::ipv6(&record.ipv6, turn(shape.ipv6_count), settings, scratch).ok_or(TooLarge)?;
        record.ipv6_seal
    };
    reload_barrier(scratch);
    check_seal(scratch.seal.half() == expected)?;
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
    check_seal(scratch.seal.whole() == record.seal)
}

#[inline(always)]
fn check_seal(intact: bool) -> Step {
    require(intact, Torn)
}

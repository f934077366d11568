//! Answers from the fast table, which holds the zone's addresses and the cache.

use super::dns::{NO_ERROR, TYPE_A, TYPE_AAAA};
use super::environment::{Hook, Maps};
use super::found::Found;
use super::query::Query;
use super::records::{RECORD_HEADER, SOA_LEN, next_turn, reply_header, soa_record};
use super::reply::{self, Reply};
use super::step::{Step, check, expect, require};
use super::{blocks, cache, question};
use crate::checksum::Sum;
use crate::hash::{BLOCK, Block, CASE_BITS};
use crate::layout::Outcome::{self, NoData, NoRecord, Records, Torn, Type};
use crate::layout::{EntryKey, Settings, Slot, WINDOW, flag};
use crate::raw::{Frame, read_once, reload_barrier};

/// Gives nothing if the query is left to the hash maps.
#[inline(always)]
pub(super) fn serve(
    hook: &mut impl Hook,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
) -> Option<Step<Outcome>> {
    let (slot, is_zone) = find_slot(maps, settings, query)?;
    let entry = Found::at_slot(slot, maps)?;
    query.is_zone = is_zone.into();
    reload_barrier(query);
    match_name(&mut hook.frame(), entry, query)?;
    reload_barrier(query);
    if query.is_zone != 0 {
        return Some(addresses(hook, entry, maps, settings, query));
    }
    cache::serve(hook, entry, maps, settings, query)
}

/// Also says whether the slot's entry is the zone's.
#[inline(always)]
fn find_slot(maps: &impl Maps, settings: &Settings, query: &Query) -> Option<(Slot, bool)> {
    let group = maps.group(&EntryKey(query.hash).group(read_once(&settings.group_mask)))?;
    let (key, kind) = (EntryKey::new(query.hash, EntryKey::ADDRESSES), query.kind);
    // Where the hash's bits match, what is left of a slot's tag is its type.
    let other = match kind {
        TYPE_A | TYPE_AAAA => EntryKey::ADDRESSES,
        EntryKey::ADDRESSES => return None,
        _ => kind,
    };
    for slot in &group[key.first_slot()..][..WINDOW] {
        let slot = read_once(slot);
        let found = slot.tag() ^ key.tag();
        if found == other.into() || found == kind.into() {
            return Some((slot, found == EntryKey::ADDRESSES.into()));
        }
    }
    None
}

/// Compares the query's name with the entry's, and adds its sum to the query's if they are the same.
#[inline(always)]
fn match_name(frame: &mut Frame, entry: Found, query: &mut Query) -> Option<()> {
    check(entry.head().name_len == query.name_len.into())?;
    let compare = |at, asked: Block, same: fn(u64, u64) -> bool| {
        let stored: &Block = entry.at(BLOCK + at)?;
        check(same(asked[0], stored[0]))?;
        check(same(asked[1], stored[1]))
    };
    let exactly = |at, asked| compare(at, asked, |asked, stored| asked == stored);
    let sum = if blocks::each_of_name(frame, query, exactly).is_some() {
        Sum::of(entry.head().name_sum.into())
    } else {
        reload_barrier(query);
        // Only a letter of a stored name has both 0x40 and 0x20 set, and only there may 0x20 differ.
        let same = |asked: u64, stored: u64| asked | (stored & stored >> 1 & CASE_BITS) == stored;
        let in_any_case = |at, asked| compare(at, asked, same);
        blocks::each::<{ blocks::MAX_NAME }>(frame, query.name(), query.name_len(), in_any_case)?;
        reload_barrier(query);
        question::sum_name(frame, query)?
    };
    question::add_name(sum, query);
    Some(())
}

#[inline(always)]
fn addresses(
    hook: &mut impl Hook,
    entry: Found,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
) -> Step<Outcome> {
    let flags = read_once(&settings.flags);
    let (body, size, paused) = if query.kind == TYPE_A {
        (entry.body(0), RECORD_HEADER + 4, flag::paused(TYPE_A))
    } else {
        require(flags & flag::ALL_TYPES != 0, Type)?;
        (entry.body(1), RECORD_HEADER + 16, flag::paused(TYPE_AAAA))
    };
    let is_paused = flags & paused != 0;
    question::verify(&mut hook.frame(), query)?;
    query.offer_to_audit(TYPE_A, settings);
    require(!is_paused, Type)?;
    if body.addresses == 0 {
        require(read_once(&settings.flags) & flag::ALL_TYPES != 0, NoRecord)?;
        return no_data(hook, settings, query);
    }

    let turn = usize::from(next_turn(body.addresses, query.hash, maps));
    let records = expect(
        entry.at(usize::from(body.start) * BLOCK + turn * size),
        Torn,
    )?;
    let reply = Reply {
        outcome: Records,
        header: reply_header(NO_ERROR, body.addresses, 0, settings),
        additional: 0,
        len: body.len.into(),
    };
    reply::send(hook, reply, settings, query, |frame| {
        reply::copy(frame, records, reply.len, query)?;
        Some(Sum::of(body.sum.into()))
    })
}

#[inline(always)]
fn no_data(hook: &mut impl Hook, settings: &Settings, query: &Query) -> Step<Outcome> {
    let reply = Reply {
        outcome: NoData,
        header: reply_header(NO_ERROR, 0, 1, settings),
        additional: 0,
        len: SOA_LEN,
    };
    reply::send(hook, reply, settings, query, |frame| {
        let stem_len = (query.name_len()).wrapping_sub(read_once(&settings.domain.len) as usize);
        let soa = soa_record(stem_len, settings);
        let place: &mut [u8; SOA_LEN] = query.after_question(frame)?;
        place.copy_from_slice(&bytemuck::bytes_of(&soa)[..SOA_LEN]);
        Some(Sum::of_all(soa))
    })
}

//! Serves what the agent has kept of the replies of the cluster's DNS.

use super::dns::{AD, CD, FLAGS, NAME_ERROR, RD, TYPE_A};
use super::environment::{Hook, Maps};
use super::found::Found;
use super::query::{Held, Query};
use super::records::{RECORD_HEADER, next_turn, service_exists};
use super::reply::{self, Reply};
use super::step::{Step, require};
use super::{opt, question};
use crate::checksum::Sum;
use crate::hash::BLOCK;
use crate::layout::Outcome::{self, Cached, NoData, NxDomain, Torn, Unsupported};
use crate::layout::{
    AddressRun, CacheTerms, CacheUse, MAX_CACHED_RECORDS, MAX_REPLY, Settings, after_name, flag,
};
use crate::raw::{self, Frame, load, opaque, read_once};

/// Gives nothing if the entry may not be served, and notes in `query` why.
#[inline(always)]
pub(super) fn serve(
    hook: &mut impl Hook,
    entry: Found,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
) -> Option<Step<Outcome>> {
    query.held = Held::Outdated as u8;
    let now = maps.now();
    let terms: &CacheTerms = entry.at(after_name(query.name_len()))?;
    if read_once(&terms.used) != now {
        maps.touch(&terms.used, now);
    }
    let (is_fresh, usage) = (now < terms.expires, terms.shape.usage);
    let may_deny = || {
        read_once(&settings.flags) & flag::DENY != 0
            && !service_exists(terms.service, maps, settings)
    };
    if is_fresh && (usage == CacheUse::Reply as u8 || usage == CacheUse::Denial as u8 && may_deny())
    {
        let verified = question::verify(&mut hook.frame(), query);
        return Some(verified.and_then(|()| send(hook, entry, terms, now, maps, settings, query)));
    }
    if is_fresh && usage == CacheUse::Pass as u8 {
        query.held = Held::Pass as u8;
    }
    None
}

/// The query's flags, if it asks as the agent does: with RD, and without CD or DO. Any other query
/// may get another reply from the cluster's DNS.
#[inline(always)]
pub(super) fn suitable_flags(frame: &mut Frame, query: &Query) -> Option<u64> {
    let flags = raw::read::<u16>(query.headers_in(frame)?, FLAGS).into();
    (flags & (RD | CD) == RD && !opt::wants_dnssec(frame, query)).then_some(flags)
}

#[inline(always)]
fn send(
    hook: &mut impl Hook,
    entry: Found,
    terms: &CacheTerms,
    now: u64,
    maps: &impl Maps,
    settings: &Settings,
    query: &Query,
) -> Step<Outcome> {
    let flags = suitable_flags(&mut hook.frame(), query).ok_or(Unsupported)?;
    let body = entry.body(0);
    let records = entry.at(usize::from(body.start) * BLOCK).ok_or(Torn)?;
    require(usize::from(body.len) >= BLOCK, Torn)?;
    let reply = Reply {
        outcome: match (terms.shape.usage, (terms.header >> 8) as u8 & 0xf) {
            (usage, _) if usage == CacheUse::Reply as u8 => Cached,
            (_, NAME_ERROR) => NxDomain,
            _ => NoData,
        },
        // RFC 6840, 5.8: only a client that sets AD is told that the data is authentic.
        header: terms.header & (flags | !AD),
        additional: terms.shape.additional,
        len: body.len.into(),
    };
    reply::send(
        hook,
        reply,
        settings,
        query,
        #[inline(always)]
        |frame| {
            reply::copy(frame, records, reply.len, query)?;
            let mut sum = Sum::of(body.sum.into());
            if terms.shape.first_ttl != 0 {
                // The whole seconds that the entry has left, rounded up.
                let left = (terms.expires - now - 1) as u32;
                let ttl = left.checked_div(settings.jiffies_per_second as u32)? + 1;
                sum += count_down(frame, records, terms.shape.first_ttl, ttl, query)?;
            }
            let run = terms.shape.addresses;
            match next_turn(run.count as u8, query.hash, maps) {
                0 => {}
                turn if query.kind == TYPE_A => rotate::<4>(frame, run, turn, query)?,
                turn => rotate::<16>(frame, run, turn, query)?,
            }
            Some(sum)
        },
    )
}

/// Writes `ttl` into each field of the list that starts at `first`, and returns their sum.
#[inline(always)]
fn count_down(
    frame: &mut Frame,
    records: &[u8; MAX_REPLY],
    first: u16,
    ttl: u32,
    query: &Query,
) -> Option<Sum> {
    let (mut at, mut sum) = (usize::from(first), Sum::default());
    for index in 0..MAX_CACHED_RECORDS {
        opaque(index);
        *frame.at(query.question_end() + at).take()? = ttl.to_be_bytes();
        sum += Sum::of(ttl.to_be().into()).shifted(at);
        at = load::<u16, _>(records, at)?.into();
        if at == 0 {
            return Some(sum.untracked().reduced());
        }
    }
    None
}

/// Swaps the first address with another. They lie an even distance apart, so the sum stays.
#[inline(always)]
fn rotate<const N: usize>(
    frame: &mut Frame,
    run: AddressRun,
    turn: u8,
    query: &Query,
) -> Option<()> {
    let first = query.question_end() + usize::from(run.offset) + RECORD_HEADER;
    let other = first + usize::from(turn) * (RECORD_HEADER + N);
    let address: [u8; N] = *frame.at(first).take()?;
    let address = core::mem::replace(frame.at(other).take()?, address);
    *frame.at(first).take()? = address;
    Some(())
}

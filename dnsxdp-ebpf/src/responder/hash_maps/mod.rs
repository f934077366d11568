//! Decides on a query that the fast table doesn't answer: a record from the hash maps, a denial by
//! deduction, or a pass.

mod deny;
mod lookup;
mod sections;
mod stem;

use super::scratch::{CpuMemory, Scratch};

use super::dns::{NAME_ERROR, TYPE_A, TYPE_AAAA, TYPE_PTR, TYPE_SRV};
use super::environment::{Hook, Maps};
use super::query::{Held, Query};
use super::reply::{self, Reply};
use super::step::{Step, require};
use super::{blocks, cache, question};
use crate::layout::Outcome::{self, Malformed, NoRecord, OtherZone, Torn, Type};
use crate::layout::{MAX_REPLY, Report, Role, Settings, flag};
use crate::raw::{Frame, read_once, reload_barrier};

/// Leaves the outcome in the memory's query. Not inlined, so that its many values cause no spills on the way to
/// the fast table.
#[inline(never)]
pub(super) fn serve(
    mut hook: impl Hook,
    maps: &impl Maps,
    settings: &Settings,
    memory: &mut CpuMemory,
) {
    let CpuMemory { query, scratch, .. } = memory;
    let (Ok(outcome) | Err(outcome)) = steps(&mut hook, maps, settings, query, scratch);
    query.outcome = outcome as u8;
}

#[inline(always)]
fn steps(
    hook: &mut impl Hook,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
    scratch: &mut Scratch,
) -> Step<Outcome> {
    let mut frame = hook.frame();
    classify(&mut frame, settings, query, scratch)?;
    reload_barrier(scratch);
    // An entry of the cache that has the name has added its sum.
    if query.holds(Held::Nothing) {
        question::add_name(
            question::sum_name(&mut frame, query).ok_or(Malformed)?,
            query,
        );
    }
    reload_barrier(query);
    question::verify(&mut frame, query)?;
    decide(&mut hook.frame(), maps, settings, query, scratch)?;
    reload_barrier(scratch);

    let reply = Reply {
        outcome: Outcome::numbered(scratch.answer).ok_or(Torn)?,
        header: scratch.reply_header,
        additional: scratch.additional as u8,
        len: scratch.body_len,
    };
    reply::send(hook, reply, settings, query, |frame| {
        reply::copy(frame, &scratch.body, reply.len, query)?;
        let len = read_once(&scratch.body_len);
        let sum = blocks::sum::<MAX_REPLY>(frame, query.question_end(), len)?;
        Some(sum.shifted(read_once(&scratch.body_len)).reduced())
    })
}

/// Checks the type and the domain. Notes why the query passes if nothing is found.
#[inline(always)]
fn classify(frame: &mut Frame, settings: &Settings, query: &Query, scratch: &mut Scratch) -> Step {
    scratch.flags = read_once(&settings.flags);
    scratch.miss = NoRecord as u64;
    let kind = query.kind;
    let has_records =
        matches!(kind, TYPE_AAAA | TYPE_SRV | TYPE_PTR) && scratch.has(flag::ALL_TYPES);
    if kind != TYPE_A && !has_records {
        require(scratch.has(flag::CONFIRM | flag::OTHER_NAMES), Type)?;
        scratch.miss = Type as u64;
    }
    reload_barrier(scratch);
    let suffix = if query.kind == TYPE_PTR {
        &settings.arpa
    } else {
        &settings.domain
    };
    match stem::read(frame, suffix, query, scratch) {
        Ok(()) => require(scratch.stem_len != 0, scratch.miss()),
        Err(OtherZone) if scratch.has(flag::OTHER_NAMES) && query.name_len() > 1 => {
            scratch.miss = OtherZone as u64;
            Ok(())
        }
        Err(OtherZone) if scratch.miss() == Type => Err(Type),
        Err(outcome) => Err(outcome),
    }
}

/// Builds the reply in `scratch`, or fails with [`Scratch::miss`].
#[inline(always)]
fn decide(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
    scratch: &mut Scratch,
) -> Step {
    (scratch.has_record, scratch.deniable) = (0, 0);
    if scratch.miss() == NoRecord {
        match lookup::find_record(frame, maps, settings, query, scratch) {
            Ok(()) => {
                reload_barrier(scratch);
                query.offer_to_audit(query.kind, settings);
                return require(!scratch.has(flag::paused(query.kind)), Type);
            }
            Err(NoRecord) => {}
            Err(outcome) => return Err(outcome),
        }
    }
    reload_barrier(scratch);
    let in_domain = scratch.miss() != OtherZone && query.kind != TYPE_PTR;
    if in_domain && scratch.has_record == 0 && scratch.has(flag::DENY) {
        scratch.deniable = deny::cannot_exist(frame, maps, settings, query, scratch)?.into();
    }
    reload_barrier(scratch);

    let (deniable, confirms) = (scratch.deniable != 0, scratch.has(flag::CONFIRM));
    if deniable && !confirms && query.holds(Held::Nothing) && scratch.miss() == NoRecord {
        sections::negative(NAME_ERROR, settings, scratch);
        query.offer_to_audit(query.kind, settings);
        return Ok(());
    }
    // Clients off the node must not decide what the cache holds.
    if ((deniable && confirms) || scratch.has(flag::OTHER_NAMES))
        && query.interface.has_role(Role::Pod as u64)
        && !query.holds(Held::Pass)
        && cache::suitable_flags(frame, query).is_some()
    {
        query.report = Report::Miss as u8;
    }
    reload_barrier(scratch);
    Err(scratch.miss())
}

//! Decides on a question that no record answers: a cached reply, a denial, or a pass.

use super::dns::TYPE_PTR;
use super::environment::Maps;
use super::scratch::{NAME_WORDS, Scratch};
use super::sections::{self, NAME_ERROR};
use super::step::{Step, require};
use super::{cache, deny, stem};
use crate::layout::{CacheUse, Outcome, Report, Role, Settings, flag, wants_audit};
use crate::raw::{Frame, read_once, reload_barrier};

/// Fails with [`Scratch::miss`] if the query passes.
#[inline(always)]
pub(super) fn resolve(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    (scratch.cached, scratch.deniable) = (0, 0);
    if scratch.has(flag::CACHE_IN_USE) {
        cache::find(frame, maps, scratch)?;
    }
    reload_barrier(scratch);
    if !cache::is_fresh(CacheUse::Reply, maps, scratch) {
        let in_domain = !scratch.is_outside() && scratch.kind != TYPE_PTR.into();
        if in_domain && scratch.has_record == 0 && scratch.has(flag::DENY) {
            scratch.deniable = cannot_exist(frame, maps, settings, scratch)?.into();
        }
        reload_barrier(scratch);
        if scratch.deniable == 0 || !cache::is_fresh(CacheUse::Denial, maps, scratch) {
            return without_entry(frame, maps, settings, scratch);
        }
    }
    reload_barrier(scratch);
    require(cache::suits_query(frame, scratch)?, Outcome::Unsupported)?;
    cache::serve(frame, maps, settings, scratch)
}

/// Denies the name by deduction, or passes it, and has the agent told if it could do better.
#[inline(always)]
fn without_entry(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step {
    reload_barrier(scratch);
    let (deniable, confirms) = (scratch.deniable != 0, scratch.has(flag::CONFIRM));
    if deniable && !confirms && scratch.cached == 0 && scratch.miss() == Outcome::NoRecord {
        sections::negative(NAME_ERROR, settings, scratch);
        if wants_audit(settings, scratch.audit_key()) {
            scratch.report = Report::Answer as u64;
        }
        return Ok(());
    }
    // Clients off the node must not decide what the cache holds.
    if ((deniable && confirms) || scratch.has(flag::OTHER_NAMES))
        && scratch.interface.has_role(Role::Pod as u64)
        && !cache::is_fresh(CacheUse::Pass, maps, scratch)
        && cache::suits_query(frame, scratch)?
    {
        scratch.report = Report::Miss as u64;
    }
    reload_barrier(scratch);
    Err(scratch.miss())
}

#[inline(always)]
fn cannot_exist(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step<bool> {
    stem::walk(scratch, |_, _| {})?;
    reload_barrier(scratch);
    let stem = stem::Stem {
        start: scratch.name(),
        len: scratch.stem_len,
        label_starts: scratch.label_starts,
    };
    let has_suffixes = read_once(&settings.flags) & flag::SPARE_SUFFIXES != 0;
    Ok(deny::cannot_exist::<NAME_WORDS>(frame, stem, has_suffixes, maps, settings) == Some(true))
}

//! Decides NXDOMAIN, by the set of all Services and never by a missing record.

use super::stem::{self, last_labels};
use crate::layout::{Settings, flag};
use crate::raw::{Frame, load, opaque, read_once, reload_barrier};
use crate::responder::blocks;
use crate::responder::environment::Maps;
use crate::responder::query::Query;
use crate::responder::records::service_exists;
use crate::responder::scratch::Scratch;
use crate::responder::step::Step;

const SVC: u32 = u32::from_le_bytes(*b"\x03svc");
const POD: u32 = u32::from_le_bytes(*b"\x03pod");
const DNS: u32 = u32::from_le_bytes(*b"\x03dns");
/// The start of the label `dns-version`. Any other label that matches it merely passes.
const DNS_VERSION: u32 = u32::from_le_bytes(*b"\x0bdns");

/// CoreDNS takes every name that starts with `ns.dns.<domain>` for its own.
const NS_DNS: u64 = u64::from_le_bytes(*b"\0\x02ns\x03dns");

/// Whether no Service can own the name, so that NXDOMAIN is right.
#[inline(always)]
pub(super) fn cannot_exist(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    query: &Query,
    scratch: &mut Scratch,
) -> Step<bool> {
    stem::walk(scratch, |_, _| {})?;
    reload_barrier(scratch);
    Ok(has_no_owner(frame, maps, settings, query, scratch) == Some(true))
}

/// `None` means doubt.
#[inline(always)]
fn has_no_owner(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    query: &Query,
    scratch: &Scratch,
) -> Option<bool> {
    if scratch.stem[0] << 8 == NS_DNS {
        return Some(false);
    }
    let has_suffixes = || read_once(&settings.flags) & flag::SPARE_SUFFIXES != 0;
    // Each of these labels is at least as long as what is compared, so it lies within the stem.
    match load(&scratch.stem, last_labels(1, scratch)?)? {
        SVC if last_labels(3, scratch).is_none() => return None,
        SVC => {}
        POD | DNS | DNS_VERSION => return Some(false),
        _ if !has_suffixes() => return Some(true),
        _ => {}
    }
    for labels in (1..=3).rev() {
        if let Some(skip) = last_labels(opaque(labels), scratch) {
            let (start, len) = (query.name() + skip, query.name_len().wrapping_sub(skip));
            let mut key = 0;
            blocks::each::<{ blocks::MAX_NAME }>(frame, start, len, |_, block| {
                key = settings.seed.add(key, block);
                Some(())
            })?;
            if service_exists(key, maps, settings) {
                return Some(false);
            }
        }
        if !has_suffixes() {
            break;
        }
    }
    Some(true)
}

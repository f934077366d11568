//! Tells names that can't exist, by the set of all Services and never by a missing record.

use super::stem::{hash_stem, walk};
use super::{Maps, Scratch, Step};
use crate::layout::Outcome::Malformed;
use crate::layout::{Settings, flag};
use crate::raw::{Frame, forget, fresh};

const SVC: u32 = u32::from_le_bytes(*b"\x03svc");
const POD: u32 = u32::from_le_bytes(*b"\x03pod");
const DNS: u32 = u32::from_le_bytes(*b"\x03dns");
/// Enough of `dns-version`: another label that starts so only passes.
const DNS_VERSION: u32 = u32::from_le_bytes(*b"\x0bdns");

#[inline(always)]
pub(super) fn is_impossible(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step<bool> {
    walk(scratch, |_, _| {})?;
    forget(scratch);

    let last = scratch.name() + (scratch.label_starts & 0xff) as usize;
    let last = u32::from_le_bytes(*frame.at(last).take().ok_or(Malformed)?);
    let last = crate::hash::fold(last.into()) as u32;
    if matches!(last, POD | DNS | DNS_VERSION) || (last == SVC && scratch.labels < 3) {
        return Ok(false);
    }
    let spared = fresh(&settings.flags) & flag::SPARE_SUFFIXES != 0;
    if last != SVC && !spared {
        return Ok(true);
    }
    if !spared {
        return Ok(!is_known(frame, maps, settings, scratch, 3)?);
    }
    for labels in 1..=3 {
        forget(scratch);
        if labels <= scratch.labels && is_known(frame, maps, settings, scratch, labels)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the stem's last few labels are in the set.
#[inline(always)]
fn is_known(
    frame: &mut Frame,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
    labels: usize,
) -> Step<bool> {
    let skip = (scratch.label_starts >> ((labels - 1) * 8) & 0xff) as usize;
    let (start, len) = (scratch.name() + skip, scratch.stem_len - skip);
    scratch.key = hash_stem(frame, start, len, settings.seed, |_, _, _| {}).ok_or(Malformed)?;
    forget(scratch);
    Ok(maps.has_service(&scratch.key))
}

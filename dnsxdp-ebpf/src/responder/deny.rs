//! Tells names that can't exist, by the set of all Services and never by a missing record.

use super::Maps;
use super::stem::hash_stem;
use crate::hash::fold;
use crate::layout::{Settings, service_bit};
use crate::raw::{Frame, fresh};

const SVC: u32 = u32::from_le_bytes(*b"\x03svc");
const POD: u32 = u32::from_le_bytes(*b"\x03pod");
const DNS: u32 = u32::from_le_bytes(*b"\x03dns");
/// Enough of `dns-version`: another label that starts so only passes.
const DNS_VERSION: u32 = u32::from_le_bytes(*b"\x0bdns");

/// CoreDNS takes every name that starts with `ns.dns.<domain>` for its own.
const NS_DNS: u64 = u64::from_le_bytes(*b"\0\x02ns\x03dns");

/// No label starts at 255.
pub(super) const NO_LABELS: u64 = u64::MAX;

/// A stem in the frame whose labels have been followed to its end.
#[derive(Clone, Copy)]
pub(super) struct Stem {
    pub start: usize,
    pub len: usize,
    /// A byte for each, the last label's lowest, shifted into [`NO_LABELS`].
    pub label_starts: u64,
}

impl Stem {
    /// Where its last `labels` labels start, if it has as many.
    #[inline(always)]
    fn last(self, labels: usize) -> Option<usize> {
        Some((self.label_starts >> ((labels - 1) * 8) & 0xff) as usize).filter(|at| *at != 0xff)
    }
}

/// The stem is shorter than `WORDS` words. With `spared`, the set has more than Services.
#[inline(always)]
pub(super) fn is_impossible<const WORDS: usize>(
    frame: &mut Frame,
    stem: Stem,
    spared: bool,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<bool> {
    if fold(frame.at(stem.start).word()?) << 8 == NS_DNS {
        return Some(false);
    }
    let last = u32::from_le_bytes(*frame.at(stem.start + stem.last(1)?).take()?);
    let last = fold(last.into()) as u32;
    if last == SVC {
        stem.last(3)?;
    } else if matches!(last, POD | DNS | DNS_VERSION) {
        return Some(false);
    } else if !spared {
        return Some(true);
    }
    for labels in [3, 2, 1] {
        if let Some(skip) = stem.last(labels) {
            let (start, len) = (stem.start + skip, stem.len - skip);
            let key = hash_stem::<WORDS>(frame, start, len, settings.seed, |_, _, _| {})?;
            let (word, bit) = service_bit(key);
            if fresh(&settings.service_bits[word]) & bit != 0 && maps.has_service(&key) {
                return Some(false);
            }
        }
        if !spared {
            break;
        }
    }
    Some(true)
}

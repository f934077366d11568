//! Decides NXDOMAIN, by the set of all Services and never by a missing record.

use super::environment::Maps;
use super::stem::{Stem, hash_stem};
use crate::hash::fold;
use crate::layout::{Settings, service_bit};
use crate::raw::{Frame, read_once};

const SVC: u32 = u32::from_le_bytes(*b"\x03svc");
const POD: u32 = u32::from_le_bytes(*b"\x03pod");
const DNS: u32 = u32::from_le_bytes(*b"\x03dns");
/// The start of the label `dns-version`. Any other label that matches it merely passes.
const DNS_VERSION: u32 = u32::from_le_bytes(*b"\x0bdns");

/// CoreDNS takes every name that starts with `ns.dns.<domain>` for its own.
const NS_DNS: u64 = u64::from_le_bytes(*b"\0\x02ns\x03dns");

/// Whether no Service can own the name, so that NXDOMAIN is right. `None` means doubt.
///
/// The stem is shorter than `WORDS` words. `has_suffixes` is [`SPARE_SUFFIXES`](crate::layout::flag).
#[inline(always)]
pub(super) fn cannot_exist<const WORDS: usize>(
    frame: &mut Frame,
    stem: Stem,
    has_suffixes: bool,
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
    } else if !has_suffixes {
        return Some(true);
    }
    for labels in [3, 2, 1] {
        if let Some(skip) = stem.last(labels) {
            let (start, len) = (stem.start + skip, stem.len - skip);
            let key = hash_stem::<WORDS>(frame, start, len, settings.seed, |_, _, _| {})?;
            let (word, bit) = service_bit(key);
            if read_once(&settings.service_bits[word]) & bit != 0 && maps.has_service(&key) {
                return Some(false);
            }
        }
        if !has_suffixes {
            break;
        }
    }
    Some(true)
}

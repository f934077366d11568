//! Reads the question, and looks its stem up in the fast table.

use super::headers::{Headers, NAME};
use crate::checksum::Sum;
use crate::hash::{END, hash};
use crate::layout::{Head, STEM_WORDS, Settings, find_in_chunk, wants_audit};
use crate::raw::{Frame, Pair, compute_now, opaque, read, read_once};
use crate::responder::environment::{Hook, Maps};
use crate::responder::question::{OPT_HEADER, bare_opt};
use crate::responder::stem::{NO_LABELS, Stem};
use crate::responder::step::{check, likely};
use crate::responder::{deny, lookup};

/// The bytes that end a question: two words that end with the domain, then the type and class.
const ENDING: usize = 20;
pub const MAX_QUERY_FRAME: usize = NAME + STEM_WORDS * 8 + ENDING + OPT_HEADER;
const MAX_LABELS: usize = 12;

/// Checks the domain and any OPT record. Gives the type and class, and the sum of the DNS message
/// from its count of additional records on.
#[inline(always)]
pub fn read_ending<const OPT: usize>(
    frame: &mut Frame,
    len: usize,
    mut stem: Sum,
    settings: &Settings,
) -> Option<(u32, Sum)> {
    let domain = &settings.domain;
    let mut ending = frame.at(len - OPT - ENDING);
    let Pair(ending, opt) = ending.peek::<Pair<[u8; ENDING], [u8; OPT]>>()?;
    check(read::<u64>(ending, 0) & domain.first_mask == domain.words[0])?;
    check(read::<u64>(ending, 8) == domain.words[1])?;
    let kind: u32 = read(ending, 16);
    let mut sum = domain.sum + Sum::of(kind.into());
    if let Some(opt) = opt.first_chunk() {
        sum += Sum::of(bare_opt(opt)?);
        stem += Sum::of_number(1);
    }
    Some((kind, (stem + sum.shifted(len - OPT)).compute_now()))
}

#[inline(always)]
pub fn stem_len(question_end: usize, settings: &Settings) -> Option<usize> {
    let len = question_end.wrapping_sub(NAME + 4 + read_once(&settings.domain.len) as usize);
    let len = opaque(len);
    check(len.wrapping_sub(1) < STEM_WORDS * 8 - 1)?;
    Some(len)
}

/// The stem's entry in the fast table, or an empty one, and the sum of the stem and its end mark.
#[inline(always)]
pub fn find<const OPT: usize>(
    hook: &mut impl Hook,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<(Head, Sum)> {
    let len = stem_len(hook.frame().size() - OPT, settings)?;
    // Each count of words gets its own unrolled copy.
    match len {
        24..32 => find_with::<4>(hook, len, maps, settings),
        32..40 => find_with::<5>(hook, len, maps, settings),
        16..24 => find_with::<3>(hook, len, maps, settings),
        40..48 => find_with::<6>(hook, len, maps, settings),
        48.. => find_with::<7>(hook, len, maps, settings),
        8..16 => find_with::<2>(hook, len, maps, settings),
        ..8 => find_with::<1>(hook, len, maps, settings),
    }
}

/// Hashing, comparing and summing each read the stem from the packet, which is cheaper than keeping
/// it in BPF's few registers.
#[inline(always)]
fn find_with<const WORDS: usize>(
    hook: &mut impl Hook,
    len: usize,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<(Head, Sum)> {
    let whole = WORDS - 1;
    let stem = words::<WORDS>(hook.frame())?;
    // The last word runs on into the domain.
    let end = 1 << (len % 8 * 8);
    let last = read::<u64>(stem, whole * 8) & (end - 1) | (end * END);
    // The words are not case-folded: a name with capitals is not found, and the full path answers it.
    let word = |stem, at| if at < whole { read(stem, at * 8) } else { last };
    let hash = compute_now(hash(settings.seed, (0..WORDS).map(|at| word(stem, at))));
    // Only the full path reports.
    check(!wants_audit(settings, hash))?;
    let chunk = likely(lookup::chunk(hash, maps, settings))?;

    let stem = words::<WORDS>(hook.frame())?;
    let word = |at| if at < whole { read(stem, at * 8) } else { last };
    let head = find_in_chunk::<WORDS>(chunk, hash, word);
    let halves = (0..whole * 2).map(|at| Sum::of(read::<u32>(stem, at * 4).into()));
    let sum = halves.fold(Sum::of(last), |sum, half| sum + half);
    Some((head.unwrap_or(Head::EMPTY), sum))
}

#[inline(always)]
fn words<const WORDS: usize>(mut frame: Frame<'_>) -> Option<&[u8]> {
    let Pair(_, words) = frame.take::<Pair<Headers, [[u8; 8]; WORDS]>>()?;
    Some(words.as_flattened())
}

#[inline(always)]
pub fn cannot_exist(
    frame: &mut Frame,
    stem_len: usize,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<bool> {
    let (mut at, mut starts) = (0, NO_LABELS);
    let mut label = frame.at(NAME);
    for _ in 0..MAX_LABELS {
        // A length of 64 or more leads past the stem's end.
        let [len, _] = *label.peek()?;
        check(len != 0)?;
        starts = compute_now(starts << 8 | at as u64);
        at = opaque(at + usize::from(len) + 1);
        if at >= stem_len {
            break;
        }
        label.skip_label(len);
    }
    check(at == stem_len)?;
    let stem = Stem {
        start: NAME,
        len: stem_len,
        label_starts: starts,
    };
    deny::cannot_exist::<STEM_WORDS>(frame, stem, false, maps, settings)
}

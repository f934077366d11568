//! Reads the name, in one pass for its case, its hash and its checksum.

use super::deny::NO_LABELS;
use super::question::leftover;
use super::scratch::NAME_WORDS;
use super::{Scratch, Step, TYPE_A, TYPE_AAAA, TYPE_PTR, TYPE_SRV, require};
use crate::checksum::Sum;
use crate::hash::{Hasher, fold, last_word};
use crate::layout::Outcome::{Malformed, NoRecord, OtherZone, Type};
use crate::layout::{STEM_WORDS, Settings, Suffix, flag};
use crate::raw::{Frame, forget, fresh, load, opaque};

#[inline(always)]
pub(super) fn read(frame: &mut Frame, settings: &Settings, scratch: &mut Scratch) -> Step {
    let mut suffix = &settings.domain;
    if scratch.kind != TYPE_A.into() {
        require(fresh(&settings.flags) & flag::ALL_TYPES != 0, Type)?;
        match scratch.kind as u16 {
            TYPE_AAAA | TYPE_SRV => {}
            TYPE_PTR => suffix = &settings.arpa,
            _ => return Err(Type),
        }
    }
    strip(frame, suffix, scratch)?;
    forget(scratch);

    scratch.stem[..STEM_WORDS].fill(0);
    let mut sum = scratch.question_sum.moved(scratch.name_len);
    let (start, len, stem) = (scratch.name(), scratch.stem_len, &mut scratch.stem);
    let hash = hash_stem::<NAME_WORDS>(frame, start, len, settings.seed, |index, raw, folded| {
        stem[index] = folded;
        sum += Sum::of(raw);
    });
    scratch.hash = hash.ok_or(Malformed)?;
    scratch.question_sum = sum;
    Ok(())
}

/// Checks how the name ends. The stem is what comes before.
#[inline(always)]
fn strip(frame: &mut Frame, suffix: &Suffix, scratch: &mut Scratch) -> Step {
    let len = fresh(&suffix.len) as usize;
    scratch.stem_len = scratch.name_len.checked_sub(len).ok_or(OtherZone)?;
    let padded = (len + 7) & !7;
    let mut words = frame.at(scratch.name() + scratch.name_len - padded);
    let first = words.word().ok_or(Malformed)? & suffix.first_mask;
    require(fold(first) == suffix.words[0], OtherZone)?;
    let mut sum = scratch.question_sum + Sum::of(first);
    for (index, expected) in suffix.words.iter().enumerate().skip(1) {
        if opaque(index * 8) >= padded {
            break;
        }
        let word = words.word().ok_or(Malformed)?;
        require(fold(word) == *expected, OtherZone)?;
        sum += Sum::of(word);
    }
    scratch.question_sum = sum;
    require(scratch.stem_len != 0, NoRecord)
}

/// Hashes `len` bytes, fewer than `WORDS` words, as a stem. `visit` is shown each word's index and
/// its raw and folded value.
#[inline(always)]
pub(super) fn hash_stem<const WORDS: usize>(
    frame: &mut Frame,
    start: usize,
    len: usize,
    seed: u64,
    mut visit: impl FnMut(usize, u64, u64),
) -> Option<u64> {
    let mut hasher = Hasher::new(seed);
    let whole = len / 8 % NAME_WORDS;
    let rest = leftover(frame.at(start + len - 8).word()?, len);
    let last = last_word(rest, len);
    visit(whole, rest, last);

    let mut words = frame.at(start);
    for index in 0..WORDS - 1 {
        if opaque(index) >= whole {
            break;
        }
        let word = words.word()?;
        visit(index, word, fold(word));
        hasher.add(fold(word));
    }
    hasher.add(last);
    Some(hasher.finish())
}

/// Follows the stem's labels and counts them. `visit` is shown where each starts.
#[inline(always)]
pub(super) fn walk(scratch: &mut Scratch, mut visit: impl FnMut(&mut Scratch, usize)) -> Step {
    let (mut at, mut starts) = (0, NO_LABELS);
    for labels in 0..128 {
        if at >= scratch.stem_len {
            scratch.labels = labels;
            scratch.label_starts = starts;
            // Else a label reaches into what looked like the suffix.
            return require(at == scratch.stem_len, OtherZone);
        }
        // The verifier then sees the same range each time round.
        at = opaque(at) & 0xff;
        let len: u8 = load(&scratch.stem, at).ok_or(Malformed)?;
        require(matches!(len, 1..64), Malformed)?;
        visit(scratch, at);
        starts = starts << 8 | at as u64;
        at += usize::from(len) + 1;
    }
    Err(Malformed)
}

//! Reads the name, in one pass for its case, its hash and its checksum.

use super::dns::{TYPE_A, TYPE_AAAA, TYPE_PTR, TYPE_SRV};
use super::question::tail_bytes;
use super::scratch::{NAME_WORDS, Scratch};
use super::step::{Step, require};
use crate::checksum::Sum;
use crate::hash::{Hasher, fold, last_word};
use crate::layout::Outcome::{Malformed, NoRecord, OtherZone, Type};
use crate::layout::{STEM_WORDS, Settings, Suffix, flag};
use crate::raw::{Frame, load, opaque, read_once, reload_barrier};

/// An empty list of label offsets: every byte is 255, where no label can start.
pub(super) const NO_LABELS: u64 = u64::MAX;

/// A stem in the frame whose labels have been followed to its end.
#[derive(Clone, Copy)]
pub(super) struct Stem {
    pub start: usize,
    pub len: usize,
    /// A byte for each label's offset, the last label's lowest, shifted into [`NO_LABELS`].
    pub label_starts: u64,
}

impl Stem {
    /// The offset of the stem's last `labels` labels, if it has as many.
    #[inline(always)]
    pub fn last(self, labels: usize) -> Option<usize> {
        Some((self.label_starts >> ((labels - 1) * 8) & 0xff) as usize).filter(|at| *at != 0xff)
    }
}

/// Checks the type and the domain, and leaves the stem's folded words and hash in `scratch`.
#[inline(always)]
pub(super) fn read(frame: &mut Frame, settings: &Settings, scratch: &mut Scratch) -> Step {
    scratch.flags = read_once(&settings.flags);
    scratch.miss = NoRecord as u64;
    let kind = scratch.kind as u16;
    let has_records =
        matches!(kind, TYPE_AAAA | TYPE_SRV | TYPE_PTR) && scratch.has(flag::ALL_TYPES);
    if kind != TYPE_A && !has_records {
        let may_be_cached = flag::CONFIRM | flag::CACHE_IN_USE | flag::OTHER_NAMES;
        require(scratch.has(may_be_cached), Type)?;
        scratch.miss = Type as u64;
    }
    reload_barrier(scratch);
    let is_ptr = scratch.kind == TYPE_PTR.into();
    let suffix = if is_ptr {
        &settings.arpa
    } else {
        &settings.domain
    };
    match strip(frame, suffix, scratch) {
        Ok(()) => require(scratch.stem_len != 0, scratch.miss())?,
        Err(OtherZone) if scratch.has(flag::OTHER_NAMES) && scratch.name_len > 1 => {
            scratch.stem_len = scratch.name_len - 1;
            scratch.miss = OtherZone as u64;
        }
        Err(OtherZone) if scratch.miss() == Type => return Err(Type),
        Err(outcome) => return Err(outcome),
    }
    reload_barrier(scratch);

    scratch.stem[..STEM_WORDS].fill(0);
    let mut sum = scratch.question_sum.shifted(scratch.name_len);
    let (start, len, stem) = (scratch.name(), scratch.stem_len, &mut scratch.stem);
    let hash = hash_stem::<NAME_WORDS>(frame, start, len, settings.seed, |index, raw, folded| {
        stem[index] = folded;
        sum += Sum::of(raw);
    });
    scratch.hash = hash.ok_or(Malformed)?;
    scratch.question_sum = sum;
    Ok(())
}

/// Checks that the name ends in `suffix`, and records the length of the stem before it.
#[inline(always)]
fn strip(frame: &mut Frame, suffix: &Suffix, scratch: &mut Scratch) -> Step {
    let len = read_once(&suffix.len) as usize;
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
    Ok(())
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
    let rest = tail_bytes(frame.at(start + len - 8).word()?, len);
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
            // A label that runs past the stem reaches into what only looked like the suffix.
            return require(at == scratch.stem_len, OtherZone);
        }
        // The mask gives `at` the same range in each iteration, so the verifier can prune states.
        at = opaque(at) & 0xff;
        let len: u8 = load(&scratch.stem, at).ok_or(Malformed)?;
        require(matches!(len, 1..64), Malformed)?;
        visit(scratch, at);
        starts = starts << 8 | at as u64;
        at += usize::from(len) + 1;
    }
    Err(Malformed)
}

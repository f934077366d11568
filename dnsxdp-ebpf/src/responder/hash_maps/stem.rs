//! Cuts the domain off the name, and follows the labels of the rest.

use crate::hash::CASE_BITS;
use crate::layout::Outcome::{Malformed, OtherZone};
use crate::layout::Suffix;
use crate::raw::{Frame, load, opaque, read_once, reload_barrier};
use crate::responder::query::Query;
use crate::responder::scratch::Scratch;
use crate::responder::step::{Step, require};

/// Lowers the case of eight bytes at once. It also changes `@[\]^_` and bytes from 0xc0 to 0xdf, but
/// never into a letter, a digit, a dash or a label's length, so a match with those is exact.
#[inline(always)]
const fn fold(word: u64) -> u64 {
    word | ((word >> 1) & CASE_BITS)
}

/// Checks that the name ends in `suffix`, and copies the stem before it into `scratch`.
#[inline(always)]
pub(super) fn read(
    frame: &mut Frame,
    suffix: &Suffix,
    query: &Query,
    scratch: &mut Scratch,
) -> Step {
    let len = read_once(&suffix.len) as usize;
    scratch.stem_len = query.name_len().checked_sub(len).ok_or(OtherZone)?;
    let padded = (len + 7) & !7;
    let mut words = frame.at(query.question_end() - 4 - padded);
    let first = words.word().ok_or(Malformed)? & suffix.first_mask;
    require(fold(first) == suffix.words[0], OtherZone)?;
    for (index, expected) in suffix.words.iter().enumerate().skip(1) {
        if opaque(index * 8) >= padded {
            break;
        }
        require(fold(words.word().ok_or(Malformed)?) == *expected, OtherZone)?;
    }
    reload_barrier(scratch);

    // The suffix, the type and the class are at least seven bytes, so the last word is there.
    let (len, mut words) = (scratch.stem_len, frame.at(query.name()));
    for (index, place) in scratch.stem.iter_mut().enumerate() {
        if opaque(index * 8) >= len {
            break;
        }
        *place = fold(words.word().ok_or(Malformed)?);
    }
    reload_barrier(scratch);
    Ok(())
}

/// Follows the stem's labels and counts them. `visit` is shown where each starts.
#[inline(always)]
pub(super) fn walk(scratch: &mut Scratch, mut visit: impl FnMut(&mut Scratch, usize)) -> Step {
    let (mut at, mut starts) = (0, u64::MAX);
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

/// After [`walk`], the offset of the stem's last `labels` labels, if it has as many.
#[inline(always)]
pub(super) fn last_labels(labels: usize, scratch: &Scratch) -> Option<usize> {
    Some((scratch.label_starts >> ((labels - 1) * 8) & 0xff) as usize).filter(|at| *at != 0xff)
}

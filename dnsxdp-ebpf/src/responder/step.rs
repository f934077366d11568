//! Early exits. Each marks its failure as cold, so that LLVM lays the answering path out straight.

use crate::layout::Outcome;

/// A step of the full path, which fails with the reason to pass.
pub(super) type Step<T = ()> = Result<T, Outcome>;

#[inline(always)]
pub(super) fn require(condition: bool, otherwise: Outcome) -> Step {
    if !condition {
        core::hint::cold_path();
        return Err(otherwise);
    }
    Ok(())
}

/// Like [`require`] for the shortcut, which needs no reason: the full path finds it.
#[inline(always)]
pub(super) fn check(condition: bool) -> Option<()> {
    if !condition {
        core::hint::cold_path();
        return None;
    }
    Some(())
}

#[inline(always)]
pub(super) fn likely<T>(found: Option<T>) -> Option<T> {
    check(found.is_some())?;
    found
}

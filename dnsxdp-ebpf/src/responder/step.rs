//! Early exits. Each marks its failure as rare, so that LLVM lays the answering path out straight.

use crate::layout::Outcome;
use crate::raw::rare;

/// A step of the responder, which fails with the reason to pass.
pub(super) type Step<T = ()> = Result<T, Outcome>;

#[inline(always)]
pub(super) fn require(condition: bool, otherwise: Outcome) -> Step {
    expect(condition.then_some(()), otherwise)
}

#[inline(always)]
pub(super) fn expect<T>(found: Option<T>, otherwise: Outcome) -> Step<T> {
    found.ok_or_else(|| {
        rare();
        otherwise
    })
}

/// Like [`require`], where no reason is needed.
#[inline(always)]
pub(super) fn check(condition: bool) -> Option<()> {
    if !condition {
        core::hint::cold_path();
        return None;
    }
    Some(())
}

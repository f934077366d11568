//! Gives each cause once, however many pods or queries share it.

use super::diagnosis::{Cause, Code};

/// Each cause once, the gravest first. A workload's pods share their faults, and A and AAAA their
/// reasons to pass.
pub fn distinct(all: Vec<Cause>) -> Vec<Cause> {
    let mut causes: Vec<Cause> = Vec::new();
    for new in all {
        let is_at = |old: &Cause| {
            old.object == new.object || new.object.iter().any(|it| old.also.contains(it))
        };
        if (causes.iter()).any(|old| has_one_fix(old, &new) && is_at(old)) {
            continue;
        }
        match causes.iter_mut().find(|old| is_shared(old, &new)) {
            Some(old) => old.also.extend(new.object),
            None => causes.push(new),
        }
    }
    causes.sort_by_key(|cause| cause.effect);
    causes
}

fn has_one_fix(a: &Cause, b: &Cause) -> bool {
    (a.code, &a.field, &a.fix) == (b.code, &b.field, &b.fix)
}

/// Whether two pods have the same fault.
fn is_shared(a: &Cause, b: &Cause) -> bool {
    let is_pod = |cause: &Cause| cause.object.iter().any(|it| it.kind == "Pod");
    // These problems differ only in the pod's name and address, and the others in its state.
    let by_name = matches!(a.code, Code::HostnameMissing | Code::SubdomainMissing);
    has_one_fix(a, b)
        && a.effect == b.effect
        && (is_pod(a) && is_pod(b))
        && (by_name || a.problem == b.problem)
}

//! Limits how often something happens.

use aya_ebpf::helpers::bpf_ktime_get_ns;

const SECOND: u64 = 1_000_000_000;

/// A token bucket, kept as the time up to which it is spent. CPUs share it without a lock, so a race
/// can let one more through.
///
/// # Safety
///
/// `spent_until` points to an aligned word of a map.
#[inline(always)]
pub unsafe fn take(spent_until: *mut u64, per_second: u64, burst: u64) -> bool {
    let cost = SECOND / per_second;
    // SAFETY: the helper has no preconditions, and the caller vouches for the pointer.
    unsafe {
        let now = bpf_ktime_get_ns();
        let next = spent_until.read_volatile().max(now) + cost;
        let allowed = next <= now + burst * cost;
        if allowed {
            spent_until.write_volatile(next);
        }
        allowed
    }
}

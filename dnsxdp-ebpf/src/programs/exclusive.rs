//! Keeps two programs on one CPU from sharing its scratch.
//!
//! Each program counts itself in, and goes on only if it is alone. That needs nothing but
//! `BPF_XADD`, whereas the atomic operations that return a value came with Linux 5.12.

use aya_ebpf::Global;
use dnsxdp_ebpf::raw::{atomic_add, read_once, reload_barrier};
use dnsxdp_ebpf::responder::Scratch;

/// Set by the loader on a real-time kernel, which can switch between two programs at any
/// instruction. It lies in the frozen `.rodata`, so the verifier keeps only one way to add.
#[unsafe(no_mangle)]
static PREEMPTIBLE: Global<u8> = Global::new(0);

/// Returns whether the scratch is the caller's, until it calls [`leave`].
#[inline(always)]
pub fn enter(scratch: &mut Scratch) -> bool {
    add(scratch, 1);
    let is_alone = read_once(&scratch.users) == 1;
    if !is_alone {
        leave(scratch);
    }
    is_alone
}

#[inline(always)]
pub fn leave(scratch: &mut Scratch) {
    add(scratch, -1);
}

/// The barriers keep all work on the scratch between the two additions.
#[inline(always)]
fn add(scratch: &mut Scratch, count: i64) {
    reload_barrier(scratch);
    if PREEMPTIBLE.load() == 0 {
        scratch.users = scratch.users.wrapping_add_signed(count);
    } else {
        atomic_add(&mut scratch.users, count);
    }
    reload_barrier(scratch);
}

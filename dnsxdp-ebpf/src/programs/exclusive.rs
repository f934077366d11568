//! Keeps two programs on one CPU from sharing its working memory.
//!
//! Each program counts itself in, and goes on only if it is alone. That needs nothing but
//! `BPF_XADD`, whereas the atomic operations that return a value came with Linux 5.12.

use aya_ebpf::Global;
use dnsxdp_ebpf::raw::{atomic_add, read_once, reload_barrier};
use dnsxdp_ebpf::responder::CpuMemory;

/// Set by the loader on a real-time kernel, which can switch between two programs at any
/// instruction. It lies in the frozen `.rodata`, so the verifier removes the guard elsewhere.
#[unsafe(no_mangle)]
static PREEMPTIBLE: Global<u8> = Global::new(0);

/// Returns whether the memory is the caller's, until it calls [`leave`]. Other kernels run these
/// hooks with softirqs off, so there it always is.
#[inline(always)]
pub fn enter(memory: &mut CpuMemory) -> bool {
    if PREEMPTIBLE.load() == 0 {
        return true;
    }
    add(memory, 1);
    let is_alone = read_once(&memory.users) == 1;
    if !is_alone {
        leave(memory);
    }
    is_alone
}

#[inline(always)]
pub fn leave(memory: &mut CpuMemory) {
    if PREEMPTIBLE.load() != 0 {
        add(memory, -1);
    }
}

/// The barriers keep all work on the memory between the two additions.
#[inline(always)]
fn add(memory: &mut CpuMemory, count: i64) {
    reload_barrier(memory);
    atomic_add(&mut memory.users, count);
    reload_barrier(memory);
}

//! Logs why queries pass, for `--log-level debug`.

use core::net::Ipv6Addr;

use aya_ebpf::Global;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use aya_log_ebpf::debug;
use dnsxdp_ebpf::layout::{Address, Outcome};
use dnsxdp_ebpf::raw::opaque;

use crate::allowance;

const OUTCOMES: usize = Outcome::ALL.len();
/// For each reason, so that a flood of one hides no other. As many may come in a burst.
const LINES_PER_SECOND: u64 = 10;

/// Set by the loader. It lies in the frozen `.rodata`, so the verifier knows its value, and removes
/// the logging as dead code if that is 0.
#[unsafe(no_mangle)]
static LOG_PASSES: Global<u8> = Global::new(0);

/// For each outcome, the time up to which its allowance of lines is spent.
#[btf_map(name = "log_spent")]
static SPENT_UNTIL: Array<u64, OUTCOMES> = Array::new();

/// Each outcome's reason and its length. aya can't relocate the pointers in a table of `&str`.
static REASONS: [([u8; 15], u8); OUTCOMES] = {
    let mut table = [([0; _], 0); _];
    let mut index = 0;
    while index < OUTCOMES {
        let reason = Outcome::ALL[index].labels().1.as_bytes();
        let (text, len) = &mut table[index];
        text.split_at_mut(reason.len()).0.copy_from_slice(reason);
        *len = reason.len() as u8;
        index += 1;
    }
    table
};

#[inline(always)]
pub fn is_on() -> bool {
    LOG_PASSES.load() != 0
}

/// Logs the query if its `outcome`, an [`Outcome`]'s number, is a pass.
#[inline(never)]
pub fn write(outcome: u64, interface: u32, client: &Address) {
    // The answers and `Fault` are numbered before the passes.
    let is_pass = outcome > Outcome::Fault as u64;
    let spent = SPENT_UNTIL.get_ptr_mut(outcome as u32).filter(|_| is_pass);
    // SAFETY: the pointer is to a word of the map.
    let take = |spent| unsafe { allowance::take(spent, LINES_PER_SECOND, LINES_PER_SECOND) };
    if !spent.is_some_and(take) {
        return;
    }
    let Some((text, len)) = REASONS.get(opaque(outcome as usize)) else {
        return;
    };
    let Some(reason) = text.get(..opaque(usize::from(*len))) else {
        return;
    };
    // SAFETY: the bytes are a whole `&str` of `Outcome::labels`.
    let reason = unsafe { str::from_utf8_unchecked(reason) };
    let client = Ipv6Addr::from(bytemuck::must_cast::<_, [u8; 16]>(*client));
    debug!(
        (),
        "passed a query from {:i} on interface {}: {}", client, interface, reason
    );
}

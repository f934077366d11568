//! The contestants' names, which are the rows of this part's table.

use dnsxdp_tests::Hook;

use crate::servers::hook_name;

pub const KNOT: &str = "Knot";
pub const NSD: &str = "NSD";
pub const CACHED_COREDNS: &str = "CoreDNS with cache";
/// dnsxdp on the second core, where the other servers run. No target counts this row.
pub const STEERED: &str = "dnsxdp, tc, other core";

pub fn dnsxdp_on(hook: Hook) -> String {
    format!("dnsxdp, {}", hook_name(hook))
}

pub fn reflector_on(hook: Hook) -> String {
    format!("reflector, {}", hook_name(hook))
}

//! The programs that the agent loads: the responder behind entry points for XDP and tc.
#![no_std]
#![no_main]
#![allow(
    clippy::inline_always,
    clippy::cast_possible_truncation,
    reason = "as in the library"
)]

mod allowance;
mod exclusive;
mod hooks;
mod maps;
mod pass_log;
mod rings;

use aya_ebpf::bindings::{TC_ACT_UNSPEC, xdp_action};
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use aya_log_ebpf::error;
use dnsxdp_ebpf::layout::{HOST_RESPONDER, Outcome, TC_RESPONDER};
use dnsxdp_ebpf::raw::{read_once, reload_barrier};
use dnsxdp_ebpf::responder::{
    self, BARE_EDNS, Datagram, Hook, Maps, NO_EDNS, Served, Transport, locate, locate_udp,
};

use crate::hooks::{Entry, Tc, TcEgress, TcIngress, Xdp};
use crate::maps::Kernel;

#[xdp(frags)]
#[inline(always)]
pub fn dnsxdp_xdp(context: XdpContext) -> u32 {
    serve(Xdp(context))
}

/// For generic XDP, and for kernels that take no program with `frags`.
#[xdp]
#[inline(always)]
pub fn dnsxdp_xdp_sb(context: XdpContext) -> u32 {
    serve(Xdp(context))
}

/// The attached tc program, which only reads, and tail-calls [`dnsxdp_tc_dns`] for DNS. A tc program
/// that might write gets a prologue (`bpf_unclone_prologue`) that copies each cloned skb, as all of
/// TCP's are.
#[classifier]
pub fn dnsxdp_tc(context: TcContext) -> i32 {
    let mut hook: TcIngress = Tc(context);
    if locate_query(&mut hook).is_some() {
        // SAFETY: nothing needs dropping. If the agent is gone the array is empty, and the call
        // returns.
        unsafe { maps::tc_responder.tail_call(&hook.0, TC_RESPONDER) };
    }
    TC_ACT_UNSPEC
}

#[classifier]
#[inline(always)]
pub fn dnsxdp_tc_dns(context: TcContext) -> i32 {
    serve::<TcIngress>(Tc(context))
}

/// What [`dnsxdp_tc`] is on ingress, for the queries of hostNetwork pods on egress.
#[classifier]
pub fn dnsxdp_host(context: TcContext) -> i32 {
    let mut hook: TcEgress = Tc(context);
    if locate_query(&mut hook).is_some_and(|transport| hook.is_from_host(transport)) {
        // SAFETY: as in `dnsxdp_tc`.
        unsafe { maps::tc_responder.tail_call(&hook.0, HOST_RESPONDER) };
    }
    TC_ACT_UNSPEC
}

/// It has no shortcut, which would save little beside the stack and conntrack, crossed twice.
#[classifier]
#[inline(always)]
pub fn dnsxdp_host_dns(context: TcContext) -> i32 {
    serve_fully::<TcEgress>(&mut Tc(context))
}

/// Never attached. The agent runs it to read the clock that leases are measured on.
#[xdp]
pub fn dnsxdp_clock(context: XdpContext) -> u32 {
    if let Some(bytes) = Xdp(context).frame().take() {
        *bytes = Kernel.now().to_le_bytes();
    }
    xdp_action::XDP_PASS
}

/// Finds a datagram to port 53, or to a DNS endpoint's own port.
#[inline(always)]
fn locate_query(hook: &mut impl Hook) -> Option<Transport> {
    let datagram = locate_udp(hook.frame())?;
    let is_query = datagram.is_to_port_53() || datagram.is_to_endpoint(hook.frame(), &Kernel);
    is_query.then_some(datagram.transport)
}

/// The shortcut takes only port 53.
#[inline(always)]
fn serve<H: Entry>(mut hook: H) -> H::Verdict {
    let Some(datagram) = locate_udp(hook.frame()) else {
        return H::PASS;
    };
    if datagram.is_to_port_53() {
        let transport = datagram.transport;
        let served =
            responder::respond_quickly::<NO_EDNS, _>(&mut hook, transport, &Kernel, counted);
        if let Some(served) = served {
            return verdict(&hook, served);
        }
    } else if !datagram.is_to_endpoint(hook.frame(), &Kernel) {
        return H::PASS;
    }
    serve_with_edns(hook)
}

/// Not inlined, so that its register pressure causes no spills on the path without EDNS.
#[inline(never)]
fn serve_with_edns<H: Entry>(mut hook: H) -> H::Verdict {
    if let Some(transport) = locate(hook.frame())
        && let Some(served) =
            responder::respond_quickly::<BARE_EDNS, _>(&mut hook, transport, &Kernel, counted)
    {
        return verdict(&hook, served);
    }
    serve_fully(&mut hook)
}

#[inline(always)]
fn counted(served: Served) -> Served {
    maps::count(served.outcome);
    served
}

#[inline(always)]
fn serve_fully<H: Entry>(hook: &mut H) -> H::Verdict {
    let Some(Datagram { transport, .. }) = locate_udp(hook.frame()) else {
        return H::PASS;
    };
    let (Some(settings), Some(scratch)) = (Kernel.settings(), maps::cpu_scratch()) else {
        return H::PASS;
    };
    // Only a real-time kernel lets one packet's program interrupt another's.
    if !exclusive::enter(scratch) {
        maps::count(Outcome::Torn);
        pass_log::log(&(Outcome::Torn as u64), || hook.interface(), &[0; 2]);
        return H::PASS;
    }

    let outcome = responder::respond(hook, transport, &Kernel, settings, scratch);
    // The outcome goes through the map, so that the verifier checks the rest once for all outcomes.
    scratch.outcome = outcome as u64;
    reload_barrier(scratch);
    if !scratch.interface.has_tc_fallback() || H::accounts_for(scratch.outcome()) {
        maps::count(scratch.outcome());
        reload_barrier(scratch);
        if Kernel.now() < read_once(&settings.sample_until) {
            rings::sample(hook, scratch);
        }
        reload_barrier(scratch);
        if scratch.report != 0 {
            rings::report(hook, settings, scratch);
        }
        reload_barrier(scratch);
        pass_log::log(&scratch.outcome, || hook.interface(), &scratch.source);
    }
    reload_barrier(scratch);
    let (outcome, interface) = (scratch.outcome(), scratch.interface);
    exclusive::leave(scratch);
    verdict(hook, Served { outcome, interface })
}

#[inline(always)]
fn verdict<H: Entry>(hook: &H, Served { outcome, interface }: Served) -> H::Verdict {
    if outcome.is_answer() {
        hook.send_back(interface)
    } else if outcome == Outcome::Fault {
        error!(hook, "dropped a query whose reply could not be written");
        H::DROP
    } else {
        H::PASS
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

//! The programs that the benchmarks compare the responder with, and those that drive them all.
#![no_std]
#![no_main]
#![allow(non_upper_case_globals, reason = "these are the maps' names")]
#![allow(clippy::needless_pass_by_value, reason = "aya passes contexts so")]

mod client;

use core::mem::swap;

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action};
use aya_ebpf::btf_maps::{Array, PerCpuArray, ProgramArray};
use aya_ebpf::helpers::{
    bpf_redirect_peer, bpf_skb_change_tail, bpf_skb_store_bytes, bpf_xdp_adjust_tail,
    bpf_xdp_store_bytes,
};
use aya_ebpf::macros::{btf_map, classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use dnsxdp_ebpf::raw::{Frame, Unaligned, opaque};
use dnsxdp_yardsticks::{Page, ROOM, after, place};
use network_types::eth::{EthHdr, EtherType};
use network_types::ip::{IpProto, Ipv4Hdr};
use network_types::udp::UdpHdr;

/// The queries, packed so that they push little of the responder's table out of the caches.
#[btf_map]
static frames: Array<Page, 1> = Array::new();
/// The next frame, and the range of frames to go round in.
#[btf_map]
static cursor: PerCpuArray<[u32; 3], 1> = PerCpuArray::new();
#[btf_map]
static xdp_contestant: ProgramArray<1> = ProgramArray::new();
#[btf_map]
static tc_contestant: ProgramArray<1> = ProgramArray::new();

/// A repeated test run sees the last run's reply. This puts the next query in its place, with the
/// same two calls whichever program it then hands over to.
#[xdp(frags)]
pub fn feed_xdp(context: XdpContext) -> u32 {
    if let Some((frame, len)) = next_frame() {
        let by = growth(&context, len);
        // SAFETY: the context is valid, the helper only reads `frame`, and nothing needs dropping.
        unsafe {
            bpf_xdp_adjust_tail(context.ctx, by);
            bpf_xdp_store_bytes(context.ctx, 0, frame.cast_mut().cast(), len);
            xdp_contestant.tail_call(&context, 0);
        }
    }
    xdp_action::XDP_ABORTED
}

#[classifier]
pub fn feed_tc(context: TcContext) -> i32 {
    if let Some((frame, len)) = next_frame() {
        // SAFETY: as in `feed_xdp`.
        unsafe {
            bpf_skb_change_tail(context.skb.skb, len, 0);
            bpf_skb_store_bytes(context.skb.skb, 0, frame.cast(), len, 0);
            tc_contestant.tail_call(&context, 0);
        }
    }
    TC_ACT_SHOT
}

#[expect(
    clippy::inline_always,
    reason = "a BPF function can't return two values"
)]
#[inline(always)]
fn next_frame() -> Option<(*const u8, u32)> {
    // SAFETY: the cursor is this CPU's own.
    let [next, start, end] = unsafe { &mut *cursor.get_ptr_mut(0)? };
    let (page, offset) = place(*next);
    let page = frames.get(page)?.get(opaque(offset)..)?;
    let [len, frame @ ..] = page.first_chunk::<ROOM>()?;
    let following = after(*next, *len);
    *next = if following < *end { following } else { *start };
    // The verifier must see that the length isn't zero.
    let frame = frame.get(..=opaque(usize::from(*len).wrapping_sub(1)))?;
    Some((frame.as_ptr(), u32::try_from(frame.len()).ok()?))
}

#[xdp(frags)]
pub fn empty_xdp(_: XdpContext) -> u32 {
    xdp_action::XDP_PASS
}

#[classifier]
pub fn empty_tc(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[xdp(frags)]
pub fn reflect_xdp(context: XdpContext) -> u32 {
    reflect(xdp_frame(&context)).map_or(xdp_action::XDP_PASS, |()| xdp_action::XDP_TX)
}

#[classifier]
pub fn reflect_tc(context: TcContext) -> i32 {
    // SAFETY: the packet is this program's, and nothing moves it.
    let frame = unsafe { Frame::new(context.data(), context.data_end()) };
    if reflect(frame).is_none() {
        return TC_ACT_UNSPEC;
    }
    // SAFETY: the kernel passes a valid context.
    let verdict = unsafe { bpf_redirect_peer((*context.skb.skb).ifindex, 0) };
    verdict.try_into().unwrap_or(TC_ACT_UNSPEC)
}

/// How much longer than the packet `len` bytes are.
fn growth(context: &XdpContext, len: u32) -> i32 {
    let size = u32::try_from(xdp_frame(context).size()).unwrap_or(0);
    len.wrapping_sub(size).cast_signed()
}

fn xdp_frame(context: &XdpContext) -> Frame<'_> {
    // SAFETY: the packet is this program's, and the frame is not kept across a helper.
    unsafe { Frame::new(context.data(), context.data_end()) }
}

/// Sends a query over IPv4 back as its own reply, with no UDP checksum.
fn reflect(mut frame: Frame) -> Option<()> {
    let ethernet = frame.take::<Unaligned<EthHdr>>()?;
    let (ip, udp) = (frame.take::<Ipv4Hdr>()?, frame.take::<UdpHdr>()?);
    let dns = frame.take::<[u8; 4]>()?;
    let is_udp =
        { ethernet.0.ether_type } == EtherType::Ipv4 as u16 && ip.proto == IpProto::Udp as u8;
    (is_udp && udp.dst == 53u16.to_be_bytes()).then(|| {
        swap(&mut ethernet.0.src_addr, &mut ethernet.0.dst_addr);
        swap(&mut ip.src_addr, &mut ip.dst_addr);
        swap(&mut udp.src, &mut udp.dst);
        // The query's checksum may be `CHECKSUM_PARTIAL`, a state that native XDP drops.
        udp.check = [0; 2];
        dns[2] |= 0x80;
    })
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

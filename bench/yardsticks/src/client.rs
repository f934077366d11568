//! A DNS client in XDP. It checks each reply, writes the next query into the same buffer and sends
//! that back, until its turn's time is up.
#![allow(clippy::inline_always, reason = "calls are slow in BPF")]

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::{
    bpf_ktime_get_ns, bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_store_bytes,
};
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;
use dnsxdp_ebpf::raw::{opaque, read, write};
use dnsxdp_yardsticks::{CLIENT_PORT, ClientQuery, ClientTurn, MAX_CLIENT_QUERIES, STARTER_LEN};

use crate::{growth, xdp_frame};

/// Ethernet, IPv4, UDP, and the DNS header up to its count of answers.
type Headers = [u8; 50];
/// Reading the clock costs as much as a query, so it is read once in this many.
const CLOCK_INTERVAL: u64 = 64;

#[btf_map]
static client_queries: Array<ClientQuery, MAX_CLIENT_QUERIES> = Array::new();
#[btf_map]
static client_turn: Array<ClientTurn, 1> = Array::new();

#[xdp]
pub fn client(context: XdpContext) -> u32 {
    let Some(headers) = xdp_frame(&context).take::<Headers>() else {
        return XDP_PASS;
    };
    let number = |at| u16::from_be(read(headers, at));
    if number(12) != 0x0800 || headers[23] != 17 || number(36) != CLIENT_PORT {
        return XDP_PASS;
    }
    // SAFETY: only the interface's one NAPI thread writes this during a turn.
    let Some(turn) = client_turn.get_ptr_mut(0).map(|it| unsafe { &mut *it }) else {
        return XDP_DROP;
    };
    // SAFETY: the helper has no preconditions.
    let now = || unsafe { bpf_ktime_get_ns() };
    if turn.ended != 0 {
        return XDP_DROP;
    }
    if usize::from(number(38)) == 8 + STARTER_LEN {
        turn.started = now();
    } else if is_right(&context, headers, turn) == Some(true) {
        turn.right += 1;
    } else {
        turn.wrong += 1;
    }
    if (turn.right + turn.wrong) % CLOCK_INTERVAL == 0 && now() >= turn.started + turn.span {
        turn.ended = now();
    }
    let addresses = [read(headers, 6), read(headers, 0)];
    ask(&context, addresses, turn).map_or(XDP_DROP, |()| XDP_TX)
}

/// Whether this is a whole, successful reply that ends as the query with its id should.
#[inline(always)]
fn is_right(context: &XdpContext, headers: &Headers, turn: &ClientTurn) -> Option<bool> {
    const QR_OPCODE_TC_RCODE: u16 = 0xfa0f;
    let number = |at| u16::from_be(read(headers, at));
    let (id, flags, answers) = (number(42), number(44), number(48));
    let query = client_queries.get(id.into())?;
    let mut frame = xdp_frame(context);
    let ending: [u8; 4] = *frame.at(frame.size().wrapping_sub(4)).take()?;
    Some(
        flags & QR_OPCODE_TC_RCODE == 0x8000
            && u64::from(answers) == turn.answers
            && u32::from_ne_bytes(ending) == u32::from_ne_bytes(query.ending),
    )
}

#[inline(always)]
fn ask(context: &XdpContext, [to, from]: [u64; 2], turn: &mut ClientTurn) -> Option<()> {
    turn.next = if turn.next + 1 < turn.queries {
        turn.next + 1
    } else {
        0
    };
    let query = client_queries.get(turn.next.try_into().ok()?)?;
    let rest = query
        .rest
        .get(..=opaque((query.len as usize).wrapping_sub(1)))?;
    let len = u32::try_from(rest.len()).ok()?;
    let by = growth(context, len + 12);
    // SAFETY: the context is valid, no frame is borrowed, and the last helper only reads `rest`.
    let failed = unsafe {
        // A socket's reply comes in a buffer with room only at its front.
        bpf_xdp_adjust_tail(context.ctx, by) != 0 && bpf_xdp_adjust_head(context.ctx, -by) != 0
            || bpf_xdp_store_bytes(context.ctx, 12, rest.as_ptr().cast_mut().cast(), len) != 0
    };
    // Each word holds an Ethernet address and two more bytes.
    let ethernet: &mut [u8; 12] = xdp_frame(context).take()?;
    write(ethernet, 0, to);
    write(ethernet, 4, to >> 32 & 0xffff | from << 16);
    (!failed).then_some(())
}

//! Turns the query into the reply, in place.

use bytemuck::Pod;
use network_types::eth::EthHdr;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;

use super::dns::DNS_HEADER;
use super::environment::Hook;
use super::locate::UDP;
use super::packet::pseudo_header;
use super::question::{COPIED_FLAGS, split_header, tail_bytes};
use super::scratch::Scratch;
use super::step::{Step, require};
use crate::checksum::Sum;
use crate::layout::Outcome::{self, NoRoom, TooLarge};
use crate::raw::{Frame, MAX_FRAME, Pair, Unaligned, load, opaque, reload_barrier};

const HOP_LIMIT: u8 = 64;

#[inline(always)]
pub(super) fn check_size(scratch: &Scratch) -> Step {
    let udp_len = scratch.udp_len + scratch.body_len;
    require(udp_len - UdpHdr::LEN <= scratch.limit, TooLarge)?;
    require(
        scratch.udp - scratch.ip + udp_len <= scratch.interface.mtu(),
        TooLarge,
    )
}

/// Grows the packet to the reply's size. This is the last step that may pass.
#[inline(always)]
pub(super) fn grow(hook: &mut impl Hook, scratch: &Scratch) -> Step {
    let len = scratch.udp + scratch.udp_len + scratch.body_len;
    require(
        hook.resize(scratch.frame_len, len)
            || hook.grow_at_front::<MAX_FRAME>(scratch.frame_len, len),
        NoRoom,
    )?;
    let reachable = hook.frame().size();
    if reachable != len {
        // The packet has fragments, and `bpf_xdp_adjust_tail` grew the last one. Undo that.
        hook.resize(len, scratch.frame_len);
        return Err(NoRoom);
    }
    Ok(())
}

#[inline(always)]
pub(super) fn write<H: Hook>(hook: &mut H, scratch: &mut Scratch) -> Option<Outcome> {
    let mut frame = hook.frame();
    reload_barrier(scratch);
    scratch.body_sum = copy(
        &mut frame,
        scratch.question_end(),
        &scratch.body,
        scratch.body_len,
    )?;
    reload_barrier(scratch);
    if scratch.opt_len != 0 {
        let at = scratch.question_end() + scratch.body_len;
        copy(&mut frame, at, &scratch.opt, scratch.opt_len)?;
        scratch.body_sum += scratch.opt_sum.shifted(scratch.body_len).reduced();
        scratch.additional += 1;
    }
    reload_barrier(scratch);

    let udp_len = scratch.udp_len + scratch.body_len;
    let ethernet = frame.peek::<Unaligned<EthHdr>>()?;
    core::mem::swap(&mut ethernet.0.src_addr, &mut ethernet.0.dst_addr);
    write_ip(frame.at(scratch.ip), udp_len, scratch)?;
    let datagram = write_udp_and_dns(frame.at(scratch.udp), udp_len, scratch)?
        + scratch.question_sum
        + scratch.body_sum.shifted(scratch.name_len);
    let (offset, pseudo_header) = (scratch.udp + 6, pseudo_header(scratch, udp_len));
    *frame.at(offset).take()? = H::checksum(datagram, pseudo_header).to_le_bytes();
    hook.finish_checksum(offset, datagram, pseudo_header)
        .then_some(())?;

    Some(scratch.answer())
}

/// Copies at least eight bytes into the frame, and sums them.
#[inline(always)]
fn copy<T: Pod>(frame: &mut Frame, to: usize, from: &T, len: usize) -> Option<Sum> {
    let last: u64 = load(from, len.wrapping_sub(8))?;
    *frame.at(to + len - 8).take()? = last.to_le_bytes();
    let mut sum = Sum::of(tail_bytes(last, len));

    let words: &[[u8; 8]] = bytemuck::bytes_of(from).as_chunks().0;
    let mut frame = frame.at(to);
    for (index, word) in words.iter().enumerate() {
        if opaque(index * 8 + 8) > len {
            break;
        }
        let word = u64::from_le_bytes(*word);
        *frame.step()? = word.to_le_bytes();
        sum += Sum::of(word);
    }
    Some(sum.reduced())
}

/// The twelve bytes of an IPv4 header before its addresses. With DF set, the id may be 0 (RFC 6864).
#[inline(always)]
pub(super) fn ipv4_header(len: usize, pseudo_header: Sum) -> (u64, u32) {
    const FIRST: u64 = u64::from_le_bytes([0x45, 0, 0, 0, 0, 0, 0x40, 0]);
    const SECOND: u32 = u16::from_le_bytes([HOP_LIMIT, UDP]) as u32;
    let len = u64::from((len as u16).to_be());
    // The pseudo-header has the addresses, the protocol, and the length without this header.
    let sum = Sum::of(FIRST) + Sum::of(HOP_LIMIT.into()) + Sum::of_number(Ipv4Hdr::LEN);
    let sum = sum + pseudo_header;
    (FIRST | len << 16, SECOND | u32::from(!sum.folded()) << 16)
}

#[inline(always)]
fn write_ip(mut frame: Frame, udp_len: usize, scratch: &Scratch) -> Option<()> {
    if scratch.is_ipv4() {
        let (first, second) = ipv4_header(Ipv4Hdr::LEN + udp_len, pseudo_header(scratch, udp_len));
        *frame.peek()? = Pair(first.to_le_bytes(), second.to_le_bytes());
        let header = frame.peek::<Ipv4Hdr>()?;
        core::mem::swap(&mut header.src_addr, &mut header.dst_addr);
    } else {
        let header = frame.peek::<Ipv6Hdr>()?;
        header.vcf = [0x60, 0, 0, 0];
        header.payload_len = (udp_len as u16).to_be_bytes();
        header.hop_limit = HOP_LIMIT;
        core::mem::swap(&mut header.src_addr, &mut header.dst_addr);
    }
    Some(())
}

/// Writes the UDP and DNS headers, and returns their sum.
#[inline(always)]
fn write_udp_and_dns(mut frame: Frame, udp_len: usize, scratch: &Scratch) -> Option<Sum> {
    let udp = frame.take::<UdpHdr>()?;
    let dns = frame.take::<[u8; DNS_HEADER]>()?;
    core::mem::swap(&mut udp.src, &mut udp.dst);
    udp.len = (udp_len as u16).to_be_bytes();

    let (id, middle, _) = split_header(dns);
    let middle = scratch.reply_header | middle & COPIED_FLAGS;
    dns[2..10].copy_from_slice(&middle.to_le_bytes());
    dns[10..].copy_from_slice(&(scratch.additional as u16).to_be_bytes());
    let numbers = Sum::of_number(udp_len + scratch.additional);
    Some(scratch.port_sum + numbers + Sum::of(id) + Sum::of(middle))
}

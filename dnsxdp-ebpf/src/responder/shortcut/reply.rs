//! Adds one record to the query, and makes it the reply.

use bytemuck::Pod;

use super::headers::{DESTINATION, FLAGS, Headers, IP, PORTS, SOURCE, Sums, UDP_CHECKSUM, UDP_LEN};
use super::name::MAX_QUERY_FRAME;
use crate::checksum::Sum;
use crate::raw::{Pair, read};
use crate::responder::environment::Hook;
use crate::responder::question::COPIED_FLAGS;
use crate::responder::reply::ipv4_header;
use crate::responder::step::check;

/// A frame that has passed every check, and ends in `OPT` bytes of an OPT record.
#[derive(Clone, Copy)]
pub struct CheckedQuery<const OPT: usize> {
    pub len: usize,
    pub sums: Sums,
}

/// Writes the reply, with a record of `LEN` bytes. Gives nothing if the packet could not grow, and
/// so is unchanged, and `false` on a fault.
#[inline(always)]
pub fn send<const LEN: usize, const WORDS: usize, const OPT: usize, H: Hook>(
    hook: &mut H,
    CheckedQuery { len, sums }: CheckedQuery<OPT>,
    reply_header: u64,
    record: [u64; WORDS],
) -> Option<bool> {
    // Moving the OPT record by an odd distance would change its sum.
    const { assert!(LEN.is_multiple_of(2)) };
    if !hook.resize(len, len + LEN) {
        core::hint::cold_path();
        check(hook.grow_at_front::<MAX_QUERY_FRAME>(len, len + LEN))?;
    }
    let mut frame = hook.frame();
    let Some(Pair(place, opt)) = frame.at(len - OPT).take::<Pair<[u8; LEN], [u8; OPT]>>() else {
        // The packet has fragments, and `bpf_xdp_adjust_tail` grew the last one. Undo that.
        core::hint::cold_path();
        hook.resize(len + LEN, len);
        return None;
    };
    opt.copy_from_slice(&place[..OPT]);
    place.copy_from_slice(&bytemuck::bytes_of(&record)[..LEN]);
    let growth = Sum::of_number(LEN);
    let added = growth + Sum::of(reply_header) + Sum::of_all(record).shifted(len - OPT);
    let datagram = (sums.datagram + added).compute_now();
    let pseudo_header = sums.pseudo_header + growth;

    let Some(headers) = frame.peek::<Headers>() else {
        return Some(false);
    };
    write(headers, UDP_CHECKSUM, H::checksum(datagram, pseudo_header));
    swap_endpoints(headers, len + LEN, reply_header, pseudo_header);
    Some(hook.finish_checksum(UDP_CHECKSUM, datagram, pseudo_header))
}

#[inline(always)]
fn swap_endpoints(headers: &mut Headers, len: usize, reply_header: u64, pseudo_header: Sum) {
    let (first, second) = ipv4_header(len - IP, pseudo_header);
    write(headers, IP, first);
    write(headers, IP + 8, second);
    write(headers, UDP_LEN, ((len - PORTS) as u16).to_be());
    let flags = u64::from(read::<u16>(headers, FLAGS)) & COPIED_FLAGS;
    write(headers, FLAGS, reply_header | flags);

    swap::<u32>(headers, 0, 6);
    swap::<u16>(headers, 4, 10);
    swap::<u32>(headers, SOURCE, DESTINATION);
    swap::<u16>(headers, PORTS, PORTS + 2);
}

#[inline(always)]
fn swap<T: Pod>(headers: &mut Headers, one: usize, other: usize) {
    let values: (T, T) = (read(headers, one), read(headers, other));
    write(headers, one, values.1);
    write(headers, other, values.0);
}

#[inline(always)]
fn write<T: Pod>(headers: &mut Headers, at: usize, value: T) {
    headers[at..at + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

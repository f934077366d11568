//! Where the fields of Ethernet, IPv4, UDP and DNS lie, and their checks.

use crate::checksum::Sum;
use crate::raw::read;
use crate::responder::locate::UDP;
use crate::responder::question::{COPIED_FLAGS, ONE_QUESTION, QUERY_FLAGS};
use crate::responder::step::check;

pub const IP: usize = 14;
pub const SOURCE: usize = 26;
pub const DESTINATION: usize = 30;
pub const PORTS: usize = 34;
pub const UDP_LEN: usize = 38;
pub const UDP_CHECKSUM: usize = 40;
pub const ID: usize = 42;
pub const FLAGS: usize = 44;
pub const ADDITIONAL: usize = 52;
pub const NAME: usize = 54;

pub type Headers = [u8; NAME];

/// What a query adds to its reply's checksums. Swapping two fields leaves their sum as it is.
#[derive(Clone, Copy)]
pub struct Sums {
    pub pseudo_header: Sum,
    /// The UDP datagram without the checksum and the count of questions, and with only the flags
    /// that are copied.
    pub datagram: Sum,
}

/// Checks the headers and both checksums. `rest` is the sum of all that follows the headers in a
/// frame of `len` bytes.
#[inline(always)]
pub fn verify(headers: &Headers, len: usize, rest: Sum) -> Option<Sums> {
    let byte = |at| read::<u8>(headers, at);
    let half = |at| read::<u16>(headers, at);
    let word = |at| Sum::of(read::<u32>(headers, at).into());

    check(usize::from(u16::from_be(half(IP + 2))) + IP == len)?;
    check((byte(0) | byte(6)) & 1 == 0)?;
    check(byte(IP + 8) > 1)?;
    check(u32::from(byte(SOURCE)).wrapping_sub(1) < 223)?;
    check(half(PORTS) != 0)?;
    let addresses = word(SOURCE) + word(DESTINATION);
    check((addresses + word(IP) + word(IP + 4) + word(IP + 8)).verifies())?;
    let udp_len = half(UDP_LEN);
    check(usize::from(u16::from_be(udp_len)) + PORTS == len)?;
    let middle: u64 = read(headers, FLAGS);
    check(middle & !QUERY_FLAGS == ONE_QUESTION)?;

    let udp_len = Sum::of(udp_len.into());
    let pseudo_header = addresses + udp_len + Sum::of_number(UDP.into());
    let datagram = (rest + word(PORTS) + udp_len + Sum::of(half(ID).into())).compute_now();
    // The checks above have shown that the upper half of `middle` is zero.
    let field = half(UDP_CHECKSUM);
    let all = pseudo_header + datagram + word(FLAGS) + Sum::of(field.into());
    check(all.verifies() || field == pseudo_header.folded() || field == 0)?;
    Some(Sums {
        pseudo_header,
        datagram: datagram + Sum::of(middle & COPIED_FLAGS),
    })
}

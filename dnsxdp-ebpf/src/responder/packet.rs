//! Reads and checks the Ethernet, IP and UDP headers.

use network_types::eth::EthHdr;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;

use super::dns::DNS_HEADER;
use super::locate::UDP;
use super::scratch::{MAX_QUERY, Scratch};
use super::step::{Step, require};
use crate::checksum::Sum;
use crate::layout::Outcome::{Malformed, Source, Unsupported};
use crate::layout::{Address, mapped};
use crate::raw::{Frame, MAX_FRAME, Unaligned};

/// The length of a query for the root name.
const MIN_QUERY: usize = DNS_HEADER + 5;

#[inline(always)]
pub(super) fn read(mut frame: Frame, scratch: &mut Scratch) -> Step {
    scratch.frame_len = frame.size();
    let Unaligned(ethernet) = *frame.peek::<Unaligned<EthHdr>>().ok_or(Malformed)?;
    let group = (ethernet.src_addr[0] | ethernet.dst_addr[0]) & 1;

    let mut rest = frame.at(scratch.ip);
    let udp_len = if scratch.is_ipv4() {
        read_ipv4(&mut rest, scratch)?
    } else {
        read_ipv6(&mut rest, scratch)?
    };
    let udp = frame.at(scratch.udp).word().ok_or(Malformed)?;
    require(group == 0 && udp & 0xffff != 0, Source)?;
    require(
        usize::from(u16::from_be((udp >> 32) as u16)) == udp_len,
        Malformed,
    )?;
    require(scratch.udp + udp_len <= scratch.frame_len, Malformed)?;
    require(udp_len >= UdpHdr::LEN + MIN_QUERY, Malformed)?;
    require(udp_len <= UdpHdr::LEN + MAX_QUERY, Unsupported)?;
    require(scratch.frame_len <= MAX_FRAME, Unsupported)?;
    scratch.udp_len = udp_len;
    scratch.port = udp >> 16 & 0xffff;
    scratch.port_sum = Sum::of(udp & 0xffff_ffff);
    scratch.checksum = udp >> 48;
    Ok(())
}

/// Returns the length of the payload.
#[inline(always)]
fn read_ipv4(frame: &mut Frame, scratch: &mut Scratch) -> Step<usize> {
    let header = frame.peek::<Ipv4Hdr>().ok_or(Malformed)?;
    let (source, destination) = (header.src_addr, header.dst_addr);
    let (len, hops) = (u16::from_be_bytes(header.tot_len), header.ttl);
    scratch.source = mapped(source);
    scratch.destination = mapped(destination);
    let [first, second, addresses] = ipv4_words(frame).ok_or(Malformed)?;
    scratch.address_sum = Sum::of(addresses);

    let sum = Sum::of(first) + Sum::of(second) + scratch.address_sum;
    require(sum.verifies(), Malformed)?;
    require(matches!(source[0], 1..224), Source)?;
    // With a TTL of 1, as in a traceroute, the node would not forward the query.
    require(hops > 1, Unsupported)?;
    Ok(usize::from(len).wrapping_sub(Ipv4Hdr::LEN))
}

#[inline(always)]
fn ipv4_words(frame: &mut Frame) -> Option<[u64; 3]> {
    let first = frame.word()?;
    let second = u32::from_le_bytes(*frame.take()?);
    Some([first, second.into(), frame.word()?])
}

/// Returns the length of the payload.
#[inline(always)]
fn read_ipv6(frame: &mut Frame, scratch: &mut Scratch) -> Step<usize> {
    let header = frame.peek::<Ipv6Hdr>().ok_or(Malformed)?;
    let source: Address = bytemuck::must_cast(header.src_addr);
    let destination: Address = bytemuck::must_cast(header.dst_addr);
    scratch.source = source;
    scratch.destination = destination;
    scratch.address_sum =
        Sum::of(source[0]) + Sum::of(source[1]) + Sum::of(destination[0]) + Sum::of(destination[1]);

    // `::/64` has the unspecified address and the ones that stand for IPv4.
    require(source[0] != 0 && source[0] & 0xff != 0xff, Source)?;
    require(destination[0] != 0 && header.hop_limit > 1, Unsupported)?;
    Ok(u16::from_be_bytes(header.payload_len).into())
}

#[inline(always)]
pub(super) fn pseudo_header(scratch: &Scratch, udp_len: usize) -> Sum {
    scratch.address_sum + Sum::of_number(udp_len + usize::from(UDP))
}

/// Checks the UDP checksum, once the other steps have summed the message.
#[inline(always)]
pub(super) fn verify(scratch: &Scratch) -> Step {
    let pseudo_header = pseudo_header(scratch, scratch.udp_len);
    let udp = scratch.port_sum + Sum::of_number(scratch.udp_len) + Sum::of(scratch.checksum);
    let opt = scratch.opt_sum.shifted(scratch.name_len);
    if scratch.checksum == 0 {
        return require(scratch.is_ipv4(), Malformed);
    }
    // Under `CHECKSUM_PARTIAL`, as from a local socket, the field holds only the pseudo-header's sum.
    let valid = (pseudo_header + Sum::of(scratch.checksum ^ 0xffff)).verifies()
        || (pseudo_header + udp + scratch.header_sum + scratch.question_sum + opt).verifies();
    require(valid, Malformed)
}

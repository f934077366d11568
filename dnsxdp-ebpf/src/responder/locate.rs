//! Tells DNS queries from all other traffic, before any map is read.

use network_types::eth::{EthHdr, EtherType};
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;
use network_types::vlan::VlanHdr;

use crate::raw::{Frame, Pair, Unaligned};

pub(super) const UDP: u8 = IpProto::Udp as u8;

/// Where a frame's headers start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transport {
    pub ip: usize,
    pub udp: usize,
}

impl Transport {
    /// IPv4 without a VLAN tag.
    pub(super) const PLAIN_IPV4: Self = Self {
        ip: EthHdr::LEN,
        udp: EthHdr::LEN + Ipv4Hdr::LEN,
    };

    #[inline(always)]
    pub const fn is_tagged(self) -> bool {
        self.ip != EthHdr::LEN
    }
}

/// Finds a whole UDP datagram to port 53. This is all that other traffic pays for.
#[inline(always)]
pub fn locate(mut frame: Frame) -> Option<Transport> {
    let Pair(ethernet, rest) = frame.peek::<Pair<Unaligned<EthHdr>, _>>()?;
    let mut kind = ethernet.0.ether_type;
    if kind == EtherType::Ipv4 as u16 {
        return is_dns_in_ipv4(rest).then_some(Transport::PLAIN_IPV4);
    }
    core::hint::cold_path();
    frame.take::<Unaligned<EthHdr>>()?;
    let mut ip = EthHdr::LEN;
    if kind == EtherType::Ieee8021q as u16 {
        kind = frame.take::<Unaligned<VlanHdr>>()?.0.ether_type;
        ip += VlanHdr::LEN;
    }
    let udp = if kind == EtherType::Ipv4 as u16 {
        is_dns_in_ipv4(frame.peek()?).then_some(ip + Ipv4Hdr::LEN)?
    } else if kind == EtherType::Ipv6 as u16 {
        let Pair(header, udp) = frame.peek::<Pair<Ipv6Hdr, UdpHdr>>()?;
        let is_udp = header.next_hdr == UDP && header.vcf[0] >> 4 == 6;
        (is_udp && is_to_dns(udp)).then_some(ip + Ipv6Hdr::LEN)?
    } else {
        return None;
    };
    Some(Transport { ip, udp })
}

#[inline(always)]
fn is_dns_in_ipv4(Pair(ip, udp): &Pair<Ipv4Hdr, UdpHdr>) -> bool {
    // Of the flags and the offset, only "don't fragment" may be set.
    let whole = || u16::from_le_bytes(ip.frags) & !0x40 == 0;
    ip.proto == UDP && is_to_dns(udp) && ip.vihl == 0x45 && whole()
}

#[inline(always)]
fn is_to_dns(udp: &UdpHdr) -> bool {
    u16::from_le_bytes(udp.dst) == 53u16.to_be()
}

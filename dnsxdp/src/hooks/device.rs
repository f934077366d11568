//! What the kernel knows of network interfaces.

use std::io;
use std::net::IpAddr;

use nix::libc;
use rtnetlink::packet_core::Parseable;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};

use super::netlink::{Netlink, attribute, number, text, u32_at};

/// The sizes of `ifinfomsg` and `ifaddrmsg`, which come before the attributes.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const FAMILIES: [AddressFamily; 2] = [AddressFamily::Inet, AddressFamily::Inet6];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    /// Its frames start with an Ethernet header, as the responder expects.
    pub ethernet: bool,
    /// The other end, if this is a veth.
    pub peer: Option<Peer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub index: u32,
    /// The id that our network namespace has for the peer's. `None` if that is our own.
    pub namespace: Option<i32>,
}

impl Device {
    pub fn all(netlink: &mut Netlink) -> io::Result<Vec<Self>> {
        netlink.dump(&link_request(0), Self::parse)
    }

    pub fn get(netlink: &mut Netlink, index: u32) -> io::Result<Option<Self>> {
        match netlink.get(link_request(index), Self::parse) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            outcome => outcome,
        }
    }

    /// Whether it is a veth into another network namespace, as a pod's is.
    pub fn leaves_netns(&self) -> bool {
        self.peer.is_some_and(|peer| peer.namespace.is_some())
    }

    /// The addresses at the far end of a veth. Asking needs no access to that namespace's processes.
    pub fn peer_addresses(&self, netlink: &mut Netlink) -> io::Result<Vec<IpAddr>> {
        let Some(Peer {
            index,
            namespace: Some(namespace),
        }) = self.peer
        else {
            return Ok(Vec::new());
        };
        let parse = |message: &[u8]| {
            let attributes = message.get(ADDRESS_HEADER..)?;
            let bytes = attribute(attributes, libc::IFA_LOCAL)
                .or_else(|| attribute(attributes, libc::IFA_ADDRESS))?;
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().filter(|_| u32_at(message, 4) == Some(index))
        };
        let mut addresses = Vec::new();
        for family in FAMILIES {
            let mut request = AddressMessage::default();
            (request.header.family, request.header.index) = (family, index);
            request.attributes = vec![AddressAttribute::TargetNetNsId(namespace)];
            addresses.extend(netlink.dump(&RouteNetlinkMessage::GetAddress(request), parse)?);
        }
        Ok(addresses)
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let (header, attributes) = message.split_at_checked(LINK_HEADER)?;
        let kind = attribute(attributes, libc::IFLA_LINKINFO)
            .and_then(|info| text(info, libc::IFLA_INFO_KIND));
        let peer = number(attributes, libc::IFLA_LINK).filter(|_| kind == Some(b"veth"));
        Some(Self {
            index: u32_at(header, 4)?,
            name: String::from_utf8_lossy(text(attributes, libc::IFLA_IFNAME)?).into_owned(),
            mtu: number(attributes, libc::IFLA_MTU)?,
            ethernet: matches!(
                u16::from_ne_bytes([header[2], header[3]]),
                libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK
            ),
            peer: peer.map(|index| Peer {
                index,
                namespace: number(attributes, libc::IFLA_LINK_NETNSID).map(u32::cast_signed),
            }),
        })
    }
}

fn link_request(index: u32) -> RouteNetlinkMessage {
    let mut request = LinkMessage::default();
    request.header.index = index;
    request.attributes = vec![LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats])];
    RouteNetlinkMessage::GetLink(request)
}

/// The interfaces of the preferred default route: IPv4's, or else IPv6's. Empty if there is none.
pub fn default_route(netlink: &mut Netlink) -> io::Result<Vec<u32>> {
    let parse = |message: &[u8]| {
        let header = RouteHeader::parse(message).ok()?;
        let is_default = header.destination_prefix_length == 0
            && header.table == RouteHeader::RT_TABLE_MAIN
            && header.kind == RouteType::Unicast;
        let route = is_default.then(|| RouteMessage::parse(message))?.ok()?;
        let (mut metric, mut indexes) = (0, Vec::new());
        for attribute in route.attributes {
            match attribute {
                RouteAttribute::Priority(priority) => metric = priority,
                RouteAttribute::Oif(index) => indexes.push(index),
                RouteAttribute::MultiPath(hops) => {
                    indexes.extend(hops.iter().map(|hop| hop.interface_index));
                }
                _ => {}
            }
        }
        Some((metric, indexes))
    };
    for family in FAMILIES {
        let mut request = RouteMessage::default();
        request.header.address_family = family;
        let routes = netlink.dump(&RouteNetlinkMessage::GetRoute(request), parse)?;
        if let Some((_, indexes)) = routes.into_iter().min_by_key(|(metric, _)| *metric) {
            return Ok(indexes);
        }
    }
    Ok(Vec::new())
}

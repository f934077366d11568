//! Whole Ethernet frames, built and judged with etherparse and hickory, which share no code with the
//! responder.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use etherparse::{LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use hickory_proto::op::{Message, MessageType, OpCode};
use hickory_proto::rr::DNSClass;
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};

/// All of a frame but its UDP payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    pub vlan: Option<u16>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Envelope {
    /// The headers of a query from a pod to the usual DNS address.
    pub const IPV4: Self = Self {
        source_mac: [2, 0, 0, 0, 0, 2],
        destination_mac: [2, 0, 0, 0, 0, 1],
        vlan: None,
        source: SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 200, 0, 2)), 40_000),
        destination: SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10)), 53),
    };
    pub const IPV6: Self = Self {
        source: SocketAddr::new(
            IpAddr::V6(Ipv6Addr::new(0xfd00, 0x200, 0, 0, 0, 0, 0, 2)),
            40_000,
        ),
        destination: SocketAddr::new(
            IpAddr::V6(Ipv6Addr::new(0xfd00, 0x96, 0, 0, 0, 0, 0, 16)),
            53,
        ),
        ..Self::IPV4
    };

    /// A frame with finished checksums.
    pub fn around(&self, payload: &[u8]) -> Vec<u8> {
        macro_rules! add_ip {
            ($link:expr) => {
                match (self.source.ip(), self.destination.ip()) {
                    (IpAddr::V4(from), IpAddr::V4(to)) => {
                        $link.ipv4(from.octets(), to.octets(), 64)
                    }
                    (IpAddr::V6(from), IpAddr::V6(to)) => {
                        $link.ipv6(from.octets(), to.octets(), 64)
                    }
                    _ => panic!("the addresses are of two families"),
                }
            };
        }
        let link = PacketBuilder::ethernet2(self.source_mac, self.destination_mac);
        let ip = match self.vlan {
            Some(id) => add_ip!(link.single_vlan(VlanId::try_new(id).expect("a VLAN id"))),
            None => add_ip!(link),
        };
        let mut frame = Vec::new();
        let udp = ip.udp(self.source.port(), self.destination.port());
        udp.write(&mut frame, payload).expect("the payload fits");
        frame
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            source_mac: self.destination_mac,
            destination_mac: self.source_mac,
            source: self.destination,
            destination: self.source,
            ..self
        }
    }
}

/// What a UDP checksum field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Finished,
    /// The sum of the pseudo-header, for a NIC to finish.
    Unfinished,
    Absent,
    Wrong,
}

/// A plain UDP datagram.
#[derive(Debug)]
pub struct Datagram {
    pub envelope: Envelope,
    pub checksum: Checksum,
    pub payload: Vec<u8>,
    /// How many bytes follow the IP packet.
    pub padding: usize,
}

impl Datagram {
    pub fn decode(frame: &[u8]) -> Result<Self> {
        let packet = SlicedPacket::from_ethernet(frame)?;
        let (Some(LinkSlice::Ethernet2(link)), Some(net), Some(TransportSlice::Udp(udp))) =
            (&packet.link, &packet.net, &packet.transport)
        else {
            bail!("no whole UDP datagram");
        };
        let header = udp.to_header();
        let (from, to, finished): (IpAddr, IpAddr, _) = match net {
            NetSlice::Ipv4(ip) => {
                let (ip, plain) = (ip.header().to_header(), ip.extensions().is_empty());
                ensure!(plain && ip.options.is_empty(), "IPv4 options");
                ensure!(
                    same_sum(ip.header_checksum, ip.calc_header_checksum()),
                    "IP checksum"
                );
                let sum = header.calc_checksum_ipv4(&ip, udp.payload())?;
                (ip.source.into(), ip.destination.into(), sum)
            }
            NetSlice::Ipv6(ip) => {
                ensure!(ip.extensions().is_empty(), "IPv6 extensions");
                let ip = ip.header().to_header();
                let sum = header.calc_checksum_ipv6(&ip, udp.payload())?;
                (ip.source.into(), ip.destination.into(), sum)
            }
            NetSlice::Arp(_) => bail!("ARP"),
        };
        let ip_payload = net.ip_payload_ref().context("no IP")?.payload;
        ensure!(
            ip_payload.len() == usize::from(header.length),
            "the lengths disagree"
        );
        let tags = packet.vlan_ids();
        ensure!(tags.len() <= 1, "two VLAN tags");
        Ok(Self {
            envelope: Envelope {
                source_mac: link.source(),
                destination_mac: link.destination(),
                vlan: tags.first().map(|id| id.value()),
                source: SocketAddr::new(from, header.source_port),
                destination: SocketAddr::new(to, header.destination_port),
            },
            checksum: match header.checksum {
                0 => Checksum::Absent,
                sum if sum == finished => Checksum::Finished,
                sum if sum == pseudo_header_sum(from, to, header.length) => Checksum::Unfinished,
                _ => Checksum::Wrong,
            },
            payload: udp.payload().to_vec(),
            padding: frame.as_ptr_range().end.addr() - ip_payload.as_ptr_range().end.addr(),
        })
    }
}

/// Compares checksums, for which 0 and 0xffff are both zero in one's complement.
fn same_sum(one: u16, other: u16) -> bool {
    one % 0xffff == other % 0xffff
}

pub fn pseudo_header_sum(from: IpAddr, to: IpAddr, udp_length: u16) -> u16 {
    let words = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_compatible().segments(),
        IpAddr::V6(address) => address.segments(),
    };
    let all = [words(from), words(to), [17, udp_length, 0, 0, 0, 0, 0, 0]];
    all.as_flattened().iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(*word);
        sum + u16::from(carry)
    })
}

/// Decodes a message that has nothing after it.
pub fn whole_message(payload: &[u8]) -> Result<Message> {
    let mut decoder = BinDecoder::new(payload);
    let message = Message::read(&mut decoder)?;
    ensure!(decoder.is_empty(), "bytes follow the message");
    Ok(message)
}

/// Checks all that holds for any reply of the kernel, whatever its records, and that `query` was
/// one that may be answered. Returns the reply, without its OPT record.
pub fn judge_reply(query: &[u8], reply: &[u8]) -> Result<Message> {
    let query = Datagram::decode(query).context("the query's frame")?;
    let reply = Datagram::decode(reply).context("the reply's frame")?;
    let optional = query.envelope.source.is_ipv4() && query.checksum == Checksum::Absent;
    let sound = matches!(query.checksum, Checksum::Finished | Checksum::Unfinished);
    ensure!(sound || optional, "a damaged query was answered");
    ensure!(
        [53, 5353].contains(&query.envelope.destination.port()),
        "another port was answered"
    );
    ensure!(
        reply.envelope == query.envelope.reversed(),
        "{:?}",
        reply.envelope
    );
    ensure!(
        reply.checksum == Checksum::Finished,
        "the checksum is {:?}",
        reply.checksum
    );
    ensure!(reply.padding == 0, "bytes follow the packet");
    judge_payload(&query.payload, &reply.payload)
}

/// Like [`judge_reply`], for the DNS messages alone.
pub fn judge_payload(query: &[u8], reply: &[u8]) -> Result<Message> {
    let (plain_query, opt, limit) = without_opt(query)?;
    let asked = whole_message(&plain_query).context("the query")?;
    ensure!(reply.len() <= limit, "{} bytes exceed {limit}", reply.len());
    let mut plain_reply = reply
        .strip_suffix(opt)
        .context("the OPT record differs")?
        .to_vec();
    ensure!(
        plain_reply.get(12..plain_query.len()) == plain_query.get(12..),
        "the question differs"
    );
    plain_reply[11] = plain_reply[11].wrapping_sub(query[11]);
    let answer = whole_message(&plain_reply).context("the reply")?;

    let (ask, got) = (&asked.metadata, &answer.metadata);
    ensure!(ask.message_type == MessageType::Query && ask.op_code == OpCode::Query);
    ensure!(matches!(&asked.queries[..], [one] if one.query_class() == DNSClass::IN));
    ensure!(answer.queries == asked.queries && answer.edns.is_none());
    ensure!(got.id == ask.id && got.op_code == OpCode::Query);
    ensure!(got.message_type == MessageType::Response && got.authoritative);
    ensure!(!got.truncation && !got.recursion_available && !got.authentic_data);
    ensure!(got.recursion_desired == ask.recursion_desired);
    ensure!(got.checking_disabled == ask.checking_disabled);
    Ok(answer)
}

/// Splits a query's OPT record off, and gives the size that a reply may have. The record is checked
/// here, since hickory is stricter about an option's contents than CoreDNS is.
fn without_opt(query: &[u8]) -> Result<(Vec<u8>, &[u8], usize)> {
    let mut end = 12;
    while let Some(len @ 1..64) = query.get(end) {
        end += usize::from(*len) + 1;
    }
    let (plain, opt) = query.split_at_checked(end + 5).context("no question")?;
    ensure!(
        plain[end] == 0 && plain[4..11] == [0, 1, 0, 0, 0, 0, 0],
        "no plain query"
    );
    let mut plain = plain.to_vec();
    match (std::mem::take(&mut plain[11]), opt) {
        (0, []) => Ok((plain, opt, 512)),
        (
            1,
            [
                0,
                0,
                41,
                high,
                low,
                0,
                0,
                0 | 0x80,
                0,
                len_high,
                len_low,
                options @ ..,
            ],
        ) => {
            ensure!(options.len() == usize::from(u16::from_be_bytes([*len_high, *len_low])));
            let mut options = options;
            while let [0, 3 | 10 | 12, high, low, rest @ ..] = options {
                let len = usize::from(u16::from_be_bytes([*high, *low]));
                options = rest.get(len..).context("an option is cut short")?;
            }
            ensure!(options.is_empty(), "CoreDNS would not echo this option");
            Ok((
                plain,
                opt,
                usize::from(u16::from_be_bytes([*high, *low])).clamp(512, 1232),
            ))
        }
        _ => bail!("no plain OPT record"),
    }
}

/// A query with recursion desired, from raw labels.
pub fn raw_query<'a>(labels: impl IntoIterator<Item = &'a [u8]>, kind: u16) -> Vec<u8> {
    let mut query = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in labels {
        query.push(label.len().try_into().expect("a short label"));
        query.extend(label);
    }
    query.push(0);
    query.extend([kind, 1].map(u16::to_be_bytes).as_flattened());
    query
}

/// Adds an OPT record with these options to a query.
pub fn with_edns(mut query: Vec<u8>, size: u16, options: &[(u16, &[u8])]) -> Vec<u8> {
    let length = |bytes: &[u8]| {
        u16::try_from(bytes.len())
            .expect("a short option")
            .to_be_bytes()
    };
    let encode = |(code, data): &(u16, &[u8])| [&code.to_be_bytes(), &length(data), *data].concat();
    let options: Vec<u8> = options.iter().flat_map(encode).collect();
    query[11] += 1;
    query.extend(
        [
            &[0, 0, 41],
            &size.to_be_bytes()[..],
            &[0; 4],
            &length(&options),
            &options,
        ]
        .concat(),
    );
    query
}

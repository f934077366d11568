//! Random questions: names that exist, near misses, and odd ways to ask.

use std::net::IpAddr;

use dnsxdp_tests::RecordType::{self, A, AAAA, PTR, SRV};
use dnsxdp_tests::objects::Kind;
use fastrand::Rng;
use hickory_proto::rr::Name;

use super::world::{HOSTS, NAMESPACES, PORTS, SERVICES, World, pick, pod_address};

const RARE_TYPES: [u16; 12] = [2, 5, 6, 12, 13, 15, 16, 43, 64, 65, 255, 257];

#[derive(Debug)]
pub struct Question {
    /// The name, in lower case.
    pub name: String,
    pub kind: RecordType,
    /// The largest reply that the query allows.
    pub limit: usize,
    /// Whether the query has only what resolvers and `dig` send, so that the kernel may not pass it
    /// as odd.
    pub plain: bool,
    pub bytes: Vec<u8>,
}

impl Question {
    /// `place` becomes the low byte of the query's id.
    pub fn random(rng: &mut Rng, world: &World, place: u8) -> Self {
        let (name, kind) = loop {
            let (mut name, kind) = likely(rng, world);
            if rng.u8(..4) == 0 {
                name = near_miss(rng, &name);
            }
            if name.len() <= 253 && name.split('.').all(|label| (1..64).contains(&label.len())) {
                break (name, kind);
            }
        };
        let kind = match rng.u8(..10) {
            0 => pick(rng, &RARE_TYPES).into(),
            1 => pick(rng, &[A, AAAA, SRV]),
            _ => kind,
        };

        // RD, AD and CD at random.
        let edns = rng.bool();
        let mut bytes = vec![rng.u8(..), place, rng.u8(..2), rng.u8(..4) << 4];
        bytes.extend([0, 1, 0, 0, 0, 0, 0, edns.into()]);
        let mixed = rng.u8(..3) == 0;
        for label in name.split('.') {
            bytes.push(label.len().try_into().unwrap());
            let case = |byte: u8| {
                if mixed && rng.bool() {
                    byte.to_ascii_uppercase()
                } else {
                    byte
                }
            };
            bytes.extend(label.bytes().map(case));
        }
        bytes.push(0);
        bytes.extend(u16::from(kind).to_be_bytes());
        bytes.extend([0, 1]);
        let (limit, plain) = if edns {
            add_opt(rng, &mut bytes)
        } else {
            (512, true)
        };
        Self {
            name,
            kind,
            limit,
            plain,
            bytes,
        }
    }
}

/// Returns the largest reply that the OPT record allows, and whether resolvers send such a record.
fn add_opt(rng: &mut Rng, bytes: &mut Vec<u8>) -> (usize, bool) {
    const COOKIE: &[u8] = b"\0\x0a\0\x08cookie!!";
    const OTHERS: [&[u8]; 6] = [
        b"\0\x03\0\0",                       // NSID
        b"\0\x08\0\x07\0\x01\x18\0\x0a\0\0", // client subnet
        b"\0\x09\0\0",                       // expire
        b"\0\x0b\0\0",                       // keepalive
        b"\0\x0c\0\x05\0\0\0\0\0",           // padding
        b"\xfd\xe9\0\x01x",                  // for local use
    ];
    let size: u16 = pick(rng, &[0, 511, 512, 700, 1232, 1232, 1400, 4096]);
    let mut options = if rng.bool() {
        COOKIE.to_vec()
    } else {
        Vec::new()
    };
    let plain = rng.u8(..4) > 0;
    if !plain {
        options.extend(pick(rng, &OTHERS));
    }
    bytes.extend([0, 0, 41]);
    bytes.extend(size.to_be_bytes());
    bytes.extend([
        0,
        0,
        pick(rng, &[0, 0x80]),
        0,
        0,
        options.len().try_into().unwrap(),
    ]);
    bytes.extend(options);
    (usize::from(size).clamp(512, 1232), plain)
}

/// A name that may well exist, with the type that it would be asked for.
fn likely(rng: &mut Rng, world: &World) -> (String, RecordType) {
    let slice = rng
        .choice(world.slices.values())
        .filter(|_| rng.u8(..8) > 0);
    let (service, namespace) = slice.map_or_else(
        || (pick(rng, &SERVICES), pick(rng, &NAMESPACES)),
        |slice| (slice.service.as_str(), slice.namespace.as_str()),
    );
    let own = format!("{service}.{namespace}.svc.cluster.local");
    let endpoint = slice.and_then(|slice| rng.choice(&slice.endpoints));
    let address = match (endpoint, world.kind(namespace, service)) {
        (_, Some(Kind::ClusterIp(addresses))) if rng.bool() => pick(rng, addresses),
        (Some(endpoint), _) => pick(rng, &endpoint.addresses),
        (None, _) => pod_address(rng, false),
    };
    let dashed = address.to_string().replace(['.', ':'], "-");
    let family = pick(rng, &[A, A, AAAA]);
    match rng.u8(..20) {
        0..8 => {
            let hostname = endpoint.and_then(|endpoint| endpoint.hostname.as_deref());
            let pod = endpoint.and_then(|endpoint| endpoint.pod.as_deref());
            let any = pick(rng, &HOSTS);
            let hosts = [hostname.or(pod), hostname, pod, Some(any)];
            (
                format!("{}.{own}", pick(rng, &hosts).unwrap_or(&dashed)),
                family,
            )
        }
        8..11 => (own, family),
        11 | 12 => (own, SRV),
        13..16 => {
            let port = slice.and_then(|slice| rng.choice(&slice.ports)).copied();
            let (port, protocol, _) = port.unwrap_or_else(|| pick(rng, &PORTS));
            (format!("_{port}._{}.{own}", protocol.to_lowercase()), SRV)
        }
        16..19 => (reverse(address), PTR),
        _ => {
            let pod = format!("{dashed}.{namespace}.pod");
            let search = format!("api.example.com.{namespace}.svc");
            let stems = [
                &pod,
                &search,
                "api.example.com",
                "ns.dns",
                "dns-version",
                "svc",
                "pod",
            ];
            (format!("{}.cluster.local", pick(rng, &stems)), family)
        }
    }
}

pub fn reverse(address: IpAddr) -> String {
    Name::from(address)
        .to_ascii()
        .trim_end_matches('.')
        .to_owned()
}

fn near_miss(rng: &mut Rng, name: &str) -> String {
    let mut labels: Vec<String> = name.split('.').map(str::to_owned).collect();
    let at = rng.usize(..labels.len());
    let word = pick(
        rng,
        &[
            "svc", "pod", "dns", "default", "web", "_tcp", "cluster", "0",
        ],
    );
    match rng.u8(..7) {
        0 => drop(labels.remove(at)),
        1 => labels.insert(at, word.to_owned()),
        2 => word.clone_into(&mut labels[at]),
        3 => labels[at].push(pick(rng, &['0', '-', '_', 's'])),
        4 => drop(labels[at].pop()),
        5 => labels[at] = labels[at].replace('_', ""),
        // What a search path makes of a name.
        _ => {
            labels.truncate(at + 1);
            let path = [
                "default.svc.cluster.local",
                "svc.cluster.local",
                "cluster.local",
            ];
            labels.push(pick(rng, &path).to_owned());
        }
    }
    labels.join(".")
}

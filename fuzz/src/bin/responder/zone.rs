//! The responder's maps in plain memory, with a name of each shape, and the right answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};

use dnsxdp_ebpf::hash::stem_words;
use dnsxdp_ebpf::layout::{
    self, Address, Answer, Chunk, Head, Interface, LargeRecord, Name, Network, Pointer, Record,
    Role, STEM_WORDS, Settings, Suffix, flag,
};
use dnsxdp_ebpf::responder::{Maps, TYPE_PTR, TYPE_SRV};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;

pub const INTERFACE: u32 = 7;
const SEED: u64 = 0x5eed_5eed_5eed_5eed;
const SERVICE: &str = "db.ns.svc";

pub struct Zone {
    pub settings: Box<Settings>,
    fast_table: Box<Chunk>,
    records: BTreeMap<u64, (Record, LargeRecord)>,
    pointers: BTreeMap<u64, Pointer>,
    answers: BTreeMap<u64, Answer>,
    expected: BTreeMap<(Vec<Vec<u8>>, RecordType), BTreeSet<String>>,
}

fn labels(name: &str) -> Vec<Vec<u8>> {
    name.split('.').map(Vec::from).collect()
}

fn wire(name: &str) -> Vec<u8> {
    let label = |label: Vec<u8>| [vec![label.len().try_into().unwrap()], label].concat();
    labels(name).into_iter().flat_map(label).collect()
}

fn key(stem: &str) -> u64 {
    layout::key(SEED, &wire(stem))
}

impl Zone {
    pub fn new() -> Self {
        let mut settings: Box<Settings> = bytemuck::zeroed_box();
        (settings.lease, settings.seed, settings.ttl) = (2, SEED, 30);
        settings.flags = flag::ALL_TYPES | flag::DENY;
        settings.first_ipv4.address = layout::mapped([10, 96, 0, 10]);
        settings.first_ipv4.roles = Role::Pod as u64;
        settings.domain = Suffix::new(b"\x07cluster\x05local\0").unwrap();
        settings.arpa = Suffix::new(b"\x04arpa\0").unwrap();
        settings.allow_ipv4.list.fill(Network::NONE);
        settings.interfaces[Interface::slot(INTERFACE, 0)] =
            Interface::new(INTERFACE, Role::Pod, 1500, false).0;
        let (word, bit) = layout::service_bit(key(SERVICE));
        settings.service_bits[word] = bit;

        let mut zone = Self {
            settings,
            fast_table: bytemuck::zeroed_box(),
            records: BTreeMap::new(),
            pointers: BTreeMap::new(),
            answers: BTreeMap::new(),
            expected: BTreeMap::new(),
        };
        for len in 1..=63 {
            zone.add_addresses(&"a".repeat(len), 1, 0);
        }
        zone.add_addresses(&["l"; 115].join("."), 1, 1);
        for (host, ipv4, ipv6) in [
            ("b", 1, 1),
            ("c", 0, 1),
            ("d", 4, 0),
            ("e", 29, 17),
            ("f", 76, 44),
        ] {
            zone.add_addresses(host, ipv4, ipv6);
        }
        zone.add_prebuilt();
        zone
    }

    fn add_addresses(&mut self, host: &str, ipv4: u8, ipv6: u8) {
        let stem = format!("{host}.{SERVICE}");
        let (full, key, number) = (
            format!("{stem}.cluster.local"),
            key(&stem),
            self.records.len().to_le_bytes()[0],
        );
        let v4: Vec<_> = (0..ipv4).map(|last| [10, 1, number, last]).collect();
        let v6: Vec<_> = (0..ipv6)
            .map(|last| [[0xfd, number, 1, last]; 4].concat().try_into().unwrap())
            .collect();
        let name = Name {
            full: &full,
            stem: &stem,
        };
        self.records.insert(
            key,
            (
                Record::new(name, &v4, &v6),
                LargeRecord::new(name, &v4, &v6),
            ),
        );
        if ipv4 == 1 && stem.len() + 1 < STEM_WORDS * 8 {
            let (slot, wire) = (&mut self.fast_table[layout::slot_of(key, 0)], wire(&stem));
            let mut words = stem_words(&wire);
            slot.stem = std::array::from_fn(|_| words.next().unwrap_or(0));
            slot.head = Head::new(key, v4[0], ipv6 > 0).0;
        }
        let text = v4
            .into_iter()
            .map(|address| Ipv4Addr::from(address).to_string());
        self.expected
            .insert((labels(&full), RecordType::A), text.collect());
        let text = v6
            .into_iter()
            .map(|address| Ipv6Addr::from(address).to_string());
        self.expected
            .insert((labels(&full), RecordType::AAAA), text.collect());
    }

    fn add_prebuilt(&mut self) {
        const TARGET: &str = "a.db.ns.svc.cluster.local";
        let record = |kind: u16, numbers: &[u8]| {
            let data = [numbers, &wire(TARGET), &[0]].concat();
            let start = [0xc00c, kind, 1, 0, 30, data.len().try_into().unwrap()];
            [start.map(u16::to_be_bytes).as_flattened(), &data].concat()
        };
        let name = Name {
            full: "_p._tcp.db.ns.svc.cluster.local",
            stem: "_p._tcp.db.ns.svc",
        };
        let answer = Answer::new(name, 1, 0, &record(TYPE_SRV, &[0, 0, 0, 100, 0, 80]));
        self.answers.insert(
            layout::answer_key(key(name.stem), TYPE_SRV),
            answer.unwrap(),
        );
        self.expected.insert(
            (labels(name.full), RecordType::SRV),
            [format!("0 100 80 {TARGET}.")].into(),
        );

        let name = Name {
            full: "0.0.1.10.in-addr.arpa",
            stem: "0.0.1.10.in-addr",
        };
        self.pointers.insert(
            key(name.stem),
            Pointer::new(name, 1, 0, &record(TYPE_PTR, &[])).unwrap(),
        );
        self.expected.insert(
            (labels(name.full), RecordType::PTR),
            [format!("{TARGET}.")].into(),
        );
    }

    pub fn check(&self, reply: &Message) {
        let (name, kind) = (reply.queries[0].name(), reply.queries[0].query_type());
        let asked: Vec<_> = name.iter().map(<[u8]>::to_ascii_lowercase).collect();
        let got: BTreeSet<_> = reply
            .answers
            .iter()
            .map(|record| record.data.to_string())
            .collect();
        assert_eq!(got.len(), reply.answers.len());
        assert!(
            reply
                .answers
                .iter()
                .all(|record| record.name == *name && record.ttl == 30)
        );
        let soa = reply
            .authorities
            .iter()
            .map(|record| record.to_string().to_lowercase());
        let usual = "cluster.local. 30 in soa ns.dns.cluster.local. hostmaster.cluster.local. 0 7200 1800 86400 30";
        assert!(soa.eq(got.is_empty().then_some(usual)));

        if reply.metadata.response_code == ResponseCode::NoError {
            return assert_eq!(self.expected.get(&(asked, kind)), Some(&got));
        }
        assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
        assert!(
            got.is_empty() && matches!(kind, RecordType::A | RecordType::AAAA | RecordType::SRV)
        );
        let stem = asked
            .strip_suffix(&labels("cluster.local")[..])
            .expect("a name under the domain");
        match stem.last().map(Vec::as_slice) {
            Some(b"svc") => assert!(stem.len() >= 3 && !stem.ends_with(&labels(SERVICE))),
            last => assert!(!matches!(
                last,
                None | Some(b"pod" | b"dns" | b"dns-version")
            )),
        }
    }
}

impl Maps for Zone {
    fn now(&self) -> u64 {
        1
    }

    fn settings(&self) -> Option<&Settings> {
        Some(&self.settings)
    }

    fn dns_address(&self, _: &Address) -> u64 {
        Role::Pod as u64
    }

    fn chunk(&self, _: &u32) -> Option<&Chunk> {
        Some(&self.fast_table)
    }

    fn record(&self, key: &u64) -> Option<&Record> {
        self.records.get(key).map(|(small, _)| small)
    }

    fn large_record(&self, key: &u64) -> Option<&LargeRecord> {
        self.records.get(key).map(|(_, large)| large)
    }

    fn pointer(&self, key: &u64) -> Option<&Pointer> {
        self.pointers.get(key)
    }

    fn answer(&self, key: &u64) -> Option<&Answer> {
        self.answers.get(key)
    }

    fn has_service(&self, asked: &u64) -> bool {
        *asked == key(SERVICE)
    }
}

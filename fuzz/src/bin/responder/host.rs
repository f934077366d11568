//! The responder on the host: its maps in plain memory, and a packet in a vector.
//!
//! The fuzzer and the test of `dnsxdp::zone::judge` both include this file.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::Zeroable;
use dnsxdp_ebpf::hash::stem_words;
use dnsxdp_ebpf::layout::{
    self, Address, Answer, CacheBlock, Chunk, Head, Interface, LargeRecord, Name, Network, Outcome,
    Pointer, Record, Role, STEM_WORDS, Settings, Slot, Suffix,
};
use dnsxdp_ebpf::raw::Frame;
use dnsxdp_ebpf::responder::{Hook, Maps, Scratch, TYPE_PTR, Transport, locate, respond};

const INTERFACE: u32 = 7;
const SEED: u64 = 0x5eed_5eed_5eed_5eed;

/// The labels of a dotted name, each after its length, without the root.
pub fn wire(name: &str) -> Vec<u8> {
    let label = |label: &str| [&[label.len().try_into().unwrap()], label.as_bytes()].concat();
    name.split('.').flat_map(label).collect()
}

fn key(stem: &str) -> u64 {
    layout::key(SEED, &wire(stem))
}

/// The maps of an agent with a lease, which serves one pod's interface.
pub struct HostMaps {
    settings: Box<Settings>,
    fast_table: Box<Chunk>,
    records: BTreeMap<u64, (Record, LargeRecord)>,
    pointers: BTreeMap<u64, Pointer>,
    answers: BTreeMap<u64, Answer>,
    services: BTreeSet<u64>,
    cache: BTreeMap<u64, CacheBlock>,
}

impl HostMaps {
    /// Empty maps for `cluster.local`, with the TTL 30 and these `Settings::flags`.
    pub fn new(flags: u64) -> Self {
        let mut settings = Box::new(Settings::zeroed());
        (settings.lease, settings.seed, settings.ttl) = (2, SEED, 30);
        (settings.negative_ttl, settings.jiffies_per_second) = (30, 1);
        settings.soa_timers = layout::soa_timers([7200, 1800, 86400, 30]);
        settings.reply_flags = layout::reply_flags(true, false);
        settings.flags = flags;
        settings.first_ipv4.address = layout::mapped([10, 96, 0, 10]);
        settings.first_ipv4.roles = Role::Pod as u64;
        settings.domain = Suffix::new(b"\x07cluster\x05local\0").unwrap();
        settings.arpa = Suffix::new(b"\x04arpa\0").unwrap();
        settings.allow_ipv4.list.fill(Network::NONE);
        settings.interfaces[Interface::slot(INTERFACE, 0)] =
            Interface::new(INTERFACE, Role::Pod, 1500, false).0;
        // A chunk is too large for a test thread's stack.
        let slots = vec![Slot::zeroed(); size_of::<Chunk>() / size_of::<Slot>()];
        Self {
            settings,
            fast_table: slots.try_into().ok().expect("one chunk"),
            records: BTreeMap::new(),
            pointers: BTreeMap::new(),
            answers: BTreeMap::new(),
            services: BTreeSet::new(),
            cache: BTreeMap::new(),
        }
    }

    pub fn add_service(&mut self, stem: &str) {
        let (word, bit) = layout::service_bit(key(stem));
        self.settings.service_bits[word] |= bit;
        self.services.insert(key(stem));
    }

    pub fn add_addresses(&mut self, name: Name, v4: &[[u8; 4]], v6: &[[u8; 16]]) {
        let (key, wire) = (key(name.stem), wire(name.stem));
        let records = (
            Record::new(name, v4, v6, 0),
            LargeRecord::new(name, v4, v6, 0),
        );
        self.records.insert(key, records);
        if v4.len() == 1 && wire.len() < STEM_WORDS * 8 {
            let slot = &mut self.fast_table[layout::slot_of(key, 0)];
            let mut words = stem_words(&wire);
            slot.stem = std::array::from_fn(|_| words.next().unwrap_or(0));
            slot.head = Head::new(key, v4[0], !v6.is_empty()).0;
        }
    }

    /// Adds SRV or PTR records in wire form. False if no map's value has room for them.
    pub fn add_prebuilt(
        &mut self,
        name: Name,
        kind: u16,
        answers: usize,
        additional: usize,
        body: &[u8],
    ) -> bool {
        let key = key(name.stem);
        if let (TYPE_PTR, Some(pointer)) = (kind, Pointer::new(name, answers, additional, body)) {
            self.pointers.insert(key, pointer);
        } else if let Some(answer) = Answer::new(name, answers, additional, body) {
            self.answers.insert(layout::answer_key(key, kind), answer);
        } else {
            return false;
        }
        true
    }

    /// Adds the blocks of a cache entry for a name outside the cluster's domain.
    pub fn add_cached(&mut self, name: &str, kind: u16, blocks: Vec<CacheBlock>) {
        let first = layout::cache_key(key(name), kind, true);
        let keys = (0..).map(|index| layout::block_key(first, index));
        self.cache.extend(keys.zip(blocks));
    }

    /// Runs the full path, with its scratch memory full of `leftover`. `None` if it is no DNS packet.
    pub fn respond(&self, packet: &mut Packet, leftover: u8) -> Option<Outcome> {
        let mut scratch = Scratch::zeroed();
        bytemuck::bytes_of_mut(&mut scratch).fill(leftover);
        let transport = locate(packet.frame())?;
        Some(respond(
            packet,
            transport,
            self,
            &self.settings,
            &mut scratch,
        ))
    }
}

impl Maps for HostMaps {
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

    fn has_service(&self, key: &u64) -> bool {
        self.services.contains(key)
    }

    fn cache_block(&self, key: &u64) -> Option<&CacheBlock> {
        self.cache.get(key)
    }

    fn touch(&self, _: &u64) {}
}

/// Where a packet's buffer has room.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Tail,
    Front,
    None,
}

pub struct Packet(pub Vec<u8>, pub Room);

impl Hook for Packet {
    fn frame(&mut self) -> Frame<'_> {
        self.0.as_mut_slice().into()
    }

    fn interface(&self) -> u32 {
        INTERFACE
    }

    fn gather(&mut self, _: Transport) -> bool {
        true
    }

    fn resize(&mut self, from: usize, to: usize) -> bool {
        let fits = to <= from || self.1 == Room::Tail;
        self.0.resize(if fits { to } else { from }, 0xee);
        fits
    }

    fn grow_at_front<const MAX: usize>(&mut self, from: usize, to: usize) -> bool {
        if self.1 == Room::Front {
            self.0.splice(..0, vec![0xee; to - from]);
            self.frame()
                .move_to_front::<MAX>(to - from, from)
                .expect("it fits");
        }
        self.1 == Room::Front
    }
}

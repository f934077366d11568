//! The responder on the host: its maps in plain memory, and a packet in a vector.
//!
//! The fuzzer and the test of `dnsxdp::zone::judge` both include this file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::Zeroable;
use dnsxdp_ebpf::hash::{BLOCK, Seed};
use dnsxdp_ebpf::layout::{
    self, Address, Answer, Chunk, Entry, EntryKey, Group, Interface, LargeAnswer, LargeRecord,
    Name, Network, Outcome, Pointer, Record, Role, Settings, Slot, Suffix,
};
use dnsxdp_ebpf::raw::Frame;
use dnsxdp_ebpf::responder::{CpuMemory, Hook, Maps, TYPE_PTR, Transport, locate, respond};

const INTERFACE: u32 = 7;
const SEED: Seed = Seed::new(1);

/// The labels of a dotted name, each after its length, and then the root.
pub fn wire(name: &str) -> Vec<u8> {
    let label = |label: &str| [&[label.len().try_into().unwrap()], label.as_bytes()].concat();
    name.split('.').flat_map(label).chain([0]).collect()
}

fn key(name: &str) -> u64 {
    SEED.hash(&wire(name))
}

/// The maps of an agent with a lease, which serves one pod's interface.
pub struct HostMaps {
    settings: Box<Settings>,
    index: Box<Group>,
    chunk: Box<Chunk>,
    /// The chunk's first free block.
    end: usize,
    records: BTreeMap<u64, (Record, LargeRecord)>,
    pointers: BTreeMap<u64, Pointer>,
    answers: BTreeMap<u64, Answer>,
    large_answers: BTreeMap<u64, LargeAnswer>,
    services: BTreeSet<u64>,
    turn: AtomicU32,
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
        Self {
            settings,
            index: Box::new([Slot::EMPTY; _]),
            // A chunk is too large for a test thread's stack.
            chunk: vec![0; size_of::<Chunk>() / 8].try_into().unwrap(),
            end: 1,
            records: BTreeMap::new(),
            pointers: BTreeMap::new(),
            answers: BTreeMap::new(),
            services: BTreeSet::new(),
            large_answers: BTreeMap::new(),
            turn: 1.into(),
        }
    }

    pub fn add_service(&mut self, name: &str) {
        let (word, bit) = layout::service_bit(key(name));
        self.settings.service_bits[word] |= bit;
        self.services.insert(key(name));
    }

    /// Adds a name to the hash maps and, if it is to be `fast`, to the fast table.
    pub fn add_addresses(&mut self, name: Name, v4: &[[u8; 4]], v6: &[[u8; 16]], fast: bool) {
        let records = (
            Record::new(name, v4, v6, 0),
            LargeRecord::new(name, v4, v6, 0),
        );
        self.records.insert(key(name.full), records);
        if fast {
            let entry = Entry::of_addresses(&wire(name.full), v4, v6, 30);
            self.add_entry(EntryKey::ADDRESSES, &entry);
        }
    }

    pub fn add_entry(&mut self, kind: u16, entry: &Entry) {
        let key = EntryKey::new(SEED.hash(entry.name()), kind);
        let mut window = self.index[key.first_slot()..].iter_mut();
        *window.find(|slot| **slot == Slot::EMPTY).unwrap() = Slot::new(key, self.end);
        let words = self.chunk[self.end * BLOCK / 8..].iter_mut();
        words
            .zip(entry.words())
            .for_each(|(place, word)| *place = word);
        self.end += entry.blocks();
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
        let key = key(name.full);
        if let (TYPE_PTR, Some(pointer)) = (kind, Pointer::new(name, answers, additional, body)) {
            self.pointers.insert(key, pointer);
        } else if let Some(answer) = Answer::new(name, answers, additional, body) {
            self.answers.insert(layout::answer_key(key, kind), answer);
        } else if let Some(answer) = LargeAnswer::new(name, answers, additional, body) {
            self.large_answers
                .insert(layout::answer_key(key, kind), answer);
        } else {
            return false;
        }
        true
    }

    /// Runs the responder, with its working memory full of `leftover`. `None` if it is no DNS packet.
    pub fn respond(&self, mut packet: &mut Packet, leftover: u8) -> Option<Outcome> {
        let mut memory = CpuMemory::zeroed();
        bytemuck::bytes_of_mut(&mut memory).fill(leftover);
        let datagram = locate(packet.frame(), self)?;
        respond(packet, datagram, self, &self.settings, &mut memory);
        Some(memory.query.outcome())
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

    fn group(&self, _: &u32) -> Option<&Group> {
        Some(&self.index)
    }

    fn chunk(&self, _: &u32) -> Option<&Chunk> {
        Some(&self.chunk)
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

    fn large_answer(&self, key: &u64) -> Option<&LargeAnswer> {
        self.large_answers.get(key)
    }

    fn touch(&self, _: &u64, _: u64) {}

    fn count_turn(&self, _: &u32) -> u32 {
        self.turn.fetch_add(1, Relaxed)
    }
}

/// Where a packet's buffer has room.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Tail,
    Front,
    None,
}

pub struct Packet(pub Vec<u8>, pub Room);

impl Hook for &mut Packet {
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

//! Writes the fast table. It may lack a name of the zone, but never holds an outdated one.

mod heap;
mod memory;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dnsxdp_ebpf::hash::Seed;
use dnsxdp_ebpf::layout::{Entry, EntryKey, GROUP_SLOTS, MAX_GROUPS, Slot};

use crate::kernel::fast_table::{FastTable, GROUP_WORDS};
use heap::Heap;
pub(in crate::kernel) use memory::BpfMemory;
use memory::Memory;

/// The names of the zone that the index is sized for: as many pods as Kubernetes supports.
const ZONE_NAMES: usize = 150_000;

/// The number of groups in an index for these limits. At most two thirds of its slots get used.
pub(in crate::kernel) fn index_groups(max_records: u32, cache_size: u32) -> usize {
    let names = ZONE_NAMES.min(max_records as usize) + cache_size as usize;
    let groups = (names * 3 / 2).div_ceil(GROUP_SLOTS);
    groups.next_power_of_two().min(MAX_GROUPS)
}

/// The zone's writer and the cache's share the table.
#[derive(Clone)]
pub(in crate::kernel) struct SharedTable(Arc<Mutex<FastWriter<BpfMemory>>>);

impl SharedTable {
    pub fn new(writer: FastWriter<BpfMemory>) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }

    pub fn lock(&self) -> MutexGuard<'_, FastWriter<BpfMemory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the zone or the cache has in the table.
#[derive(Clone, Copy, Default)]
pub(in crate::kernel) struct Share {
    pub entries: usize,
    pub blocks: usize,
}

pub(in crate::kernel) struct FastWriter<M: Memory> {
    pub table: FastTable<M::Words>,
    memory: M,
    heap: Heap,
    zone: Share,
    pub cache: Share,
    /// Leaves slots for the cache, and keeps the index from getting crowded.
    max_zone_entries: usize,
}

impl<M: Memory> FastWriter<M> {
    pub fn new(memory: M, index: M::Words, seed: Seed, cache_size: u32) -> Self {
        let slots = index.len() / GROUP_WORDS * GROUP_SLOTS;
        let chunks = Vec::new();
        Self {
            table: FastTable {
                seed,
                index,
                groups: 1,
                chunks,
            },
            memory,
            heap: Heap::default(),
            zone: Share::default(),
            cache: Share::default(),
            max_zone_entries: (slots * 3 / 4).saturating_sub(cache_size as usize),
        }
    }

    /// Gives `key` this entry, or none. Returns false if it has none afterwards, as for lack of room.
    pub fn set(&mut self, key: EntryKey, entry: Option<&Entry>) -> bool {
        let old = self.table.find(key).map(|(_, old)| old);
        if old.as_ref() == entry {
            return entry.is_some();
        }
        if old.is_none() {
            self.make_room();
        }
        let is_zone = key.kind() == EntryKey::ADDRESSES;
        let is_free = |slot: &AtomicU64| Slot(slot.load(Acquire)) == Slot::EMPTY;
        let has_slot = old.is_some()
            || self.table.window(key).iter().any(is_free)
                && (!is_zone || self.zone.entries < self.max_zone_entries);
        let new = entry.filter(|_| has_slot).and_then(|entry| {
            let place = self.store(entry, is_zone)?;
            Some((Slot::new(key, place), entry.blocks()))
        });

        let slot = match &old {
            Some(_) => self.table.find(key).map(|(slot, _)| slot),
            None => self.table.window(key).iter().find(|slot| is_free(slot)),
        };
        let Some(slot) = slot else {
            return false;
        };
        // A responder that sees the new slot sees the whole entry.
        let replaced = Slot(slot.swap(new.map_or(Slot::EMPTY, |it| it.0).0, Release));
        let share = if is_zone {
            &mut self.zone
        } else {
            &mut self.cache
        };
        if let Some((_, blocks)) = new {
            share.entries += 1;
            share.blocks += blocks;
        }
        if let Some(old) = old {
            share.entries -= 1;
            share.blocks -= old.blocks();
            (self.heap).retire(replaced.place(), old.blocks(), &self.memory);
        }
        new.is_some()
    }

    /// Doubles the groups in use while a quarter of their slots are taken. Few groups stay in the
    /// CPU's caches, and a sparse one has most names in their first slot.
    fn make_room(&mut self) {
        let FastTable { index, groups, .. } = &self.table;
        let (old, words) = (*groups, groups * GROUP_WORDS);
        let entries = self.zone.entries + self.cache.entries;
        if entries < old * GROUP_SLOTS / 4 || words == index.len() {
            return;
        }
        // A name keeps its place within its group, and is in both groups while the mask changes.
        let moves = |at: &usize| {
            let key = self.table.read(&index[*at]).map(|(key, _)| key);
            key.is_some_and(|key| key.group(old as u64) != 0)
        };
        let moving: Vec<_> = (0..words).filter(moves).collect();
        for &at in &moving {
            index[words + at].store(index[at].load(Acquire), Release);
        }
        self.memory.publish(old * 2);
        for at in moving {
            index[at].store(Slot::EMPTY.0, Release);
        }
        self.table.groups *= 2;
    }

    /// Writes an entry where no responder is reading, and returns its place.
    fn store(&mut self, entry: &Entry, is_zone: bool) -> Option<usize> {
        let place = self.heap.allocate(entry.blocks()).or_else(|| {
            let number = self.table.chunks.len();
            // The cache's memory is set aside, and the zone's names are in `records` too.
            self.table
                .chunks
                .push(self.memory.add_chunk(number, !is_zone)?);
            self.heap.add_chunk(number);
            self.heap.allocate(entry.blocks())
        })?;
        for (word, value) in self.table.words(place)?.iter().zip(entry.words()) {
            word.store(value, Release);
        }
        Some(place)
    }
}

//! Writes the fast table, which the responder tries before `records`. The table may lack a name,
//! but never holds an outdated one. `dnsxdp_ebpf::layout` has its layout and its reader.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, ArrayOfMaps, IterableMap, MapData};
use dnsxdp_ebpf::hash::hash;
use dnsxdp_ebpf::layout::{CHUNK_SLOTS, Chunk, Head, MAX_CHUNKS, PROBES, Slot, chunk_of, slot_of};

use crate::kernel::mapping::{BPF_F_MMAPABLE, Mapping, setting};
use crate::kernel::memory::Budget;
use crate::kernel::pins::{Pins, chunk_pin};

#[cfg(test)]
mod tests;

const SLOT_WORDS: usize = size_of::<Slot>() / 8;

/// Where the chunks lie: in BPF maps, or on the heap in tests.
pub(super) trait Memory {
    type Chunk: Deref<Target = [AtomicU64]>;

    /// Makes a chunk of empty slots.
    fn allocate(&mut self, index: usize) -> Result<Self::Chunk>;

    /// Tells readers how many chunks there are.
    fn publish(&self, chunks: usize);
}

pub(super) struct BpfMemory {
    pub settings: Arc<Mapping>,
    pub chunks: ArrayOfMaps<MapData, Array<MapData, Chunk>>,
    pub pins: Pins,
    pub budget: Budget,
}

impl Memory for BpfMemory {
    type Chunk = Mapping;

    fn allocate(&mut self, index: usize) -> Result<Mapping> {
        // The table doubles, so the first new chunk asks for all of them.
        ensure!(
            !index.is_power_of_two() || self.budget.allows(index * size_of::<Chunk>()),
            "the fast table can't grow within the agent's memory limit"
        );
        self.budget.charge(size_of::<Chunk>());
        let chunk = Array::create(1, BPF_F_MMAPABLE).context("growing the fast table")?;
        (self.chunks.set(index.try_into()?, &chunk, 0)).context("adding to the fast table")?;
        self.pins.add(chunk_pin(index), chunk.map())?;
        // `PinDir::keep` tries again after a failure, and reports it.
        let _ = self.pins.restore();
        Mapping::new::<Chunk>(chunk.map())
    }

    fn publish(&self, chunks: usize) {
        self.settings.set(setting!(chunk_mask), chunks as u64 - 1);
    }
}

/// A hash table with linear probing, which readers search without a lock.
pub(super) struct FastTable<M: Memory> {
    memory: M,
    seed: u64,
    chunks: Vec<M::Chunk>,
    /// The number of slots in use.
    len: usize,
    /// Names that found no slot. They get another try when the table grows.
    overflow: HashMap<u64, Slot>,
    /// Lowered if memory runs out, so that not every insertion tries to grow again.
    max_chunks: usize,
}

impl<M: Memory> FastTable<M> {
    pub fn new(memory: M, seed: u64) -> Result<Self> {
        let mut table = Self {
            memory,
            seed,
            chunks: Vec::new(),
            len: 0,
            overflow: HashMap::new(),
            max_chunks: MAX_CHUNKS,
        };
        table.grow(1)?;
        Ok(table)
    }

    /// Adds or replaces the name whose stem hashes to `key`.
    pub fn set(&mut self, key: u64, slot: &Slot) {
        self.overflow.remove(&key);
        if let Some(index) = self.find(key) {
            let chunk = self.chunk(key);
            if chunk.slot(index).stem == slot.stem {
                return chunk.set_head(index, Head(slot.head));
            }
            self.remove(key);
        }
        // Above a load of 60%, too many names lie far from their first slot or find none.
        let count = self.chunks.len();
        if self.len * 5 > count * CHUNK_SLOTS * 3
            && count < self.max_chunks
            && let Err(error) = self.grow(count * 2)
        {
            tracing::warn!("some names will be answered more slowly: {error:#}");
            self.max_chunks = count;
        }
        self.insert(key, slot);
    }

    pub fn remove(&mut self, key: u64) {
        self.overflow.remove(&key);
        let Some(mut hole) = self.find(key) else {
            return;
        };
        self.len -= 1;
        let chunk = self.chunk(key);
        chunk.set_head(hole, Head::EMPTY);
        // An empty slot ends a search, so shift back each name whose search would cross the hole.
        let mut index = hole;
        while distance(hole, index) < PROBES {
            index = (index + 1) % CHUNK_SLOTS;
            let slot = chunk.slot(index);
            if Head(slot.head) == Head::EMPTY {
                break;
            }
            if distance(slot_of(self.key_of(&slot), 0), index) >= distance(hole, index) {
                chunk.fill(hole, &slot);
                chunk.set_head(index, Head::EMPTY);
                hole = index;
            }
        }
    }

    fn insert(&mut self, key: u64, slot: &Slot) {
        let chunk = self.chunk(key);
        let free = probes(key).find(|index| chunk.head(*index) == Head::EMPTY);
        if let Some(index) = free.filter(|_| Head(slot.head) != Head::EMPTY) {
            chunk.fill(index, slot);
            self.len += 1;
        } else if self.chunks.len() < self.max_chunks {
            self.overflow.insert(key, *slot);
        }
    }

    fn find(&self, key: u64) -> Option<usize> {
        let chunk = self.chunk(key);
        probes(key).find(|index| {
            let head = chunk.head(*index);
            head != Head::EMPTY && head.is_for(key) && self.key_of(&chunk.slot(*index)) == key
        })
    }

    fn chunk(&self, key: u64) -> Slots<'_> {
        Slots(&self.chunks[chunk_of(key, self.chunks.len() as u64 - 1) as usize])
    }

    fn key_of(&self, slot: &Slot) -> u64 {
        let words = slot.stem.into_iter().take_while(|word| *word != 0);
        hash(self.seed, words)
    }

    /// Rehashes into `count` chunks. While a name moves, the responder finds it in `records`.
    fn grow(&mut self, count: usize) -> Result<()> {
        let old = self.chunks.len();
        let added = (old..count).map(|index| self.memory.allocate(index));
        let added = added.collect::<Result<Vec<_>>>()?;
        self.chunks.extend(added);
        self.memory.publish(count);
        self.len = 0;
        for chunk in 0..old {
            for slot in Slots(&self.chunks[chunk]).drain() {
                self.insert(self.key_of(&slot), &slot);
            }
        }
        for (key, slot) in std::mem::take(&mut self.overflow) {
            self.insert(key, &slot);
        }
        Ok(())
    }
}

fn probes(key: u64) -> impl Iterator<Item = usize> {
    (0..PROBES).map(move |probe| slot_of(key, probe))
}

/// The number of probes from one slot to another, wrapping at the chunk's end.
fn distance(from: usize, to: usize) -> usize {
    to.wrapping_sub(from) % CHUNK_SLOTS
}

/// The words of one chunk. Every store has release order, so readers see them in program order.
#[derive(Clone, Copy)]
struct Slots<'a>(&'a [AtomicU64]);

impl Slots<'_> {
    fn word(self, index: usize, word: usize) -> u64 {
        self.0[index * SLOT_WORDS + word].load(Ordering::Acquire)
    }

    fn head(self, index: usize) -> Head {
        Head(self.word(index, 0))
    }

    fn slot(self, index: usize) -> Slot {
        bytemuck::cast::<[u64; SLOT_WORDS], _>(std::array::from_fn(|word| self.word(index, word)))
    }

    fn set_head(self, index: usize, head: Head) {
        self.0[index * SLOT_WORDS].store(head.0, Ordering::Release);
    }

    /// Fills an empty slot. The head comes last, so a reader that sees it sees the whole stem.
    fn fill(self, index: usize, slot: &Slot) {
        for (place, word) in self.0[index * SLOT_WORDS + 1..].iter().zip(slot.stem) {
            place.store(word, Ordering::Release);
        }
        self.set_head(index, Head(slot.head));
    }

    /// Empties the chunk, and returns the slots that were in use.
    fn drain(self) -> Vec<Slot> {
        let used = (0..CHUNK_SLOTS).filter(|index| self.head(*index) != Head::EMPTY);
        let take = |index| {
            let slot = self.slot(index);
            self.set_head(index, Head::EMPTY);
            slot
        };
        used.map(take).collect()
    }
}

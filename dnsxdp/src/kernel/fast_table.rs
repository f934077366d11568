//! Searches the fast table from user space. `dnsxdp_ebpf::layout` has its layout.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use dnsxdp_ebpf::hash::{BLOCK, Seed};
use dnsxdp_ebpf::layout::{CHUNK_BLOCKS, Entry, EntryKey, Group, Slot, WINDOW};

use super::mapping::Mapping;

pub(super) const GROUP_WORDS: usize = size_of::<Group>() / 8;

/// The index and the chunks: mapped BPF arrays, or vectors in tests.
pub(super) struct FastTable<W = Mapping> {
    pub seed: Seed,
    pub index: W,
    /// The groups of the index that are in use: a power of two.
    pub groups: usize,
    pub chunks: Vec<W>,
}

impl<W: Deref<Target = [AtomicU64]>> FastTable<W> {
    /// The slots in which the responder looks for `key`.
    pub fn window(&self, key: EntryKey) -> &[AtomicU64] {
        let group = key.group(self.groups as u64 - 1) as usize;
        &self.index[group * GROUP_WORDS + key.first_slot()..][..WINDOW]
    }

    /// The slot that leads to the entry of `key`, and that entry.
    pub fn find(&self, key: EntryKey) -> Option<(&AtomicU64, Entry)> {
        let slots = self.window(key).iter();
        let mut tagged = slots.filter(|slot| Slot(slot.load(Acquire)).tag() == key.tag());
        tagged.find_map(|slot| Some((slot, self.read(slot).filter(|it| it.0 == key)?.1)))
    }

    pub fn all(&self) -> impl Iterator<Item = (EntryKey, Entry)> {
        let slots = self.index.iter().take(self.groups * GROUP_WORDS);
        slots.filter_map(|slot| self.read(slot))
    }

    /// The words of a chunk, from the block `place` on.
    pub fn words(&self, place: usize) -> Option<&[AtomicU64]> {
        let chunk = self.chunks.get(place / CHUNK_BLOCKS)?;
        Some(&chunk[place % CHUNK_BLOCKS * BLOCK / 8..])
    }

    /// `None` if the slot is empty, or changed meanwhile. No grace period waits for this reader.
    pub fn read(&self, slot: &AtomicU64) -> Option<(EntryKey, Entry)> {
        let seen = Some(Slot(slot.load(Acquire))).filter(|it| *it != Slot::EMPTY)?;
        let words = self.words(seen.place())?;
        let entry = Entry::read(|number| Some(words.get(number)?.load(Acquire)))?;
        let key = EntryKey::new(self.seed.hash(entry.name()), seen.kind());
        (slot.load(Acquire) == seen.0).then_some((key, entry))
    }
}

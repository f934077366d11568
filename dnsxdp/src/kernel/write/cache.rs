//! Writes `cache`. What to keep, and for how long, is for `upstream` to decide.

use std::ops::Deref;
use std::time::Instant;

use anyhow::Result;
use dnsxdp_ebpf::layout::{block_key, flag};

use crate::kernel::cache_entry::CacheEntry;
use crate::kernel::memory::Budget;
use crate::kernel::read::CacheReader;
use crate::kernel::tables::BPF_ANY;

/// An error from any method means that an outdated entry may be left, so the agent must exit.
pub struct CacheWriter {
    reader: CacheReader,
    entries: usize,
    budget: Budget,
}

impl Deref for CacheWriter {
    type Target = CacheReader;

    fn deref(&self) -> &CacheReader {
        &self.reader
    }
}

impl CacheWriter {
    pub(in crate::kernel) fn new(reader: CacheReader, budget: Budget) -> Self {
        Self {
            reader,
            entries: 0,
            budget,
        }
    }

    /// Adds or replaces an entry. Returns false if there is no room, and then `key` has none.
    pub fn put(&mut self, key: u64, entry: &CacheEntry, expires: Instant) -> Result<bool> {
        let old = self.table.get(key)?;
        // The estimate may be a jiffy ahead.
        let now = self.tick.estimate(&self.settings) - 1;
        let left = self
            .tick
            .count(expires.saturating_duration_since(Instant::now()));
        let blocks = entry.to_blocks(now + left, old.map_or(0, |old| old.used));
        self.set_entries(self.entries + usize::from(old.is_none()));
        // The first block comes last, so that the responder finds a new entry only when it is whole.
        let mut numbered = blocks.iter().enumerate().rev();
        let table = &mut self.reader.table;
        let stored = numbered.all(|(at, it)| table.insert(block_key(key, at), it, BPF_ANY).is_ok());
        let written = old
            .map_or(0, |old| CacheEntry::block_count(&old))
            .max(blocks.len());
        self.remove_blocks(key, if stored { blocks.len() } else { 0 }, written)?;
        Ok(stored)
    }

    pub fn remove(&mut self, key: u64) -> Result<()> {
        match self.table.get(key)? {
            Some(first) => self.remove_blocks(key, 0, CacheEntry::block_count(&first)),
            None => Ok(()),
        }
    }

    /// When a query last found the entry, on a scale of its own. Zero if none has.
    pub fn last_use(&self, key: u64) -> u64 {
        self.table.0.get(&key, 0).map_or(0, |first| first.used)
    }

    fn remove_blocks(&mut self, key: u64, from: usize, to: usize) -> Result<()> {
        for index in from..to {
            self.reader.table.remove(block_key(key, index))?;
        }
        self.set_entries(self.entries - usize::from(from == 0));
        Ok(())
    }

    fn set_entries(&mut self, entries: usize) {
        self.entries = entries;
        self.budget.set_cached(entries);
        self.settings.set_flag(flag::CACHE_IN_USE, entries != 0);
    }
}

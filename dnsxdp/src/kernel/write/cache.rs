//! Writes the cache's entries into the fast table. What to keep, and for how long, is for `upstream`
//! to decide.

use std::sync::Arc;
use std::time::Instant;

use dnsxdp_ebpf::layout::{Entry, EntryKey};
use hickory_proto::rr::RecordType;

use super::fast_table::SharedTable;
use crate::kernel::cache_entry::CacheEntry;
use crate::kernel::clock::Tick;
use crate::kernel::encode;
use crate::kernel::mapping::{Mapping, setting};
use crate::kernel::memory::Budget;
use crate::kernel::read::Cached;

/// What the entries may take on average. A denial takes about 13 blocks, and the longest reply 95.
const BLOCKS_PER_ENTRY: usize = 20;

pub struct CacheWriter {
    table: SharedTable,
    settings: Arc<Mapping>,
    tick: Tick,
    max_blocks: usize,
    budget: Budget,
}

impl CacheWriter {
    pub(in crate::kernel) fn new(
        table: SharedTable,
        settings: Arc<Mapping>,
        tick: Tick,
        cache_size: u32,
        budget: Budget,
    ) -> Self {
        Self {
            table,
            settings,
            tick,
            // Even the smallest cache has room for a few of the longest replies.
            max_blocks: (cache_size as usize + 16) * BLOCKS_PER_ENTRY,
            budget,
        }
    }

    /// The key under which the responder looks for `name`, which is whole and in lower case.
    pub fn key(&self, name: &str, kind: RecordType) -> EntryKey {
        EntryKey::new(self.settings.hash(name), kind.into())
    }

    pub fn get(&self, key: EntryKey) -> Option<Cached> {
        let now = self.tick.estimate(&self.settings);
        Cached::of(key, &self.find(key)?, self.tick, now)
    }

    /// Adds or replaces an entry. Returns false if there is no room, and then `key` has none.
    pub fn put(&mut self, key: EntryKey, entry: &CacheEntry, expires: Instant) -> bool {
        // The estimate may be a jiffy ahead.
        let now = self.tick.estimate(&self.settings) - 1;
        let left = expires.saturating_duration_since(Instant::now());
        let service = self.service_key(entry.name());
        let (used, old) = (self.find(key)).map_or((0, 0), |old| (last_use(&old), old.blocks()));
        let entry = entry.to_entry(now + self.tick.count(left), used, service);
        let fits = self.table.lock().cache.blocks - old + entry.blocks() <= self.max_blocks;
        self.set(key, Some(&entry).filter(|_| fits))
    }

    pub fn remove(&mut self, key: EntryKey) {
        self.set(key, None);
    }

    /// When a query last found the entry, on a scale of its own. Zero if none has.
    pub fn last_use(&self, key: EntryKey) -> u64 {
        self.find(key).as_ref().map_or(0, last_use)
    }

    fn find(&self, key: EntryKey) -> Option<Entry> {
        self.table.lock().table.find(key).map(|(_, entry)| entry)
    }

    fn set(&mut self, key: EntryKey, entry: Option<&Entry>) -> bool {
        let mut table = self.table.lock();
        let stored = table.set(key, entry);
        self.budget.set_cached(table.cache.entries);
        stored
    }

    /// The hash of the cluster's domain and the three labels before it, as far as `name` has them.
    fn service_key(&self, name: &[u8]) -> u64 {
        let domain = self.settings.get(setting!(domain.len)).try_into();
        let stem = &name[..name.len().saturating_sub(domain.unwrap_or(0))];
        let lengths: Vec<_> = encode::labels(stem).map(|it| it.len() + 1).collect();
        let start: usize = lengths.iter().rev().skip(3).sum();
        self.settings.seed().hash(&name[start..])
    }
}

fn last_use(entry: &Entry) -> u64 {
    entry.terms().map_or(0, |terms| terms.used)
}

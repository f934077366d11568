//! Reads entries back out of `cache`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dnsxdp_ebpf::layout::{self, CacheBlock, block_key, cache_key};
use hickory_proto::rr::RecordType;

use crate::kernel::cache_entry::CacheEntry;
use crate::kernel::clock::Tick;
use crate::kernel::encode;
use crate::kernel::mapping::{Mapping, setting};
use crate::kernel::tables::Table;
use crate::zone::Domain;

/// An entry, and its times as of the moment it was read.
pub struct Cached {
    pub entry: CacheEntry,
    /// Zero once it has expired.
    pub left: Duration,
    /// The time since a query last found it, if any has.
    pub idle: Option<Duration>,
}

pub struct CacheReader {
    pub(in crate::kernel) table: Table<CacheBlock>,
    pub(in crate::kernel) settings: Arc<Mapping>,
    pub(in crate::kernel) tick: Tick,
}

impl CacheReader {
    /// The key under which the responder looks for `name`, which is whole and in lower case.
    pub fn key(&self, name: &str, kind: RecordType, domain: &Domain) -> u64 {
        let stem = encode::stem(name, kind, domain);
        let seed = self.settings.get(setting!(seed));
        let hash = layout::key(seed, &encode::labels(stem.unwrap_or(name)));
        cache_key(hash, kind.into(), stem.is_none())
    }

    /// `None` also if the agent was replacing the entry just then.
    pub fn get(&self, key: u64) -> Result<Option<Cached>> {
        let Some(first) = self.table.get(key)? else {
            return Ok(None);
        };
        let mut blocks = vec![first];
        for index in 1..CacheEntry::block_count(&first) {
            blocks.extend(self.table.get(block_key(key, index))?);
        }
        let now = self.tick.estimate(&self.settings);
        Ok(CacheEntry::from_blocks(&blocks).map(|entry| Cached {
            entry,
            left: self.tick.span(first.expires.saturating_sub(now)),
            idle: (first.used != 0).then(|| self.tick.span(now.saturating_sub(first.used))),
        }))
    }

    /// Every entry, with its key.
    pub fn all(&self) -> Result<Vec<(u64, Cached)>> {
        let keys = self.table.keys()?.into_iter();
        let found = keys.map(|key| Ok(self.get(key)?.map(|cached| (key, cached))));
        found.filter_map(Result::transpose).collect()
    }
}

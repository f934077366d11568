//! Writes one of the zone's tables, and remembers the keys that found no room in it.

use std::collections::HashSet;

use anyhow::{Context, Result};
use aya::Ebpf;
use nix::errno::Errno;

use crate::kernel::tables::{BPF_ANY, BPF_NOEXIST, Table, Value, take_map};

/// How full a table is.
pub(super) struct Occupancy {
    pub len: usize,
    pub capacity: usize,
    /// The keys whose last write failed.
    pub left_out: HashSet<u64>,
}

impl Occupancy {
    /// Whether some key that was left out might fit now.
    pub fn can_retry(&self) -> bool {
        !self.left_out.is_empty() && self.len < self.capacity
    }
}

pub(super) struct TableWriter<V> {
    table: Table<V>,
    pub occupancy: Occupancy,
}

impl<V: Value> TableWriter<V> {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let table = Table(take_map(ebpf, V::TABLE)?);
        let occupancy = Occupancy {
            len: 0,
            capacity: table.capacity()?,
            left_out: HashSet::new(),
        };
        Ok(Self { table, occupancy })
    }

    /// Whether `key` was left out, and might fit now.
    pub fn should_retry(&self, key: u64) -> bool {
        self.occupancy.can_retry() && self.occupancy.left_out.contains(&key)
    }

    /// Returns whether the table now holds `value`. If not, it holds nothing under `key`.
    pub fn set(&mut self, key: u64, value: &V) -> Result<bool> {
        // Most writes are of new names, which take one system call in this order.
        let stored = match self.add(key, value) {
            Err(Errno::EEXIST) => {
                self.table.0.get(&key, 0).is_ok_and(|old| old == *value)
                    || self.table.insert(key, value, BPF_ANY).is_ok()
            }
            added => added.is_ok(),
        };
        if !stored {
            self.remove(key)?;
            self.occupancy.left_out.insert(key);
        }
        Ok(stored)
    }

    /// Never replaces or removes an entry. On any error but `EEXIST`, the key counts as left out.
    pub fn add(&mut self, key: u64, value: &V) -> Result<(), Errno> {
        let result = self.table.insert(key, value, BPF_NOEXIST);
        self.occupancy.len += usize::from(result.is_ok());
        match result {
            Ok(()) | Err(Errno::EEXIST) => self.occupancy.left_out.remove(&key),
            Err(_) => self.occupancy.left_out.insert(key),
        };
        result
    }

    /// An error means that an outdated record may still be served.
    pub fn remove(&mut self, key: u64) -> Result<()> {
        self.occupancy.left_out.remove(&key);
        if self.occupancy.len != 0 && self.table.remove(key)? {
            self.occupancy.len -= 1;
        }
        Ok(())
    }

    /// Removes every key that isn't in the sorted `keep`, and returns the removed keys.
    pub fn retain(&mut self, keep: &[u64]) -> Result<Vec<u64>> {
        let kept = |key: &u64| keep.binary_search(key).is_ok();
        self.occupancy.left_out.retain(kept);
        let keys = self.table.0.keys();
        let gone: Result<Vec<_>, _> = keys.filter(|key| !key.as_ref().is_ok_and(kept)).collect();
        let gone = gone.context("listing records")?;
        gone.iter().try_for_each(|key| self.remove(*key))?;
        Ok(gone)
    }
}

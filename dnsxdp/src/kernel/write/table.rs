//! Writes one of the zone's tables, grows it, and remembers the keys that found no room in it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{ArrayOfMaps, HashMap, IterableMap, MapData};
use nix::errno::Errno;

use crate::kernel::memory::{Budget, Shortage};
use crate::kernel::object::Loader;
use crate::kernel::pins::Pins;
use crate::kernel::tables::{BPF_ANY, BPF_NOEXIST, Table, Value, take_map};

/// The kernel's `htab_elem` and the key.
const ELEMENT_HEADER: usize = 56;
/// What a key takes in [`Occupancy::left_out`].
const LEFT_OUT_BYTES: usize = 16;

/// The kernel allocates a bucket of this size for each of a map's `max_entries`, used or not.
const BUCKET: usize = 16;
/// A table's `max_entries` until it first grows.
pub(in crate::kernel) const INITIAL_ENTRIES: u32 = 4096;

/// What the tables need to grow.
#[derive(Clone)]
pub(in crate::kernel) struct Supply {
    pub loader: Arc<Mutex<Loader>>,
    pub pins: Pins,
    pub budget: Budget,
}

/// How full a table is.
pub(super) struct Occupancy {
    pub len: usize,
    /// The most that the table may grow to.
    pub capacity: usize,
    /// The keys whose last write failed.
    pub left_out: HashSet<u64>,
    /// Why the last of them failed.
    pub shortage: Shortage,
    /// `None` if the table is filled whatever the budget says.
    budget: Option<Budget>,
}

impl Occupancy {
    /// Whether some key that was left out might fit now.
    pub fn can_retry(&self) -> bool {
        !self.left_out.is_empty()
            && self.len < self.capacity
            && self.budget.as_ref().is_none_or(Budget::allows_retries)
    }
}

pub(super) struct TableWriter<V> {
    table: Table<V>,
    /// Where the responder finds the table.
    holder: ArrayOfMaps<MapData, HashMap<MapData, u64, V>>,
    pub occupancy: Occupancy,
    /// A table that must grow takes at least this size, which spares a large zone many steps.
    pub expected: usize,
    supply: Supply,
}

impl<V: Value> TableWriter<V> {
    /// About what an element takes. `bpf_mem_alloc` has sizes in powers of two, and a few between.
    const COST: usize = (ELEMENT_HEADER + size_of::<V>()).next_power_of_two();

    pub fn take(ebpf: &mut Ebpf, supply: &Supply) -> Result<Self> {
        let table = Table(take_map(ebpf, V::TABLE)?);
        let mut holder: ArrayOfMaps<_, _> = take_map(ebpf, &format!("holds_{}", V::TABLE))?;
        holder.set(0, &table.0, 0).context(V::TABLE)?;
        let occupancy = Occupancy {
            len: 0,
            capacity: supply.budget.max_records as usize,
            left_out: HashSet::new(),
            shortage: supply.budget.when_full,
            budget: Some(supply.budget.clone()),
        };
        Ok(Self {
            table,
            holder,
            occupancy,
            expected: 0,
            supply: supply.clone(),
        })
    }

    /// Lets the table grow into the budget's reserve.
    pub fn essential(mut self) -> Self {
        self.occupancy.budget = None;
        self
    }

    /// Whether `key` was left out, and might fit now.
    pub fn should_retry(&self, key: u64) -> bool {
        self.occupancy.can_retry() && self.occupancy.left_out.contains(&key)
    }

    /// Returns whether the table now holds `value`. If not, it holds nothing under `key`.
    pub fn set(&mut self, key: u64, value: &V) -> Result<bool> {
        // Most writes are of new names, which take one system call in this order.
        let shortage = match self.add(key, value) {
            Ok(()) => return Ok(true),
            Err(Errno::EEXIST) if self.replace(key, value) => return Ok(true),
            Err(Errno::EEXIST) => Shortage::Memory,
            Err(_) => self.occupancy.shortage,
        };
        self.remove(key)?;
        self.leave_out(key, shortage);
        Ok(false)
    }

    fn replace(&mut self, key: u64, value: &V) -> bool {
        self.table.0.get(&key, 0).is_ok_and(|old| old == *value)
            || self.table.insert(key, value, BPF_ANY).is_ok()
    }

    /// Never replaces or removes an entry. On any error but `EEXIST`, the key counts as left out.
    pub fn add(&mut self, key: u64, value: &V) -> Result<(), Errno> {
        let result = if self.may_take(Self::COST) {
            match self.table.insert(key, value, BPF_NOEXIST) {
                Err(Errno::E2BIG) if self.occupancy.len < self.occupancy.capacity => {
                    (self.grow()).and_then(|()| self.table.insert(key, value, BPF_NOEXIST))
                }
                result => result,
            }
        } else if self.table.0.get(&key, 0).is_ok() {
            Err(Errno::EEXIST)
        } else {
            Err(Errno::ENOMEM)
        };
        if let Some(budget) = &self.occupancy.budget {
            budget.charge(result.map_or(LEFT_OUT_BYTES, |()| Self::COST));
        }
        self.occupancy.len += usize::from(result.is_ok());
        match result {
            Ok(()) | Err(Errno::EEXIST) => drop(self.occupancy.left_out.remove(&key)),
            Err(Errno::E2BIG) => self.leave_out(key, self.supply.budget.when_full),
            Err(_) => self.leave_out(key, Shortage::Memory),
        }
        result
    }

    fn may_take(&self, bytes: usize) -> bool {
        (self.occupancy.budget.as_ref()).is_none_or(|budget| budget.allows(bytes))
    }

    /// Replaces the map with a larger copy. The responder sees one or the other, and each is whole.
    fn grow(&mut self) -> Result<(), Errno> {
        let Occupancy { len, capacity, .. } = self.occupancy;
        let entries = self.expected.max(len + 1).next_power_of_two().min(capacity);
        let bytes = len * Self::COST + entries * BUCKET;
        if !self.may_take(bytes) {
            return Err(Errno::ENOMEM);
        }
        self.supply.budget.charge(bytes);
        self.move_to(entries).map_err(|error| {
            tracing::warn!("`{}` can't grow: {error:#}", V::TABLE);
            // Trying again for each record would copy the table each time.
            self.occupancy.capacity = len;
            Errno::ENOMEM
        })
    }

    fn move_to(&mut self, entries: usize) -> Result<()> {
        let mut loader = self
            .supply
            .loader
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut larger = Table(loader.new_map(V::TABLE, entries.try_into()?)?);
        for element in &self.table.0 {
            let (key, value) = element?;
            larger.insert(key, &value, BPF_NOEXIST)?;
        }
        self.holder.set(0, &larger.0, 0)?;
        self.table = larger;
        self.supply.pins.set(V::TABLE.into(), self.table.0.map())
    }

    fn leave_out(&mut self, key: u64, shortage: Shortage) {
        self.occupancy.left_out.insert(key);
        self.occupancy.shortage = shortage;
    }

    /// Leaves out entries until they make up `bytes`, which it lowers. Returns their keys.
    pub fn evict(&mut self, bytes: &mut usize) -> Result<Vec<u64>> {
        let keys = self.table.0.keys().take(bytes.div_ceil(Self::COST));
        let keys = keys
            .collect::<Result<Vec<_>, _>>()
            .context("listing records")?;
        for key in &keys {
            self.remove(*key)?;
            self.leave_out(*key, Shortage::Memory);
        }
        *bytes = bytes.saturating_sub(keys.len() * Self::COST);
        Ok(keys)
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

//! The memory that records may take. The kernel charges a map to its maker's control group, and at
//! the group's limit it kills the agent rather than fail a write.

mod cgroup;

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use cgroup::Cgroup;

const MIB: usize = 1 << 20;
/// No name takes less, with its record, its object and its share of the reserve.
const MIN_BYTES_PER_NAME: usize = 512;
/// What a name in the cache may take, in the kernel and on the heap.
const BYTES_PER_CACHED_NAME: usize = 630;
/// Kept free besides half the heap's size: a new list is held beside the objects that it replaces.
const FIXED_RESERVE: usize = 4 * MIB;
/// Lies between "add no more" and "remove some", so that records don't come and go.
const GAP: usize = MIB;
/// The writers' estimates are replaced by a measurement whenever they add up to this.
const STEP: usize = MIB / 4;

/// What there is too little of, when records are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortage {
    #[default]
    MaxRecords,
    Memory,
}

impl Shortage {
    pub fn advice(self) -> &'static str {
        match self {
            Self::MaxRecords => "raise --max-records",
            Self::Memory => "raise the agent's memory limit",
        }
    }
}

/// The account that the maps' writers share. Without a limit it refuses nothing.
#[derive(Clone)]
pub(super) struct Budget {
    /// `--max-records`, or less if the limit could never hold so many. The fast table's index is
    /// sized by it.
    pub max_records: u32,
    /// What a full table is short of.
    pub when_full: Shortage,
    account: Arc<Mutex<Account>>,
}

struct Account {
    cgroup: Option<Cgroup>,
    cache_size: usize,
    cached: usize,
    /// The bytes that records may still take.
    room: usize,
    /// The bytes that were charged since the last measurement.
    unmeasured: usize,
}

impl Budget {
    /// Leaves room for a cache of `cache_size` names.
    pub fn new(max_records: u32, cache_size: u32) -> Self {
        let cgroup = Cgroup::of_this_process();
        let limit = cgroup.as_ref().and_then(Cgroup::limit);
        let fitting = limit.and_then(|limit| u32::try_from(limit / MIN_BYTES_PER_NAME).ok());
        let fewer = fitting.filter(|fitting| *fitting < max_records);
        let account = Account {
            cgroup,
            cache_size: cache_size as usize,
            cached: 0,
            room: 0,
            unmeasured: STEP,
        };
        Self {
            max_records: fewer.unwrap_or(max_records),
            when_full: fewer.map_or(Shortage::MaxRecords, |_| Shortage::Memory),
            account: Arc::new(Mutex::new(account)),
        }
    }

    pub fn allows(&self, bytes: usize) -> bool {
        let mut account = self.lock();
        if account.unmeasured >= STEP {
            account.measure();
        }
        bytes <= account.room
    }

    /// Whether there is enough room to be worth a walk of the zone.
    pub fn allows_retries(&self) -> bool {
        self.allows(STEP)
    }

    pub fn charge(&self, bytes: usize) {
        let mut account = self.lock();
        account.room = account.room.saturating_sub(bytes);
        account.unmeasured += bytes;
    }

    /// The names in the cache are part of the measured usage, and so need no room left for them.
    pub fn set_cached(&self, names: usize) {
        self.lock().cached = names;
    }

    /// Measures, and returns the bytes that records must give back.
    pub fn excess(&self) -> usize {
        self.lock().measure()
    }

    fn lock(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Account {
    /// Returns the excess. The limit is read each time, as Kubernetes can change it in place.
    fn measure(&mut self) -> usize {
        self.unmeasured = 0;
        let limited = (self.cgroup.as_ref()).and_then(|it| Some((it.limit()?, it.used()?)));
        let Some((limit, used)) = limited else {
            self.room = usize::MAX;
            return 0;
        };
        let needed = used + FIXED_RESERVE + heap().unwrap_or(0) / 2;
        let for_cache = self.cache_size.saturating_sub(self.cached) * BYTES_PER_CACHED_NAME;
        self.room = limit.saturating_sub(needed + for_cache + GAP);
        needed.checked_sub(limit).map_or(0, |over| over + GAP / 2)
    }
}

/// This process's anonymous memory, in bytes.
fn heap() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("RssAnon:")?;
    Some(rest.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

//! Where the chunks lie: in BPF maps, or on the heap in tests.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, ArrayOfMaps, IterableMap, MapData};
use dnsxdp_ebpf::layout::{Chunk, MAX_CHUNKS};

use crate::kernel::mapping::{BPF_F_MMAPABLE, Mapping, setting};
use crate::kernel::memory::Budget;
use crate::kernel::pins::{FAST_TABLE, Pins, chunk_pin};
use crate::kernel::tables::take_map;

/// Waits until every responder that is running when it is called has ended, or returns false.
pub(in crate::kernel) type GracePeriod = Box<dyn FnOnce() -> bool + Send>;

pub(in crate::kernel) trait Memory {
    type Words: Deref<Target = [AtomicU64]>;

    /// Makes a chunk that the responder can reach. An `essential` one isn't weighed against the limit.
    fn add_chunk(&mut self, number: usize, essential: bool) -> Option<Self::Words>;

    /// Tells the responder how many groups of the index are in use.
    fn publish(&self, groups: usize);

    fn grace_period(&self) -> GracePeriod;
}

type ChunkMap = Array<MapData, Chunk>;

struct Maps {
    table: ArrayOfMaps<MapData, ChunkMap>,
    first: Option<ChunkMap>,
}

pub(in crate::kernel) struct BpfMemory {
    settings: Arc<Mapping>,
    maps: Arc<Mutex<Maps>>,
    pins: Pins,
    budget: Budget,
    /// Lowered after a failure, so that not every insertion tries again.
    max_chunks: usize,
}

impl BpfMemory {
    pub fn take(
        ebpf: &mut Ebpf,
        settings: Arc<Mapping>,
        pins: Pins,
        budget: Budget,
    ) -> Result<Self> {
        let (table, first) = (take_map(ebpf, FAST_TABLE)?, None);
        Ok(Self {
            settings,
            maps: Arc::new(Mutex::new(Maps { table, first })),
            pins,
            budget,
            max_chunks: MAX_CHUNKS,
        })
    }

    fn create(&self, number: usize) -> Result<Mapping> {
        let chunk = Array::create(1, BPF_F_MMAPABLE).context("growing the fast table")?;
        let words = Mapping::new::<Chunk>(chunk.map())?;
        let mut maps = self.maps.lock().unwrap_or_else(PoisonError::into_inner);
        (maps.table.set(number.try_into()?, &chunk, 0)).context("adding to the fast table")?;
        self.pins.set(chunk_pin(number), chunk.map())?;
        maps.first.get_or_insert(chunk);
        self.budget.charge(size_of::<Chunk>());
        self.settings.set(setting!(chunks), number as u64 + 1);
        Ok(words)
    }
}

impl Memory for BpfMemory {
    type Words = Mapping;

    fn add_chunk(&mut self, number: usize, essential: bool) -> Option<Mapping> {
        if number >= self.max_chunks || !(essential || self.budget.allows(size_of::<Chunk>())) {
            return None;
        }
        let created = self.create(number);
        if let Err(error) = &created {
            tracing::warn!("some names will be answered more slowly, or not cached: {error:#}");
            self.max_chunks = number;
        }
        created.ok()
    }

    fn publish(&self, groups: usize) {
        self.settings.set(setting!(group_mask), groups as u64 - 1);
    }

    /// After a write to an array of maps, the kernel waits for all running programs
    /// (`maybe_wait_bpf_programs`). This writes what is there already.
    fn grace_period(&self) -> GracePeriod {
        let maps = self.maps.clone();
        Box::new(move || {
            let Maps { table, first } = &mut *maps.lock().unwrap_or_else(PoisonError::into_inner);
            first.as_ref().is_some_and(|it| table.set(0, it, 0).is_ok())
        })
    }
}

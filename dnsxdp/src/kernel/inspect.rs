//! Reads a running agent's maps through their pins, which takes no more privilege than loading.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::Pod;
use aya::maps::{HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use dnsxdp_ebpf::layout::{self, Counters, Outcome, Sample, Settings};

use super::clock::Tick;
use super::mapping::{Mapping, setting};
use super::pins::{STATUS, is_locked};
use super::{StatusMap, encode};

/// How many queries had each outcome.
pub type Counts = Vec<(Outcome, u64)>;

pub struct QueryCounters(pub(super) PerCpuArray<MapData, Counters>);

impl QueryCounters {
    pub fn read(&self) -> Result<Counts> {
        let mut cpus = self.0.get(&0, 0).context("reading the counters")?.to_vec();
        let total = |&outcome| (outcome, cpus.iter_mut().map(|cpu| *cpu.of(outcome)).sum());
        Ok(Outcome::ALL.iter().map(total).collect())
    }
}

pub struct Inspector {
    dir: PathBuf,
    settings: Mapping,
    settings_id: u32,
    tick: Tick,
}

impl Inspector {
    pub fn is_absent(dir: &Path) -> bool {
        dir.join(STATUS).try_exists().is_ok_and(|exists| !exists)
    }

    pub fn open(dir: &Path) -> Result<Self> {
        ensure!(
            !Self::is_absent(dir),
            "no agent has its maps in {}: start `dnsxdp run` on this node, or give its --pin-dir",
            dir.display()
        );
        let settings = open_pin(dir, "settings")?;
        Ok(Self {
            dir: dir.to_owned(),
            settings: Mapping::new::<Settings>(&settings)?,
            settings_id: settings.info()?.id(),
            tick: Tick::measure()?,
        })
    }

    /// Pins outlast an agent that was killed.
    pub fn agent_runs(&self) -> Result<bool> {
        is_locked(&self.dir)
    }

    /// Whether the agent whose maps were opened still runs. Its successor has maps of its own.
    pub fn is_current(&self) -> Result<bool> {
        let Ok(pinned) = open_pin(&self.dir, "settings") else {
            return Ok(false);
        };
        Ok(pinned.info()?.id() == self.settings_id && self.agent_runs()?)
    }

    pub fn lease_remaining(&self) -> Duration {
        self.tick.lease_remaining(&self.settings)
    }

    /// The TTL of A and AAAA records.
    pub fn ttl(&self) -> u32 {
        self.settings.get(setting!(ttl)).try_into().unwrap_or(0)
    }

    pub fn status_map(&self) -> Result<StatusMap> {
        StatusMap::open(&open_pin(&self.dir, STATUS)?)
    }

    pub fn counters(&self) -> Result<QueryCounters> {
        self.map("counters").map(QueryCounters)
    }

    /// The key of a dotted name without the cluster's domain, or without `arpa`.
    pub fn key(&self, stem: &str) -> u64 {
        layout::key(self.settings.get(setting!(seed)), &encode::labels(stem))
    }

    /// `records`, `large_records`, `pointers` or `answers`, with its layout as `V`.
    pub fn table<V: Pod>(&self, name: &str) -> Result<HashMap<MapData, u64, V>> {
        self.map(name)
    }

    /// Takes the ring from any other sampler, which may be one that its user has long forgotten.
    pub fn sampler(&self) -> Result<Sampler<'_>> {
        self.settings.set(setting!(sample_until), 0);
        // Time for the other to notice, and to leave the reading position alone.
        std::thread::sleep(Duration::from_millis(100));
        let mut sampler = Sampler {
            ring: self.map("samples")?,
            inspector: self,
            until: 0,
        };
        // These are of an earlier time.
        while sampler.take().is_some() {}
        Ok(sampler)
    }

    fn map<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        let map = Map::from_map_data(open_pin(&self.dir, name)?)?;
        T::try_from(map).with_context(|| {
            format!(
                "`{name}` has another version's layout: use the running agent's own dnsxdp binary"
            )
        })
    }
}

/// Reads sampled queries. The ring has one reading position, so there is one sampler at a time.
pub struct Sampler<'a> {
    ring: RingBuf<MapData>,
    inspector: &'a Inspector,
    /// The deadline that this sampler last set.
    until: u64,
}

impl Sampler<'_> {
    /// Has the kernel sample for a second from now; without a renewal it stops by itself. Returns
    /// false if another sampler has taken over.
    #[must_use]
    pub fn renew(&mut self) -> bool {
        let Inspector { settings, tick, .. } = self.inspector;
        let until = tick.estimate(settings) + tick.count(Duration::from_secs(1));
        let deadline = &settings[setting!(sample_until)];
        let swapped =
            deadline.compare_exchange(self.until, until, Ordering::SeqCst, Ordering::SeqCst);
        if swapped.is_ok() {
            self.until = until;
        }
        swapped.is_ok()
    }

    /// The next sample that waits, if any. The kernel wakes nobody, so poll.
    pub fn take(&mut self) -> Option<Sample> {
        bytemuck::try_pod_read_unaligned(&self.ring.next()?).ok()
    }
}

fn open_pin(dir: &Path, name: &str) -> Result<MapData> {
    let path = dir.join(name);
    MapData::from_pin(&path).with_context(|| {
        format!(
            "opening {}: this needs root or the BPF capability",
            path.display()
        )
    })
}

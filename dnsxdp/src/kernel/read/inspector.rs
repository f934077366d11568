//! Reads a running agent's maps through their pins, which takes no more privilege than loading.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::Pod;
use aya::maps::{HashMap, Map, MapData, MapError};
use dnsxdp_ebpf::layout::{self, Settings};

use super::cache::CacheReader;
use super::counters::QueryCounters;
use super::sampler::Sampler;
use crate::kernel::clock::Tick;
use crate::kernel::encode;
use crate::kernel::mapping::{Mapping, setting};
use crate::kernel::pins::{STATUS, is_locked};
use crate::kernel::status_map::StatusMap;
use crate::kernel::tables::Table;

pub struct Inspector {
    dir: PathBuf,
    settings: Arc<Mapping>,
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
            settings: Arc::new(Mapping::new::<Settings>(&settings)?),
            settings_id: settings.info()?.id(),
            tick: Tick::measure()?,
        })
    }

    /// Whether an agent holds the folder's lock. The pins alone don't tell: a killed agent leaves
    /// them.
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

    /// Opens one of the tables, whose values are of type `V`.
    pub fn table<V: Pod>(&self, name: &str) -> Result<HashMap<MapData, u64, V>> {
        self.map(name)
    }

    pub fn cache(&self) -> Result<CacheReader> {
        Ok(CacheReader {
            table: Table(self.table("cache")?),
            settings: self.settings.clone(),
            tick: self.tick,
        })
    }

    /// Takes the ring over from any other sampler, such as a `dnsxdp top` that was left running.
    pub fn sampler(&self) -> Result<Sampler<'_>> {
        Ok(Sampler::take_over(
            self.map("samples")?,
            &self.settings,
            self.tick,
        ))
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

fn open_pin(dir: &Path, name: &str) -> Result<MapData> {
    let path = dir.join(name);
    MapData::from_pin(&path).with_context(|| {
        format!(
            "opening {}: this needs root or the BPF capability",
            path.display()
        )
    })
}

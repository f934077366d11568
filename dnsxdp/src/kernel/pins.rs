//! The maps that are pinned, for inspection only.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{IterableMap, Map, MapData};
use dnsxdp_ebpf::layout::MAX_CHUNKS;

use super::status_map::StatusMap;
use super::tables::TABLES;

pub(super) const STATUS: &str = "status";
pub(super) const FAST_TABLE: &str = "fast_table";
pub(super) const FAST_INDEX: &str = "fast_index";

/// The maps of the loaded object that are pinned.
fn declared() -> impl Iterator<Item = &'static str> {
    let others = ["dns_addresses", "settings", "counters", "samples"];
    TABLES
        .iter()
        .copied()
        .chain(others)
        .chain([FAST_TABLE, FAST_INDEX])
}

/// Each chunk of the fast table has a pin of its own. The table gives only a chunk's id, and
/// `BPF_MAP_GET_FD_BY_ID` needs `CAP_SYS_ADMIN`.
pub(super) fn chunk_pin(index: usize) -> String {
    format!("{FAST_TABLE}_{index}")
}

/// The maps to keep pinned. Clones share them.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<PinSet>>);

#[derive(Default)]
struct PinSet {
    /// `None` until the maps are first pinned.
    dir: Option<PathBuf>,
    pins: Vec<Pin>,
}

struct Pin {
    name: String,
    map: MapData,
    /// The device and the inode of the pin that was last made.
    file: Option<(u64, u64)>,
}

impl Pins {
    pub(super) fn of(ebpf: &Ebpf) -> Result<Self> {
        let pins = Self::default();
        for name in declared() {
            let (Map::Array(map)
            | Map::ArrayOfMaps(map)
            | Map::HashMap(map)
            | Map::PerCpuArray(map)
            | Map::RingBuf(map)) = ebpf.map(name).context(name)?
            else {
                bail!("`{name}` is of an unexpected kind");
            };
            pins.set(name.to_owned(), map)?;
        }
        Ok(pins)
    }

    /// Adds a map, or replaces the one of that name.
    pub(super) fn set(&self, name: String, map: &MapData) -> Result<()> {
        let map = MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?;
        let file = None;
        let mut set = self.lock();
        set.pins.retain(|pin| pin.name != name);
        set.pins.push(Pin { name, map, file });
        drop(set);
        // `PinDir::keep` tries again after a failure, and reports it.
        let _ = self.restore();
        Ok(())
    }

    /// Pins the maps in `dir`. The status map comes last, so a command that finds it finds them all.
    pub fn pin(&self, dir: &Path) -> Result<StatusMap> {
        let status = StatusMap::create_map()?;
        self.set(STATUS.to_owned(), status.map())?;
        self.lock().dir = Some(dir.to_owned());
        self.restore()?;
        StatusMap::open(status.map())
    }

    /// Makes each pin that is missing, or that another file has replaced. Returns how many it made.
    pub(super) fn restore(&self) -> Result<usize> {
        let mut set = self.lock();
        let PinSet {
            dir: Some(dir),
            pins,
        } = &mut *set
        else {
            return Ok(0);
        };
        let mut made = 0;
        for Pin { name, map, file } in pins {
            let path = dir.join(name);
            let found = || fs::metadata(&path).ok().map(|it| (it.dev(), it.ino()));
            if file.is_none() || found() != *file {
                unpin(&path);
                (map.pin(&path)).with_context(|| format!("pinning {}", path.display()))?;
                *file = found();
                made += 1;
            }
        }
        Ok(made)
    }

    fn lock(&self) -> MutexGuard<'_, PinSet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes every pin of a map that an agent may have made.
pub(super) fn unpin_all(dir: &Path) {
    let named = [STATUS].into_iter().chain(declared()).map(str::to_owned);
    for name in named.chain((0..MAX_CHUNKS).map(chunk_pin)) {
        unpin(&dir.join(name));
    }
}

fn unpin(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!(path = %path.display(), %error, "could not remove a pin");
        }
        _ => {}
    }
}

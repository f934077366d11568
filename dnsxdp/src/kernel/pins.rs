//! The folder of pinned maps. An agent holds a `flock` on it, which keeps a second agent waiting.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::status_map::StatusMap;
use super::tables::TABLES;

/// The names of the maps that are pinned, for inspection only.
fn pinned() -> impl Iterator<Item = &'static str> {
    let others = ["dns_addresses", "settings", "counters", "samples"];
    TABLES.iter().copied().chain(others)
}

pub(super) const STATUS: &str = "status";

/// Descriptors of the maps to be pinned.
pub struct Pins(Vec<(&'static str, MapData)>);

impl Pins {
    pub(super) fn of(ebpf: &Ebpf) -> Result<Self> {
        let handle = |name| {
            let (Map::Array(map) | Map::HashMap(map) | Map::PerCpuArray(map) | Map::RingBuf(map)) =
                ebpf.map(name).context(name)?
            else {
                bail!("`{name}` is of an unexpected kind");
            };
            Ok((
                name,
                MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?,
            ))
        };
        pinned().map(handle).collect::<Result<_>>().map(Self)
    }

    /// Pins the maps in `dir`. The status map comes last, so a command that finds it finds them all.
    pub fn pin(&self, dir: &Path) -> Result<StatusMap> {
        for (name, map) in &self.0 {
            let path = dir.join(name);
            map.pin(&path)
                .with_context(|| format!("pinning {}", path.display()))?;
        }
        StatusMap::create(&dir.join(STATUS))
    }
}

/// A locked folder. Dropping it removes the maps' pins, and the folder if that leaves it empty.
pub struct PinDir {
    path: PathBuf,
    _lock: File,
}

impl PinDir {
    /// Waits for as long as another agent has the folder.
    pub async fn lock(path: &Path) -> Result<Self> {
        let mut told = false;
        loop {
            if let Some(dir) = Self::try_lock(path)? {
                return Ok(dir);
            }
            if !std::mem::replace(&mut told, true) {
                tracing::info!(path = %path.display(), "another agent holds the lock; waiting for it to end");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Makes the folder if need be, and removes the pins that a killed agent left. Gives nothing if
    /// another agent holds the lock.
    pub fn try_lock(path: &Path) -> Result<Option<Self>> {
        require_bpffs(path)?;
        let fix = || {
            format!(
                "making {}: run as root, or choose another --pin-dir",
                path.display()
            )
        };
        fs::create_dir_all(path).with_context(fix)?;
        let lock = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(fix)?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other.with_context(|| format!("locking {}", path.display()))?,
        }
        // The last holder may have removed the folder that was opened.
        if fs::metadata(path).ok().map(|now| now.ino()) != Some(lock.metadata()?.ino()) {
            return Ok(None);
        }
        let dir = Self {
            path: path.to_owned(),
            _lock: lock,
        };
        dir.unpin_maps();
        Ok(Some(dir))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn unpin_maps(&self) {
        for name in pinned().chain([STATUS]) {
            let path = self.path.join(name);
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!(path = %path.display(), %error, "could not remove a pin");
                }
                _ => {}
            }
        }
    }
}

impl Drop for PinDir {
    fn drop(&mut self) {
        self.unpin_maps();
        // The folder stays if it holds links that are kept attached, or is a mount point.
        let _ = fs::remove_dir(&self.path);
    }
}

/// Whether an agent holds the lock.
pub(super) fn is_locked(path: &Path) -> Result<bool> {
    let dir = File::open(path)?;
    Ok(matches!(
        dir.try_lock_shared(),
        Err(TryLockError::WouldBlock)
    ))
}

fn require_bpffs(path: &Path) -> Result<()> {
    let kind = path.ancestors().find_map(|dir| statfs(dir).ok());
    ensure!(
        kind.is_some_and(|kind| kind.filesystem_type() == BPF_FS_MAGIC),
        "{} is not on a BPF file system (bpffs): mount one with `mount -t bpf bpf /sys/fs/bpf`, \
         or choose another --pin-dir",
        path.display()
    );
    Ok(())
}

//! How a janitor, which is `detach --when-stopped`, tells an upgrade from an uninstall. Each holds a
//! shared `flock` on one folder, and an upgrade starts the next janitor before it stops the last.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::kernel::bpffs;

const RETRY: Duration = Duration::from_millis(100);

fn folder(pin_dir: &Path) -> PathBuf {
    pin_dir.join("janitors")
}

/// Makes this process one of the janitors, until the returned file is closed. Waits for the agent
/// to mount bpffs, on a node that has none.
pub async fn join(pin_dir: &Path) -> Result<File> {
    let path = folder(pin_dir);
    loop {
        if bpffs::holds(pin_dir) {
            match lock_shared(&path) {
                Ok(lock) => return Ok(lock),
                // The last janitor, or an agent, has just removed a folder on the way.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error).context(format!("locking {}", path.display())),
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

fn lock_shared(path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(path)?;
    let lock = File::open(path)?;
    lock.lock_shared()?;
    let is_current = fs::metadata(path)?.ino() == lock.metadata()?.ino();
    is_current.then_some(lock).ok_or(ErrorKind::NotFound.into())
}

/// Removes the janitors' folder, unless one of them is running. Returns whether none is.
pub fn remove_if_none_runs(pin_dir: &Path) -> Result<bool> {
    let path = folder(pin_dir);
    let remove = || {
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Ok(()) => fs::remove_dir(&path).map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    match remove() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        other => other.with_context(|| format!("removing {}", path.display())),
    }
}

//! The folder of pins, and the locks that keep a second agent out of it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_ebpf::hash::{Seal, padded_word};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use tracing::{info, warn};

use super::pins::{Pins, unpin_all};

/// How often the agent looks for deleted pins.
pub(super) const RESTORE_INTERVAL: Duration = Duration::from_secs(1);

/// A locked folder. Dropping it removes the maps' pins, and the folder if that leaves it empty.
pub struct PinDir {
    path: PathBuf,
    /// Holds a `flock`, which every version of the agent heeds, however it spells the path.
    folder: File,
    claim: Claim,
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
                info!(path = %path.display(), "another agent holds the lock; waiting for it to end");
            }
            // The jitter parts two agents that made each other give up a claim.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(40..60))).await;
        }
    }

    /// Makes the folder if need be, and removes the pins that a killed agent left. Gives nothing if
    /// another agent holds the lock.
    pub fn try_lock(path: &Path) -> Result<Option<Self>> {
        let claim = Claim::open(path)?;
        if !claim.take()? {
            return Ok(None);
        }
        Ok(lock_folder(path)?.map(|folder| {
            unpin_all(path);
            Self {
                path: path.to_owned(),
                folder,
                claim,
            }
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Restores the folder and the pins whenever they are deleted. Returns only if another agent has
    /// taken the folder meanwhile.
    pub async fn keep(&mut self, pins: &Pins) -> Result<()> {
        let mut failing = false;
        loop {
            tokio::time::sleep(RESTORE_INTERVAL).await;
            let held = self.relock();
            ensure!(
                !matches!(held, Ok(false)),
                "{} was deleted, and another agent has taken it: run one agent on a node",
                self.path.display()
            );
            let restored = held.and_then(|_| pins.restore());
            match &restored {
                Ok(0) => {}
                Ok(count) => warn!(count, "pins were deleted, and have been restored"),
                Err(_) if failing => {}
                Err(error) => warn!("the commands can't see this agent's pins: {error:#}"),
            }
            failing = restored.is_err();
        }
    }

    /// Locks whatever is now at the path. Returns false if another agent has it.
    fn relock(&mut self) -> Result<bool> {
        if is_at(&self.folder, &self.path) {
            return Ok(true);
        }
        let claim = Claim::open(&self.path)?;
        // Another file system may have been mounted.
        if claim.root.metadata()?.dev() != self.claim.root.metadata()?.dev() {
            if !claim.take()? {
                return Ok(false);
            }
            self.claim = claim;
        }
        let folder = lock_folder(&self.path)?;
        Ok(folder.map(|folder| self.folder = folder).is_some())
    }
}

impl Drop for PinDir {
    fn drop(&mut self) {
        if is_at(&self.folder, &self.path) {
            unpin_all(&self.path);
            // The folder stays if it holds links that are kept attached, or is a mount point.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Whether an agent holds the folder, even one that has been deleted.
pub(super) fn is_locked(path: &Path) -> Result<bool> {
    if Claim::open(path).is_ok_and(|claim| claim.is_held_by_another().unwrap_or(false)) {
        return Ok(true);
    }
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        folder => Ok(matches!(
            folder?.try_lock_shared(),
            Err(TryLockError::WouldBlock)
        )),
    }
}

/// Makes the folder if need be. Gives nothing if another agent has its `flock`.
fn lock_folder(path: &Path) -> Result<Option<File>> {
    let shown = path.display();
    let fix = || format!("making {shown}: run as root, or choose another --pin-dir");
    // The last holder may remove the folder between any two of these steps.
    loop {
        fs::create_dir_all(path).with_context(fix)?;
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.with_context(fix)?,
        };
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other.with_context(|| format!("locking {shown}"))?,
        }
        if is_at(&folder, path) {
            return Ok(Some(folder));
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |it: fs::Metadata| (it.dev(), it.ino());
    let found = fs::metadata(path).map(identity);
    found.is_ok_and(|found| file.metadata().is_ok_and(|own| identity(own) == found))
}

/// A lock that survives the folder: one byte of the file system's root, which can't be deleted. The
/// folder's path chooses the byte.
struct Claim {
    root: File,
    byte: i64,
}

impl Claim {
    fn open(folder: &Path) -> Result<Self> {
        let path = path::absolute(folder)?;
        let existing = (path.ancestors()).filter_map(|dir| Some((dir, statfs(dir).ok()?)));
        let on_bpffs = existing.take_while(|(_, kind)| kind.filesystem_type() == BPF_FS_MAGIC);
        let (root, _) = on_bpffs.last().with_context(|| {
            format!(
                "{} is not on a BPF file system (bpffs): mount one with `mount -t bpf bpf \
                 /sys/fs/bpf`, or choose another --pin-dir",
                folder.display()
            )
        })?;
        let below = path.strip_prefix(root)?.as_os_str().as_bytes();
        let fix = || format!("opening {}: run as root", root.display());
        Ok(Self {
            root: File::open(root).with_context(fix)?,
            byte: (Seal::of(0, below.chunks(8).map(padded_word)) >> 2).cast_signed(),
        })
    }

    /// A folder opens only for reading, and so takes only shared locks. Such a lock is exclusive if
    /// its holder finds no other beside it. After a failure, drop the claim.
    fn take(&self) -> Result<bool> {
        // Looking first keeps an agent that waits from being taken for one that runs.
        if self.is_held_by_another()? {
            return Ok(false);
        }
        let shared = self.range(libc::F_RDLCK)?;
        fcntl(&self.root, FcntlArg::F_OFD_SETLK(&shared)).context("locking --pin-dir")?;
        Ok(!self.is_held_by_another()?)
    }

    fn is_held_by_another(&self) -> Result<bool> {
        let mut conflict = self.range(libc::F_WRLCK)?;
        fcntl(&self.root, FcntlArg::F_OFD_GETLK(&mut conflict)).context("locking --pin-dir")?;
        Ok(i32::from(conflict.l_type) != libc::F_UNLCK)
    }

    fn range(&self, kind: i32) -> Result<libc::flock> {
        Ok(libc::flock {
            l_type: kind.try_into()?,
            l_whence: libc::SEEK_SET.try_into()?,
            l_start: self.byte,
            l_len: 1,
            l_pid: 0,
        })
    }
}

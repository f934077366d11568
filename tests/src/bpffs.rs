//! A BPF file system that is mounted nowhere, so there is nothing to unmount.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process;

use anyhow::{Context, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

/// A private bpffs. Its pins end with it.
pub struct Bpffs(OwnedFd);

impl Bpffs {
    pub fn new() -> Result<Self> {
        let context = fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC).context("making a bpffs")?;
        fsconfig_create(&context)?;
        // No close-on-exec: a child with fewer privileges can't open this process's /proc entries.
        let root = fsmount(&context, FsMountFlags::empty(), MountAttrFlags::empty())?;
        Ok(Self(root))
    }

    /// The file system's root, for this process and its children.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// The file system's root, for a root shell in another terminal.
    pub fn public_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd()).into()
    }
}

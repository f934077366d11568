//! A BPF file system that is mounted nowhere, so there is nothing to unmount, and its pins.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result, ensure};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use serde_json::Value;

use crate::tools;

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

/// What bpftool says of the link that an agent with `--keep-attached` has pinned.
pub fn kept_link(pin_dir: &Path) -> Result<Value> {
    let mut pins = fs::read_dir(pin_dir.join("links"))?;
    let pin = pins.next().context("no link is pinned")??.path();
    let mut bpftool = tools::command("bpftool")?;
    bpftool.args(["--json", "link", "show", "pinned"]).arg(pin);
    // bpftool 7.5 exits with 255 here even when it succeeds.
    let link: Value = serde_json::from_slice(&bpftool.output()?.stdout)?;
    ensure!(link["id"].is_u64(), "bpftool printed {link}");
    Ok(link)
}

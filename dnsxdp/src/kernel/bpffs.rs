//! The BPF file system, which nodes without systemd may not have mounted.

use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

/// The kernel provides this folder for no other purpose.
const MOUNT_POINT: &str = "/sys/fs/bpf";

/// Whether `path` is on bpffs, or would be if it were made.
pub fn holds(path: &Path) -> bool {
    let kind = path.ancestors().find_map(|dir| statfs(dir).ok());
    kind.is_some_and(|kind| kind.filesystem_type() == BPF_FS_MAGIC)
}

/// Mounts bpffs in its usual place, if `path` lies there and nobody has.
pub fn mount_for(path: &Path) -> Result<()> {
    if !path.starts_with(MOUNT_POINT) || holds(path) {
        return Ok(());
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(
        Some("bpf"),
        MOUNT_POINT,
        Some("bpf"),
        flags,
        Some("mode=700"),
    )
    .context(
        "/sys/fs/bpf is not a BPF file system (bpffs), and only a privileged agent can mount one: \
         run `mount -t bpf bpf /sys/fs/bpf` on the node, or choose another --pin-dir",
    )?;
    tracing::info!("mounted bpffs on {MOUNT_POINT}");
    Ok(())
}

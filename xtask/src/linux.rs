//! The kernels that the tests boot under qemu.

use std::path::PathBuf;

use crate::image::Arch;
use crate::{cache, repository};

/// The cloud kernel of one Debian release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Linux {
    pub series: &'static str,
    /// The release's code name.
    pub debian: &'static str,
    pub arch: Arch,
}

impl Linux {
    /// Has no XDP programs with `frags`, and charges BPF memory to `RLIMIT_MEMLOCK`.
    pub const V5_10: Self = Self::amd64("5.10", "bullseye");
    /// Has no tcx.
    pub const V6_1: Self = Self::amd64("6.1", "bookworm");
    /// Has netkit.
    pub const V6_12: Self = Self::amd64("6.12", "trixie");
    pub const AMD64: [Self; 3] = [Self::V5_10, Self::V6_1, Self::V6_12];
    pub const ARM64: Self = Self {
        arch: Arch::Arm64,
        ..Self::V6_12
    };

    const fn amd64(series: &'static str, debian: &'static str) -> Self {
        Self {
            series,
            debian,
            arch: Arch::Amd64,
        }
    }

    /// Whether the test of this name boots the kernel.
    pub fn is_booted_by(self, test: &str) -> bool {
        test.ends_with(&format!("on_linux_{}", self.series.replace('.', "_")))
    }

    /// Where its package is unpacked, together with that of a static busybox.
    pub fn root(self) -> PathBuf {
        cache().join(format!("linux/{}-{}", self.series, self.arch.name()))
    }
}

/// Where `cargo xtask soak` puts the agent for [`Linux::ARM64`].
pub fn arm64_agent() -> PathBuf {
    repository().join(format!("target/{}/release/dnsxdp", Arch::Arm64.target()))
}

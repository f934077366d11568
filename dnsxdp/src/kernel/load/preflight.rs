//! Checks the kernel's version and the capabilities, to give a clearer error than `EPERM`.

use std::fs;

use anyhow::{Result, ensure};
use nix::sys::utsname::uname;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

// Bit numbers from `linux/capability.h`.
const NET_ADMIN: u32 = 12;
const SYS_ADMIN: u32 = 21;
const PERFMON: u32 = 38;
const BPF: u32 = 39;

pub fn preflight() -> Result<()> {
    check_kernel(&uname()?.release().to_string_lossy())?;
    // Without /proc the check is skipped, and loading reports what is missing.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    effective.map_or(Ok(()), check_capabilities)
}

/// False only if the kernel is known to be built without `PREEMPT_RT`.
pub(super) fn may_be_real_time() -> bool {
    let version = fs::read_to_string("/proc/sys/kernel/version");
    !version.is_ok_and(|version| !version.contains("PREEMPT_RT"))
}

fn check_kernel(release: &str) -> Result<()> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().and_then(|n| n.parse().ok()).unwrap_or(0);
    let (major, minor) = OLDEST_KERNEL;
    ensure!(
        (next(), next()) >= OLDEST_KERNEL,
        "this kernel is Linux {release}, and dnsxdp needs {major}.{minor} or later: upgrade it, \
         or keep dnsxdp off this node with a node selector"
    );
    Ok(())
}

fn check_capabilities(effective: u64) -> Result<()> {
    let has = |bit: u32| effective >> bit & 1 != 0;
    let needed = [
        ("BPF", has(BPF) || has(SYS_ADMIN)),
        ("NET_ADMIN", has(NET_ADMIN)),
        ("PERFMON", has(PERFMON) || has(SYS_ADMIN)),
    ];
    let missing = needed.iter().filter(|(_, held)| !held);
    let missing: Vec<_> = missing.map(|(name, _)| format!("CAP_{name}")).collect();
    ensure!(
        missing.is_empty(),
        "missing privileges ({}): run as root or in a privileged container, or add the capabilities \
         BPF, NET_ADMIN and PERFMON",
        missing.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        for release in ["6.1.0-37-cloud-amd64", "6.12.8+", "7.0", "10.0.1"] {
            assert!(check_kernel(release).is_ok(), "{release}");
        }
        for release in ["5.15.0-1051-aws", "6.0.19", "2.6.67"] {
            let error = check_kernel(release).unwrap_err().to_string();
            assert!(error.contains(release) && error.contains("6.1 or later"));
        }
    }

    #[test]
    fn only_the_missing_capabilities_are_named() {
        let error = check_capabilities(1 << BPF | 1 << NET_ADMIN).unwrap_err();
        assert!(error.to_string().contains("(CAP_PERFMON)"));
        assert!(check_capabilities(1 << SYS_ADMIN | 1 << NET_ADMIN).is_ok());
    }
}

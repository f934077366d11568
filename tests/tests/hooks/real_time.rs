//! The guard of the scratch, which only a real-time kernel needs to be atomic.

use std::fs;

use anyhow::{Context, Result};
use dnsxdp_tests::{Marker, RecordType, tools};
use tempfile::NamedTempFile;

use crate::kernels::receive_from_xdp;
use crate::program::atomic_operations;
use crate::scene::{NAME, Scene, descriptors};

#[test]
fn the_guard_is_atomic_only_for_a_real_time_kernel_here() -> Result<()> {
    the_guard_is_atomic_only_for_a_real_time_kernel()
}

/// The agent is shown another kernel's version, in a mount namespace of its own.
pub fn the_guard_is_atomic_only_for_a_real_time_kernel() -> Result<()> {
    let scene = Scene::new()?;
    let client = scene.add_client()?;
    receive_from_xdp(&scene, &client)?;
    let (busybox, version) = (tools::find("busybox")?, NamedTempFile::new()?);
    let busybox = busybox.to_str().context("an odd path")?;
    let script = format!(
        "{busybox} mount --bind {} /proc/sys/kernel/version && exec \"$0\" \"$@\"",
        version.path().display()
    );
    let wrapper = ["busybox", "unshare", "-m", "sh", "-c", &script];
    for (preemption, is_atomic) in [("PREEMPT_DYNAMIC", false), ("PREEMPT_RT", true)] {
        fs::write(&version, format!("#1 SMP {preemption} Debian\n"))?;
        let flags = "--answer=headless --interface=veth0";
        let mut agent = scene.wrapped_agent(&wrapper, flags)?.start()?;
        let programs = descriptors(&agent, "prog_id")?.into_iter();
        let counts = programs
            .map(atomic_operations)
            .collect::<Result<Vec<_>>>()?;
        // There is a responder for XDP, and one for tc.
        let responders = counts.iter().filter(|count| **count > 0).count();
        assert_eq!(responders, if is_atomic { 2 } else { 0 }, "{counts:?}");
        // If a query kept the guard, those after it on that CPU would pass.
        let service = NAME.split_once('.').context("no dot")?.1;
        for _ in 0..20 {
            let reply = client.dns().edns(1232).ask(service, RecordType::SRV)?;
            assert!(!Marker::sent(&reply), "{reply}");
        }
        scene.stop_cleanly(&mut agent)?;
    }
    Ok(())
}

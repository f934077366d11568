//! The agent that is shipped for arm64, on an arm64 kernel.

use anyhow::{Result, ensure};
use dnsxdp_tests::{DNS_V4, Resolver, tools};
use xtask::linux::{Linux, arm64_agent};

use crate::kernels::QUESTIONS;
use crate::qemu::{Initramfs, PROMPT, mac};
use crate::scene::answered_by;

#[test]
#[ignore = "takes the arm64 agent, which `cargo xtask soak` builds"]
fn soak_xdp_and_tc_answer_on_arm64() -> Result<()> {
    let mut initramfs = Initramfs::new(Linux::ARM64)?;
    initramfs.add_program("dnsxdp", &arm64_agent())?;
    let manifest = tools::cases().join("statefulset.yaml");
    // A bridge has no native XDP. Nothing in the guest but the responder could send a reply.
    let mut machine = initramfs.boot(&format!(
        "busybox mount -t bpf bpf /sys/fs/bpf
         busybox brctl addbr bridge && busybox brctl addif bridge eth0
         for link in eth0 eth1 bridge; do busybox ip link set $link up; done
         dnsxdp run --manifests '{}' --dns-address {DNS_V4} --answer cluster --interface eth1,bridge &
         for second in $(busybox seq 120); do dnsxdp status >/dev/null && break; busybox sleep 1; done
         while echo {PROMPT} && read line; do $line; done",
        manifest.display()
    ))?;
    ensure!(machine.enter("busybox uname -m")?.contains("aarch64"));
    let status = machine.enter("dnsxdp status")?;
    ensure!(
        status.contains("xdp-native") && status.contains("tcx"),
        "{status}"
    );

    let resolver = Resolver::new(&machine.wire, DNS_V4);
    machine.wire.run("ethtool -K wire tx off")?;
    machine.wire.ip(&format!("route add {DNS_V4} dev wire"))?;
    for nic in [0, 1] {
        let neighbour = format!("neighbour replace {DNS_V4} lladdr {} dev wire", mac(nic));
        machine.wire.ip(&neighbour)?;
        ensure!(answered_by(&resolver)?);
        for (_, name, kind, status, count) in QUESTIONS {
            let reply = resolver.clone().edns(1232).ask(name, kind)?;
            let found = (reply.metadata.response_code, reply.answers.len());
            ensure!(found == (status, count), "on eth{nic}: {reply}");
        }
    }
    let status = machine.enter("dnsxdp status")?;
    ensure!(status.contains("answers by tc behind XDP: 0"), "{status}");
    Ok(())
}

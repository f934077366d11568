//! Crashes, upgrades and removal.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::cluster::{Cluster, TOOLS_IMAGE};
use dnsxdp_tests::{CommandExt, eventually, tools};
use serde_json::{Value, json};

use crate::observe::{WEB_0, ask, wait_answered};

const PINS: &str = "sys/fs/bpf/dnsxdp";

/// Does `work` while a pod of its own asks without pause. A query is never repeated.
pub fn losing_no_query(cluster: &Cluster, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let run = format!("run steady --image={TOOLS_IMAGE}");
    cluster.plane.kubectl(&run)?;
    let (pod, address) = (cluster.pod("steady")?, cluster.pod("web-0")?.address);
    wait_answered(cluster, &pod, WEB_0, address)?;
    let resolver = pod.dns();
    let (working, done) = mpsc::channel::<()>();
    let client = thread::spawn(move || {
        let mut asked = 0;
        while done.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
            ask(&resolver, WEB_0, address).with_context(|| format!("after {asked} queries"))?;
            asked += 1;
        }
        anyhow::Ok(asked)
    });
    let outcome = work();
    drop(working);
    let asked = client.join().expect("the client doesn't panic");
    outcome?;
    let asked = asked.context("the steady client lost a query")?;
    let passed = cluster.coredns_queries(pod.address)?.len();
    println!("{asked} queries, none lost; CoreDNS took {passed}");
    ensure!(
        passed > 2 && passed < asked,
        "both paths should have served"
    );
    Ok(())
}

pub fn a_killed_agent_comes_back(cluster: &Cluster) -> Result<()> {
    cluster.kill_agent()?;
    cluster.wait_until("kubelet has restarted it", || {
        let status = &cluster.agent_pod()?["status"]["containerStatuses"][0];
        let restarted = status["restartCount"] == 1;
        ensure!(restarted && status["ready"] == true, "{status}");
        Ok(())
    })?;
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    wait_answered(cluster, &one, WEB_0, zero.address)
}

/// A link that is detached can't be attached again, so the same link means no detachment.
pub fn keeping_the_uplink_attached(
    cluster: &Cluster,
    upgrade: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let link = || -> Result<Value> {
        let mut pins = fs::read_dir(cluster.path(PINS).join("links"))?;
        let pin = pins.next().context("no link is pinned")??.path();
        let mut bpftool = tools::command("bpftool")?;
        bpftool.args(["--json", "link", "show", "pinned"]).arg(pin);
        Ok(serde_json::from_str(&bpftool.run()?)?)
    };
    let before = link()?;
    upgrade()?;
    let after = link()?;
    let swapped = before["id"] == after["id"] && before["prog_id"] != after["prog_id"];
    ensure!(swapped, "{before} became {after}");
    Ok(())
}

/// With the level set to `cluster`.
pub fn apply_the_plain_manifest(cluster: &Cluster) -> Result<()> {
    let manifest = fs::read_to_string(tools::repository().join("deploy/dnsxdp.yaml"))?;
    cluster.plane.apply(&manifest.replace("pod-a", "cluster"))?;
    cluster.wait_for_agent()
}

pub fn delete_the_plain_manifest(cluster: &Cluster) -> Result<()> {
    let mut kubectl = cluster.plane.client("kubectl")?;
    kubectl.args(["delete", "--filename=deploy/dnsxdp.yaml"]);
    kubectl.current_dir(tools::repository()).run()?;
    cluster.wait_for_no_agent()
}

/// The programs and maps that agents have held. They belong to the machine, and so have to be
/// told from those of other tests by their ids.
#[derive(Default)]
pub struct Footprint(BTreeSet<(&'static str, String)>);

impl Footprint {
    /// Adds what the node's processes hold now.
    pub fn note(&mut self, cluster: &Cluster) -> Result<()> {
        let known = self.0.len();
        let processes = fs::read_dir(cluster.path("proc"))?.flatten();
        let folders = processes.flat_map(|process| fs::read_dir(process.path().join("fdinfo")));
        for file in folders.flatten().flatten() {
            // Descriptors close while they are read.
            let info = fs::read_to_string(file.path()).unwrap_or_default();
            for (kind, field) in [("prog", "prog_id:"), ("map", "map_id:")] {
                let ids = info.lines().filter_map(|line| line.strip_prefix(field));
                self.0.extend(ids.map(|id| (kind, id.trim().to_owned())));
            }
        }
        ensure!(self.0.len() > known, "the agent holds no new program");
        Ok(())
    }

    pub fn ensure_gone(&self, cluster: &Cluster) -> Result<()> {
        ensure!(!cluster.path(PINS).exists(), "pins are left");
        let links: Vec<Value> = serde_json::from_str(&cluster.netns.run("ip -json link show")?)?;
        for link in links {
            ensure!(link["xdp"] == json!(null), "XDP is left on {link}");
            let name = link["ifname"].as_str().context("a link without a name")?;
            let filters = cluster
                .netns
                .run(&format!("tc filter show dev {name} ingress"))?;
            ensure!(!filters.contains("dnsxdp"), "{name} has {filters}");
        }
        for (kind, id) in &self.0 {
            eventually(&format!("the kernel has freed {kind} {id}"), || {
                let shown = tools::command("bpftool")?
                    .args([kind, "show", "id", id])
                    .run();
                let error = shown.unwrap_or_else(|error| error.to_string());
                ensure!(error.contains("No such file"), "{error}");
                Ok(())
            })?;
        }
        let kinds = "daemonsets,serviceaccounts,clusterroles,clusterrolebindings,flowschemas";
        let get = format!("get {kinds},prioritylevelconfigurations -A -o name");
        let objects = cluster.plane.kubectl(&get)?;
        ensure!(!objects.contains("dnsxdp"), "objects are left: {objects}");
        Ok(())
    }
}

//! What agents put on a node, to check that none of it outlives them.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::cluster::Cluster;
use dnsxdp_tests::{CommandExt, eventually, tools};
use serde_json::{Value, json};

pub const PINS: &str = "sys/fs/bpf/dnsxdp";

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
        let optional = "prioritylevelconfigurations,resourcequotas,roles,rolebindings";
        let get = format!("get {kinds},{optional} -A -o name");
        let objects = cluster.plane.kubectl(&get)?;
        ensure!(!objects.contains("dnsxdp"), "objects are left: {objects}");
        Ok(())
    }
}

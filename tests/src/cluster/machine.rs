//! Containerd, kubelet and kube-proxy, walled off from the machine that runs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cgroups::Cgroups;
use super::images::{self, TOOLS_IMAGE};
use crate::{DNS_V4, NODE_V4, Netns, Process, tools};

pub(super) const NODE_NAME: &str = "node";
const POD_RANGE: &str = "10.244.0.0/24";
const SOCKET: &str = "run/containerd/containerd.sock";

/// The reference plugin that gives pods their network. The bandwidth plugin is chained to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cni {
    Ptp,
    Bridge,
}

/// The node's processes and files. The fields are dropped in order: the processes, then their
/// groups and files.
pub(super) struct Machine {
    pub process: Process,
    _cgroups: Cgroups,
    pub dir: TempDir,
}

impl Machine {
    pub fn start(netns: &Netns, kubeconfig: &Path, cni: Cni) -> Result<Self> {
        let dir = TempDir::with_prefix("dnsxdp-node-")?;
        images::write(dir.path())?;
        fs::create_dir(dir.path().join("cni"))?;
        for (name, text) in [
            ("boot.sh", include_str!("boot.sh").to_owned()),
            ("containerd.toml", containerd(dir.path())?),
            ("cni/10-bed.conflist", network(cni).to_string()),
            ("kubelet.json", kubelet().to_string()),
            ("kube-proxy.json", kube_proxy(kubeconfig).to_string()),
        ] {
            fs::write(dir.path().join(name), text)?;
        }

        let name = dir.path().file_name().context("a folder without a name")?;
        let cgroups = Cgroups::new(&name.to_string_lossy())?;
        let mut command = netns.command("unshare")?;
        command.args(["--mount", "--pid", "--uts", "--ipc", "--mount-proc"]);
        command
            .args(["--kill-child", "sh", "boot.sh"])
            .args(cgroups.lists());
        command.current_dir(&dir);
        command.env("PATH", env::join_paths(tools::search_path())?);
        command.env("KUBECONFIG", kubeconfig);
        command.env("NODE_NAME", NODE_NAME);
        command.env("NODE_IP", NODE_V4.to_string());
        Ok(Self {
            process: Process::spawn(command)?,
            _cgroups: cgroups,
            dir,
        })
    }

    /// Where a path of the node, given without its first slash, shows from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root/{path}", self.process.pid()).into()
    }

    /// Containerd's client, set to the namespace that kubelet uses.
    pub fn ctr(&self) -> Result<Command> {
        let mut ctr = tools::command("ctr")?;
        ctr.args(["--namespace=k8s.io", "--address"]);
        ctr.arg(self.path(SOCKET));
        Ok(ctr)
    }
}

fn containerd(dir: &Path) -> Result<String> {
    Ok(format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{TOOLS_IMAGE}"
        # Lowering an OOM score takes a capability that a sandbox may lack.
        restrict_oom_score_adj = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = {}
        conf_dir = {}
        "#,
        json!(xtask::cni_plugins()?),
        json!(dir.join("cni")),
    ))
}

fn network(cni: Cni) -> Value {
    let mut main = match cni {
        Cni::Ptp => json!({"type": "ptp"}),
        Cni::Bridge => {
            json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true})
        }
    };
    main["ipam"] = json!({
        "type": "host-local",
        "subnet": POD_RANGE,
        "routes": [{"dst": "0.0.0.0/0"}],
    });
    let bandwidth = json!({"type": "bandwidth", "capabilities": {"bandwidth": true}});
    json!({"cniVersion": "0.4.0", "name": "bed", "plugins": [main, bandwidth]})
}

fn kubelet() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix:///{SOCKET}"),
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "clusterDNS": [DNS_V4],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "makeIPTablesUtilChains": false,
        // Nothing outside the node's namespaces can reach kubelet.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The machine's own disk and memory are no reason to evict.
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "nodeStatusUpdateFrequency": "2s",
    })
}

fn kube_proxy(kubeconfig: &Path) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "mode": "nftables",
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        // Else kube-proxy resizes the whole machine's conntrack table.
        "conntrack": {"maxPerCore": 0},
    })
}

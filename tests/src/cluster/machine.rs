//! Containerd, kubelet and kube-proxy, walled off from the machine that runs them.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cgroups::Cgroups;
use super::images::TOOLS_IMAGE;
use super::setup::{Cni, NodeNumber, ProxyMode, Setup};
use crate::{ControlPlane, NODE_V4, Netns, Process, tools};

const SOCKET: &str = "run/containerd/containerd.sock";

pub(super) struct NodeConfig<'a> {
    pub setup: &'a Setup,
    pub number: NodeNumber,
    /// Kubelet's `clusterDNS`.
    pub nameserver: Ipv4Addr,
    /// The folder of the image archives that the node starts with.
    pub images: &'a Path,
}

impl NodeConfig<'_> {
    /// The first of a pair that is IPv4 and IPv6, or both if the cluster is dual-stack.
    fn families<T>(&self, pair: [T; 2]) -> Vec<T> {
        let count = 1 + usize::from(self.setup.dual_stack);
        pair.into_iter().take(count).collect()
    }
}

/// The node's processes and files. The fields are dropped in order: the processes, then their
/// groups and files.
pub(super) struct Machine {
    process: Process,
    _cgroups: Cgroups,
    _dir: TempDir,
    name: String,
}

impl Machine {
    pub fn start(netns: &Netns, plane: &ControlPlane, config: &NodeConfig) -> Result<Self> {
        let dir = TempDir::with_prefix("dnsxdp-node-")?;
        let kubeconfig = dir.path().join("kubeconfig");
        let admin = fs::read_to_string(plane.admin_kubeconfig())?;
        fs::create_dir(dir.path().join("cni"))?;
        for (name, text) in [
            ("boot.sh", include_str!("boot.sh").to_owned()),
            ("containerd.toml", containerd(dir.path())?),
            ("cni/10-bed.conflist", network(config).to_string()),
            (
                "kubeconfig",
                admin.replace("127.0.0.1", &NODE_V4.to_string()),
            ),
            ("kubelet.json", kubelet(config, dir.path()).to_string()),
            (
                "kube-proxy.json",
                kube_proxy(config, &kubeconfig).to_string(),
            ),
            ("resolv.conf", config.setup.resolv_conf.to_owned()),
        ] {
            fs::write(dir.path().join(name), text)?;
        }
        let programs = dir.path().join("bin");
        if config.setup.proxy == ProxyMode::Iptables {
            write_iptables(&programs)?;
        }

        let name = dir.path().file_name().context("a folder without a name")?;
        let cgroups = Cgroups::new(&name.to_string_lossy())?;
        let mut command = netns.command("unshare")?;
        command.args(["--mount", "--pid", "--uts", "--ipc", "--mount-proc"]);
        command
            .args(["--kill-child", "sh", "boot.sh"])
            .args(cgroups.lists());
        command.current_dir(&dir);
        let path = iter::once(programs).chain(tools::search_path());
        command.env("PATH", env::join_paths(path)?);
        let (ipv4, ipv6) = config.number.addresses();
        let addresses = config.families([ipv4.to_string(), ipv6.to_string()]);
        command.env("NODE_IP", addresses.join(","));
        command.env("NODE_NAME", config.number.name());
        command.env("KUBECONFIG", kubeconfig);
        command.env("IMAGES", config.images);
        command.env("MOUNT_BPFFS", config.setup.bpffs.to_string());
        Ok(Self {
            process: Process::spawn(command)?,
            _cgroups: cgroups,
            _dir: dir,
            name: config.number.name(),
        })
    }

    /// Waits until kubelet has made its Node.
    pub fn joined(mut self, plane: &ControlPlane) -> Result<Self> {
        let node = format!("/api/v1/nodes/{}", self.name);
        (self.process).wait_until("the node has joined", || plane.api.get(&node))?;
        Ok(self)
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

/// Writes the commands that Debian's package would link to its one program when it is installed.
fn write_iptables(dir: &Path) -> Result<()> {
    let program = tools::find("xtables-nft-multi")?;
    let extensions = format!("debian/usr/lib/{}-linux-gnu/xtables", env::consts::ARCH);
    let extensions = tools::cache().join(extensions);
    fs::create_dir(dir)?;
    for family in ["iptables", "ip6tables"] {
        for name in ["", "-save", "-restore"].map(|verb| format!("{family}{verb}")) {
            let script = format!(
                "#!/bin/sh\nXTABLES_LIBDIR='{}' exec '{}' {name} \"$@\"\n",
                extensions.display(),
                program.display(),
            );
            fs::write(dir.join(&name), script)?;
            fs::set_permissions(dir.join(&name), PermissionsExt::from_mode(0o755))?;
        }
    }
    Ok(())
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

fn network(config: &NodeConfig) -> Value {
    let mut main = match config.setup.cni {
        Cni::Ptp => json!({"type": "ptp"}),
        Cni::Bridge => {
            json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true})
        }
    };
    let ranges = config.number.pod_ranges();
    main["ipam"] = json!({
        "type": "host-local",
        "ranges": config.families(ranges.map(|range| json!([{"subnet": range}]))),
        "routes": config.families(["0.0.0.0/0", "::/0"].map(|all| json!({"dst": all}))),
    });
    let bandwidth = json!({"type": "bandwidth", "capabilities": {"bandwidth": true}});
    json!({"cniVersion": "0.4.0", "name": "bed", "plugins": [main, bandwidth]})
}

fn kubelet(config: &NodeConfig, dir: &Path) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix:///{SOCKET}"),
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "clusterDNS": [config.nameserver],
        "clusterDomain": config.setup.domain,
        "resolvConf": dir.join("resolv.conf"),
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

fn kube_proxy(config: &NodeConfig, kubeconfig: &Path) -> Value {
    let mode = match config.setup.proxy {
        ProxyMode::Nftables => "nftables",
        ProxyMode::Iptables => "iptables",
    };
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "mode": mode,
        "clusterCIDR": config.families(NodeNumber::ALL_PODS).join(","),
        "oomScoreAdj": 0,
        // Else kube-proxy resizes the whole machine's conntrack table.
        "conntrack": {"maxPerCore": 0},
    })
}

//! A whole Kubernetes node: control plane, kubelet, containerd, kube-proxy and CoreDNS.
//!
//! It runs the StatefulSet `web`, with the pods `web-0` and `web-1`, behind the headless Service
//! `nginx` and the ClusterIP Service `frontend`. CoreDNS also knows `api.example.com`.
//!
//! ```no_run
//! use dnsxdp_tests::cluster::{Cluster, Cni, Libc, QueryLog};
//!
//! # fn main() -> anyhow::Result<()> {
//! let cluster = Cluster::start(Cni::Ptp, QueryLog::Off)?;
//! cluster.install(&["answer=cluster"])?;
//! let times = cluster.pod("web-1")?.time_lookups(Libc::Glibc, "web-0.nginx", 1000)?;
//! # Ok(()) }
//! ```

mod cgroups;
mod chart;
mod images;
mod libc;
mod machine;
mod pod;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::images::TOOLS_IMAGE;
pub use self::libc::Libc;
pub use self::machine::Cni;
use self::machine::Machine;
pub use self::pod::Pod;
use crate::{
    ControlPlane, DNS_V4, NODE_V4, Netns, RecordType, Resolver, eventually, eventually_within,
};

/// Pods take seconds to start on an idle machine, and far longer on a busy one.
const ROLLOUT: Duration = Duration::from_mins(3);

/// Whether CoreDNS logs each query, which slows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryLog {
    On,
    Off,
}

/// A one-node cluster, without dnsxdp until [`install`](Self::install).
pub struct Cluster {
    machine: Machine,
    pub plane: ControlPlane,
    /// The node's network.
    pub netns: Netns,
    /// A machine beyond the uplink. The node's default route ends there.
    pub outside: Netns,
}

impl Cluster {
    pub const NODE_NAME: &str = machine::NODE_NAME;
    pub const UPLINK: &str = "uplink0";
    pub const OUTSIDE_V4: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
    /// The cluster IP of `frontend`.
    pub const FRONTEND_V4: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 80);

    /// Returns once the pods run, and CoreDNS serves their names.
    pub fn start(cni: Cni, log: QueryLog) -> Result<Self> {
        let (netns, outside) = network(cni)?;
        let flags = [
            "--kubelet-preferred-address-types=InternalIP",
            // The controller that would lift the node's taint doesn't run.
            "--disable-admission-plugins=TaintNodesByCondition",
        ];
        let mut plane = ControlPlane::start_with(&netns, &flags)?;
        plane.start_scheduler()?;
        let mut machine = Machine::start(&netns, &plane.admin_kubeconfig(), cni)?;
        plane.start_controllers()?;
        machine.process.wait_until("the node has joined", || {
            plane.api.get(&format!("/api/v1/nodes/{}", Self::NODE_NAME))
        })?;

        let log = if log == QueryLog::On { "log" } else { "" };
        plane.apply(&include_str!("coredns.yaml").replace("QUERY_LOG", log))?;
        plane.apply(include_str!("workload.yaml"))?;
        let cluster = Self {
            machine,
            plane,
            netns,
            outside,
        };
        cluster.wait_for_coredns()?;
        Ok(cluster)
    }

    /// Waits until the pod of that name in the `default` namespace is ready.
    pub fn pod(&self, name: &str) -> Result<Pod<'_>> {
        self.wait_until(&format!("{name} is ready"), || {
            Pod::find(&self.plane, &self.netns, &self.path("run/netns"), name)
        })
    }

    /// Where a path of the node, given without its first slash, shows from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        self.machine.path(path)
    }

    /// The queries that CoreDNS has logged from `client` over UDP, each like `A api.example.com.`.
    pub fn coredns_queries(&self, client: Ipv4Addr) -> Result<Vec<String>> {
        let logs = self.plane.kubectl("logs -n kube-system deploy/coredns")?;
        let from = format!("[INFO] {client}:");
        let lines = logs.lines().filter(|line| line.starts_with(&from));
        let queries = lines.filter_map(|line| {
            let words: Vec<_> = line.split('"').nth(1)?.split(' ').collect();
            match words[..] {
                [kind, _, name, "udp", ..] => Some(format!("{kind} {name}")),
                _ => None,
            }
        });
        Ok(queries.collect())
    }

    /// Scales CoreDNS to nothing, and waits until its pod is gone.
    pub fn stop_coredns(&self) -> Result<()> {
        self.plane
            .kubectl("scale -n kube-system deploy/coredns --replicas=0")?;
        eventually("CoreDNS is gone", || {
            let pods = self.system_pods("k8s-app=kube-dns")?;
            ensure!(pods.is_empty(), "its pod is still there");
            Ok(())
        })
    }

    /// Undoes [`stop_coredns`](Self::stop_coredns).
    pub fn start_coredns(&self) -> Result<()> {
        self.plane
            .kubectl("scale -n kube-system deploy/coredns --replicas=1")?;
        self.wait_for_coredns()
    }

    fn wait_for_coredns(&self) -> Result<()> {
        // No hook answers over TCP.
        let resolver = Resolver::new(&self.outside, DNS_V4)
            .tcp()
            .timeout(Duration::from_secs(1));
        self.wait_until("CoreDNS knows both pods", || {
            let reply = resolver.ask("nginx.default.svc.cluster.local", RecordType::A)?;
            ensure!(reply.answers.len() == 2, "{reply}");
            Ok(())
        })
    }

    /// Waits for something that takes a pod's start or end. A failure tells the node's state.
    pub fn wait_until<T>(&self, what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        eventually_within(ROLLOUT, what, attempt).with_context(|| self.describe())
    }

    /// The pods, the warnings and the end of the agent's log, to explain a failure.
    pub fn describe(&self) -> String {
        let sections = [
            "get pods --all-namespaces --output=wide",
            "get events --all-namespaces --field-selector=type=Warning",
            "logs -n kube-system daemonset/dnsxdp --tail=40",
        ];
        let sections = sections.map(|line| {
            let output = self.plane.kubectl(line);
            output.unwrap_or_else(|error| format!("{error:#}"))
        });
        sections.join("\n")
    }

    fn system_pods(&self, selector: &str) -> Result<Vec<serde_json::Value>> {
        let path = format!("/api/v1/namespaces/kube-system/pods?labelSelector={selector}");
        let mut list = self.plane.api.get(&path)?;
        Ok(serde_json::from_value(list["items"].take())?)
    }
}

/// The node's network and the outside's, joined by the uplink.
fn network(cni: Cni) -> Result<(Netns, Netns)> {
    let (node, outside) = (Netns::new()?, Netns::new()?);
    let (uplink, gateway) = (Cluster::UPLINK, Cluster::OUTSIDE_V4);
    node.sysctl("net/ipv4/ip_forward", "1")?;
    if cni == Cni::Bridge {
        // Else a Service's replies between two pods would miss the reverse NAT.
        node.sysctl("net/bridge/bridge-nf-call-iptables", "1")?;
    }
    node.ip(&format!(
        "link add {uplink} type veth peer name eth0 netns {}
         address add {NODE_V4}/24 dev {uplink}
         link set {uplink} up
         route add default via {gateway}",
        outside.path().display()
    ))?;
    // A new namespace copies this setting from the machine.
    outside.sysctl("net/ipv4/ip_forward", "0")?;
    outside.ip(&format!(
        "address add {gateway}/24 dev eth0
         link set eth0 up
         route add 10.96.0.0/16 via {NODE_V4}"
    ))?;
    // A veth drops what native XDP transmits unless its peer polls, which GRO makes it do.
    outside.run("ethtool -K eth0 gro on")?;
    Ok((node, outside))
}

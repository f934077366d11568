//! The nodes' networks. Each worker hangs off the first node, which routes between them all.

use anyhow::Result;

use super::Cluster;
use super::setup::{Cni, NodeNumber, Setup};
use crate::{NODE_V4, Netns};

/// The first node's network and the outside's, joined by the uplink.
pub(super) fn first_node(setup: &Setup) -> Result<(Netns, Netns)> {
    let outside = Netns::new()?;
    // A new namespace copies this setting from the machine.
    outside.sysctl("net/ipv4/ip_forward", "0")?;
    let node = node(setup, NodeNumber::FIRST, &outside, "eth0")?;
    outside.ip(&format!("route add 10.96.0.0/16 via {NODE_V4}"))?;
    // A veth drops what native XDP transmits unless its peer polls, which GRO makes it do.
    outside.run("ethtool -K eth0 gro on")?;
    Ok((node, outside))
}

/// A worker's network. The first node's end of its uplink has the worker's name.
pub(super) fn worker(setup: &Setup, number: NodeNumber, first: &Netns) -> Result<Netns> {
    let worker = node(setup, number, first, &number.name())?;
    let ((ipv4, ipv6), [pods_v4, pods_v6]) = (number.addresses(), number.pod_ranges());
    first.ip(&format!("route add {pods_v4} via {ipv4}"))?;
    if setup.dual_stack {
        first.ip(&format!("route add {pods_v6} via {ipv6}"))?;
    }
    Ok(worker)
}

/// A node whose uplink and default route lead to the interface `peer`, which is made in `router`.
fn node(setup: &Setup, number: NodeNumber, router: &Netns, peer: &str) -> Result<Netns> {
    let (node, uplink) = (Netns::new()?, Cluster::UPLINK);
    node.sysctl("net/ipv4/ip_forward", "1")?;
    if setup.cni == Cni::Bridge {
        // Else a Service's replies between two pods would miss the reverse NAT.
        node.sysctl("net/bridge/bridge-nf-call-iptables", "1")?;
        node.sysctl("net/bridge/bridge-nf-call-ip6tables", "1")?;
    }
    node.ip(&format!(
        "link add {uplink} type veth peer name {peer} netns {}
         link set {uplink} up",
        router.path().display()
    ))?;
    router.ip(&format!("link set {peer} up"))?;
    let connect = |address: String, gateway: String, prefix: u8| {
        router.ip(&format!("address add {gateway}/{prefix} dev {peer}"))?;
        node.ip(&format!(
            "address add {address}/{prefix} dev {uplink}
             route add default via {gateway}"
        ))
    };
    let (addresses, gateways) = (number.addresses(), number.gateways());
    connect(addresses.0.to_string(), gateways.0.to_string(), 24)?;
    if setup.dual_stack {
        node.sysctl("net/ipv6/conf/all/forwarding", "1")?;
        connect(addresses.1.to_string(), gateways.1.to_string(), 64)?;
    }
    Ok(node)
}

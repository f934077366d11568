//! The ways in which clusters differ, and the addresses of their nodes.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::NODE_V4;

/// The reference plugin that gives pods their network. The bandwidth plugin is chained to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cni {
    Ptp,
    Bridge,
}

/// Whether CoreDNS logs each query, which slows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryLog {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    Nftables,
    Iptables,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub cni: Cni,
    pub log: QueryLog,
    /// Whether CoreDNS has kubeadm's `cache 30`.
    pub cache: bool,
    pub proxy: ProxyMode,
    /// Whether pods, and the DNS Service, have an IPv6 address too.
    pub dual_stack: bool,
    pub domain: &'static str,
    /// Whether the nodes mount bpffs as they boot.
    pub bpffs: bool,
    /// The nodes' own `resolv.conf`, which kubelet hands to pods with `dnsPolicy: Default`.
    pub resolv_conf: &'static str,
}

impl Setup {
    pub const fn new(cni: Cni, log: QueryLog) -> Self {
        Self {
            cni,
            log,
            cache: false,
            proxy: ProxyMode::Nftables,
            dual_stack: false,
            domain: "cluster.local",
            bpffs: true,
            resolv_conf: "",
        }
    }
}

/// A node's place in the order of joining, from which its name and addresses follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeNumber(pub u8);

impl NodeNumber {
    /// The node that runs the control plane.
    pub const FIRST: Self = Self(0);
    pub const FIRST_NAME: &str = "node";
    pub const ALL_PODS: [&str; 2] = ["10.244.0.0/16", "fd00:244::/32"];

    pub fn name(self) -> String {
        match self {
            Self::FIRST => Self::FIRST_NAME.into(),
            Self(number) => format!("worker-{number}"),
        }
    }

    /// The node's addresses, on a network of its own.
    pub fn addresses(self) -> (Ipv4Addr, Ipv6Addr) {
        self.host(NODE_V4.octets()[3])
    }

    /// The addresses of the other end of the node's uplink.
    pub fn gateways(self) -> (Ipv4Addr, Ipv6Addr) {
        self.host(2)
    }

    /// The ranges of the node's pods, IPv4 first.
    pub fn pod_ranges(self) -> [String; 2] {
        let Self(number) = self;
        [
            format!("10.244.{number}.0/24"),
            format!("fd00:244:{number:x}::/64"),
        ]
    }

    fn host(self, host: u8) -> (Ipv4Addr, Ipv6Addr) {
        (
            Ipv4Addr::new(10, 0, self.0, host),
            Ipv6Addr::new(0xfd00, 0x10, self.0.into(), 0, 0, 0, 0, host.into()),
        )
    }
}

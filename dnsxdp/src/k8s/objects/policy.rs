//! The objects that decide who gets answers.

use std::net::IpAddr;

use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    key::Key,
    labels::{LabelSelector, Labels},
    object::{Change, Object},
    other_policy::{OtherPolicy, PolicyKind},
    service::{Protocol, TargetPort},
};

#[derive(Clone, Debug, PartialEq)]
pub enum PolicyChange {
    /// The pods of this node.
    NodePods(Change<Pod>),
    /// The pods that the DNS Service selects, on any node.
    DnsPods(Change<Pod>),
    /// The DNS pods are no longer followed.
    DnsPodsUnwatched,
    Namespaces(Change<Namespace>),
    Policies(Change<NetworkPolicy>),
    OtherPolicies(PolicyKind, Change<OtherPolicy>),
    /// Whether the kind exists and can't be read.
    Unreadable(PolicyKind, bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "ApiPod")]
pub struct Pod {
    pub key: Key,
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
    pub host_network: bool,
    /// It has `hostNetwork`, and a `dnsPolicy` that still sends its queries to the cluster's DNS.
    pub host_client: bool,
    /// It has the annotation for which the bandwidth plugin adds an `ingress` qdisc to its veth.
    pub limits_egress: bool,
    pub state: PodState,
    /// Its containers' named UDP ports, which a policy may refer to.
    pub udp_ports: Vec<(CompactString, u16)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Active,
    /// The pod is being deleted, and its addresses may already be another pod's.
    Terminating,
    /// The pod has succeeded or failed. It still lists the addresses that it once had.
    Finished,
    /// The Pod object is malformed, so only its key is known.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "ApiNamespace")]
pub struct Namespace {
    /// Namespaces are cluster-wide, so only the key's name counts.
    pub key: Key,
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "ApiPolicy")]
pub struct NetworkPolicy {
    pub key: Key,
    pub pods: LabelSelector,
    /// `None` if the policy leaves this direction alone.
    pub ingress: Option<Vec<Rule>>,
    pub egress: Option<Vec<Rule>>,
}

// An unknown field might narrow what a policy allows, so it makes the policy unreadable.

/// An ingress or egress rule. An empty list allows any peer, or any port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    #[serde(rename = "to", alias = "from")]
    pub peers: Vec<Peer>,
    pub ports: Vec<PortRange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "ApiPeer")]
pub enum Peer {
    Pods {
        /// `None` is the policy's own namespace.
        namespaces: Option<LabelSelector>,
        pods: LabelSelector,
    },
    /// An `ipBlock`. Whether one covers pods or cluster IPs differs from one CNI to the next.
    Addresses,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PortRange {
    pub protocol: Protocol,
    /// `None` is every port.
    pub port: Option<TargetPort>,
    pub end_port: Option<u16>,
}

impl Object for Pod {
    fn key(&self) -> &Key {
        &self.key
    }

    /// A pod that is never answered. It must still exist, since it may be a DNS pod that some
    /// policy selects.
    fn stand_in(key: Key, _: &RawValue) -> Option<Self> {
        Some(Self {
            key,
            labels: Labels::default(),
            addresses: Vec::new(),
            host_network: false,
            host_client: false,
            limits_egress: false,
            state: PodState::Unreadable,
            udp_ports: Vec::new(),
        })
    }
}

impl Object for Namespace {
    fn key(&self) -> &Key {
        &self.key
    }

    /// The pods of an unknown namespace aren't answered.
    fn stand_in(_: Key, _: &RawValue) -> Option<Self> {
        None
    }
}

impl Object for NetworkPolicy {
    fn key(&self) -> &Key {
        &self.key
    }

    /// The strictest possible policy: it isolates every pod of its namespace, and allows nothing.
    fn stand_in(key: Key, _: &RawValue) -> Option<Self> {
        Some(Self {
            key,
            pods: LabelSelector::default(),
            ingress: Some(Vec::new()),
            egress: Some(Vec::new()),
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "metadata with a name")]
struct ApiMetadata {
    namespace: Option<CompactString>,
    name: CompactString,
    #[serde(default)]
    labels: Labels,
    annotations: Option<ApiAnnotations>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ApiAnnotations {
    #[serde(rename = "kubernetes.io/egress-bandwidth")]
    egress_bandwidth: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "a Namespace")]
struct ApiNamespace {
    metadata: ApiMetadata,
}

#[derive(Deserialize)]
#[serde(expecting = "a Pod")]
struct ApiPod {
    metadata: ApiMetadata,
    #[serde(default)]
    spec: ApiPodSpec,
    #[serde(default)]
    status: ApiPodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApiPodSpec {
    host_network: bool,
    dns_policy: Option<CompactString>,
    containers: Vec<ApiContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiContainer {
    ports: Vec<ApiContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApiContainerPort {
    name: Option<CompactString>,
    protocol: Protocol,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiPodStatus {
    phase: CompactString,
    #[serde(rename = "podIP")]
    address: CompactString,
    #[serde(rename = "podIPs")]
    addresses: Vec<ApiPodAddress>,
}

#[derive(Deserialize)]
struct ApiPodAddress {
    ip: CompactString,
}

#[derive(Deserialize)]
#[serde(expecting = "a NetworkPolicy")]
struct ApiPolicy {
    metadata: Key,
    #[serde(default)]
    spec: ApiPolicySpec,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ApiPolicySpec {
    pod_selector: LabelSelector,
    policy_types: Vec<ApiPolicyType>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(PartialEq, Deserialize)]
enum ApiPolicyType {
    Ingress,
    Egress,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ApiPeer {
    pod_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    ip_block: Option<IgnoredAny>,
}

impl From<ApiNamespace> for Namespace {
    fn from(ApiNamespace { metadata }: ApiNamespace) -> Self {
        Self {
            key: Key::or_default_namespace(None, metadata.name),
            labels: metadata.labels,
        }
    }
}

impl From<ApiPod> for Pod {
    fn from(pod: ApiPod) -> Self {
        let (metadata, status) = (pod.metadata, pod.status);
        let listed = status.addresses.into_iter().map(|address| address.ip);
        let mut addresses: Vec<IpAddr> = listed
            .chain([status.address])
            .filter_map(|text| text.parse().ok())
            .collect();
        addresses.sort_unstable();
        addresses.dedup();
        let ports = pod.spec.containers.into_iter().flat_map(|it| it.ports);
        Self {
            key: Key::or_default_namespace(metadata.namespace, metadata.name),
            labels: metadata.labels,
            addresses,
            host_network: pod.spec.host_network,
            host_client: pod.spec.host_network
                && pod.spec.dns_policy.as_deref() == Some("ClusterFirstWithHostNet"),
            limits_egress: (metadata.annotations).is_some_and(|it| it.egress_bandwidth.is_some()),
            state: match (status.phase.as_str(), metadata.deletion_timestamp) {
                ("Succeeded" | "Failed", _) => PodState::Finished,
                (_, Some(_)) => PodState::Terminating,
                (_, None) => PodState::Active,
            },
            udp_ports: ports
                .filter(|port| port.protocol == Protocol::Udp)
                .filter_map(|port| Some((port.name?, port.container_port)))
                .collect(),
        }
    }
}

impl From<ApiPolicy> for NetworkPolicy {
    fn from(ApiPolicy { metadata, spec }: ApiPolicy) -> Self {
        let (ingress, egress) = match spec.policy_types.as_slice() {
            // The API server's default.
            [] => (true, !spec.egress.is_empty()),
            types => (
                types.contains(&ApiPolicyType::Ingress),
                types.contains(&ApiPolicyType::Egress),
            ),
        };
        Self {
            key: metadata,
            pods: spec.pod_selector,
            ingress: ingress.then_some(spec.ingress),
            egress: egress.then_some(spec.egress),
        }
    }
}

impl From<ApiPeer> for Peer {
    fn from(peer: ApiPeer) -> Self {
        match (peer.ip_block, peer.namespace_selector, peer.pod_selector) {
            // The API server refuses an empty peer.
            (Some(_), ..) | (None, None, None) => Self::Addresses,
            (None, namespaces, pods) => Self::Pods {
                namespaces,
                pods: pods.unwrap_or_default(),
            },
        }
    }
}

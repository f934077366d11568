//! What is known of the DNS pods. Mostly that is only what their Service says, since a watch on them
//! is costly for the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::rules::{DnsPort, Doubt, KnownLabels, PodIdentity};
use super::{Policy, apply_change};
use crate::k8s::objects::{
    Change, ClusterDns, DNS_PORT, Key, Pod, PodState, Protocol, Service, TargetPort,
};

/// Where the DNS pods are taken to be while their Service isn't known.
const USUAL_NAMESPACE: &str = "kube-system";

pub(super) type DnsServer<'a> = (PodIdentity<'a>, DnsPort<'a>);

#[derive(Debug, Default)]
pub(super) struct DnsPods {
    service: Option<Service>,
    /// The addresses of the Service's ready endpoints.
    endpoints: BTreeSet<IpAddr>,
    /// Their ports, as the slices have them.
    ports: BTreeSet<u16>,
    /// See [`ClusterDns::is_on_node`].
    is_on_node: bool,
    local_caches: Vec<Pod>,
    /// `None` while they aren't watched.
    watched: Option<BTreeMap<Key, Pod>>,
    /// Their addresses when they were last watched, if none had `hostNetwork`. A pod can't change
    /// that, so this outlasts the watch.
    pod_network: Option<BTreeSet<IpAddr>>,
}

impl DnsPods {
    pub fn set_dns(&mut self, dns: &ClusterDns) {
        let selector = |service: &Option<Service>| service.as_ref().map(|it| it.selector.clone());
        if selector(&self.service) != selector(&dns.service) {
            self.pod_network = None;
        }
        self.service.clone_from(&dns.service);
        (self.endpoints, self.ports) = dns.endpoints().map(|it| (it.ip(), it.port())).unzip();
        self.is_on_node = dns.is_on_node();
        self.local_caches.clone_from(&dns.local_caches);
    }

    /// Returns whether anything changed.
    pub fn apply(&mut self, change: Change<Pod>) -> bool {
        let pods = self.watched.get_or_insert_default();
        let changed = apply_change(pods, change);
        let plain = |pod: &Pod| !pod.host_network && pod.state != PodState::Unreadable;
        let addresses = pods.values().flat_map(|pod| &pod.addresses).copied();
        self.pod_network = pods.values().all(plain).then(|| addresses.collect());
        changed
    }

    pub fn unwatch(&mut self) {
        self.watched = None;
    }

    fn may_have_host_network(&self) -> bool {
        let known = self.pod_network.as_ref();
        !known.is_some_and(|known| self.endpoints.is_subset(known))
    }
}

impl Policy {
    /// Whether the stand-in refuses some client of this node that the DNS pods themselves might not.
    pub fn needs_dns_pods(&self) -> bool {
        let stand_in = [self.unwatched_stand_in()];
        let pods = self.node_pods.values();
        let clients = pods.filter_map(|pod| self.client(pod).ok()).map(Some);
        clients.chain([None]).any(|client| {
            let refuses = |doubt| self.check(client.as_ref(), &stand_in, doubt).is_err();
            refuses(Doubt::Refuses) && !refuses(Doubt::Allows)
        })
    }

    /// All that a query may reach, of the addresses and ports that the kernel answers for.
    pub(super) fn dns_servers(&self) -> Vec<DnsServer<'_>> {
        const USUAL: &TargetPort = &TargetPort::Number(DNS_PORT);
        let dns = &self.dns;
        let mut servers = Vec::new();
        if dns.service.is_some() || !dns.is_on_node {
            servers = self.service_servers();
        }
        // Slices may lag behind a change of `targetPort`, and hand-written ones ignore it.
        if let Some(TargetPort::Number(target)) = dns.service.as_ref().map(target) {
            let others = dns.ports.iter().filter(|port| *port != target);
            servers.extend(others.map(|port| (self.stand_in().0, DnsPort::numbered(*port))));
        }
        servers.extend(dns.local_caches.iter().map(|pod| {
            let identity = self.identity(&pod.key.namespace, KnownLabels::All(&pod.labels));
            (identity, DnsPort::new(USUAL, Some(&pod.udp_ports)))
        }));
        if dns.is_on_node {
            // The node is in no namespace, so no NetworkPolicy isolates it.
            let mut node = self.identity("", KnownLabels::Nothing);
            node.host_network = Some(true);
            servers.push((node, DnsPort::numbered(DNS_PORT)));
        }
        servers
    }

    /// The DNS pods, with a stand-in for those that aren't known.
    fn service_servers(&self) -> Vec<DnsServer<'_>> {
        let (Some(service), Some(pods)) = (&self.dns.service, &self.dns.watched) else {
            return vec![self.unwatched_stand_in()];
        };
        let namespace = &service.key.namespace;
        let mut servers = Vec::new();
        for pod in pods.values() {
            // Just after the Service changes, the pods may be those of its former selector.
            let selected = pod.key.namespace == *namespace
                && !service.selector.is_empty()
                && pod.labels.includes(&service.selector);
            match pod.state {
                PodState::Unreadable => servers.push(self.stand_in()),
                PodState::Active | PodState::Terminating if selected => {
                    let mut identity = self.identity(namespace, KnownLabels::All(&pod.labels));
                    identity.host_network = Some(pod.host_network);
                    servers.push((
                        identity,
                        DnsPort::new(target(service), Some(&pod.udp_ports)),
                    ));
                }
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.push(self.stand_in());
        }
        servers
    }

    /// A pod with the labels that the DNS Service selects, and perhaps others.
    fn stand_in(&self) -> DnsServer<'_> {
        let Some(service) = &self.dns.service else {
            let port = DnsPort::new(&TargetPort::Number(DNS_PORT), None);
            return (self.identity(USUAL_NAMESPACE, KnownLabels::Nothing), port);
        };
        let labels = KnownLabels::AtLeast(&service.selector);
        let identity = self.identity(&service.key.namespace, labels);
        (identity, DnsPort::new(target(service), None))
    }

    fn unwatched_stand_in(&self) -> DnsServer<'_> {
        let (mut identity, port) = self.stand_in();
        let has_pods = (self.dns.service.as_ref()).is_some_and(|it| !it.selector.is_empty());
        if has_pods && self.dns.may_have_host_network() {
            identity.host_network = None;
        }
        (identity, port)
    }
}

/// Policies see a packet after the Service's address and port have been translated.
fn target(service: &Service) -> &TargetPort {
    (service.ports.iter())
        .find(|port| port.protocol == Protocol::Udp && port.port == DNS_PORT)
        .map_or(&TargetPort::Number(DNS_PORT), |port| &port.target)
}

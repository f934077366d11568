//! Who gets answers. The hooks run before any firewall, so they must not tell a client what the
//! firewall would have kept from it.
//!
//! This module does no I/O. A client isn't answered if its verdict depends on something unknown.

mod host;
mod new_veths;
mod owners;
mod refusal;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use compact_str::CompactString;

pub use new_veths::NewVeths;
pub use owners::VethOwners;
pub use refusal::{ENABLED_LABEL, LabelOn, Refusal};
use rules::{DnsPort, KnownLabels, PodIdentity};

use crate::k8s::objects::{
    Change, ClusterDns, Key, Labels, Namespace, NetworkPolicy, Object, Pod, PodState, PolicyChange,
    Protocol, Rule, Service, TargetPort,
};

/// Where the DNS pods are taken to be while their Service isn't known.
const USUAL_DNS_NAMESPACE: &str = "kube-system";
const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clients {
    /// Every pod, unless it or its namespace is labelled dnsxdp/enabled=false
    #[default]
    All,
    /// Only pods labelled dnsxdp/enabled=true, themselves or through their namespace
    OptIn,
}

/// What the cluster says about who may reach its DNS.
#[derive(Debug, Default)]
pub struct Policy {
    clients: Clients,
    dns_service: Option<Service>,
    node_pods: BTreeMap<Key, Pod>,
    dns_pods: BTreeMap<Key, Pod>,
    namespaces: HashMap<CompactString, Labels>,
    policies: BTreeMap<Key, NetworkPolicy>,
}

impl Policy {
    pub fn new(clients: Clients) -> Self {
        Self {
            clients,
            ..Self::default()
        }
    }

    /// Returns whether a verdict may have changed.
    pub fn apply(&mut self, change: PolicyChange) -> bool {
        match change {
            PolicyChange::NodePods(change) => apply_change(&mut self.node_pods, change),
            PolicyChange::DnsPods(change) => apply_change(&mut self.dns_pods, change),
            PolicyChange::Policies(change) => apply_change(&mut self.policies, change),
            PolicyChange::Namespaces(change) => {
                let entry = |namespace: Namespace| (namespace.key.name, namespace.labels);
                match change {
                    Change::Apply(namespace) => self.namespaces.extend([entry(namespace)]),
                    Change::Delete(key) => drop(self.namespaces.remove(&key.name)),
                    Change::Replace(all) => self.namespaces = all.into_iter().map(entry).collect(),
                }
                true
            }
        }
    }

    pub fn set_dns(&mut self, dns: &ClusterDns) {
        self.dns_service.clone_from(&dns.service);
    }

    pub fn node_pod(&self, key: &Key) -> Option<&Pod> {
        self.node_pods.get(key)
    }

    /// This node's pods that should have a veth by now.
    pub fn networked_pods(&self) -> impl Iterator<Item = &Pod> {
        self.node_pods.values().filter(|pod| {
            !pod.host_network && pod.state != PodState::Finished && !pod.addresses.is_empty()
        })
    }

    /// Whether a pod, on this node or any other, may be answered.
    pub fn judge(&self, pod: &Pod) -> Result<(), Refusal> {
        match pod.state {
            PodState::Unreadable => return Err(Refusal::UnknownPod),
            PodState::Finished => return Err(Refusal::Finished),
            PodState::Active | PodState::Terminating if pod.host_network && !pod.host_client => {
                return Err(Refusal::HostNetwork);
            }
            PodState::Active | PodState::Terminating => {}
        }
        self.check_label(pod)?;
        let mut client = self.identity(&pod.key.namespace, KnownLabels::All(&pod.labels));
        client.host_network = pod.host_network;
        // A query may be sent to any of the DNS pods, so each must be within reach.
        for (server, port) in self.dns_servers() {
            self.check_direction(&client, Some(&server), &port, |it| it.egress.as_deref())
                .map_err(Refusal::Egress)?;
            self.check_direction(&server, Some(&client), &port, |it| it.ingress.as_deref())
                .map_err(Refusal::Ingress)?;
        }
        Ok(())
    }

    /// Whether clients beyond an uplink, of whom nothing is known, may be answered.
    pub fn judge_uplinks(&self) -> Result<(), Refusal> {
        for (server, port) in self.dns_servers() {
            self.check_direction(&server, None, &port, |it| it.ingress.as_deref())
                .map_err(Refusal::Ingress)?;
        }
        Ok(())
    }

    /// Applies [`ENABLED_LABEL`] and `--clients`.
    fn check_label(&self, pod: &Pod) -> Result<(), Refusal> {
        let namespace = self.namespaces.get(&pod.key.namespace);
        let namespace = namespace.ok_or(Refusal::UnknownNamespace)?;
        let label = [(&pod.labels, LabelOn::Pod), (namespace, LabelOn::Namespace)]
            .into_iter()
            .find_map(|(labels, on)| Some((labels.get(ENABLED_LABEL)?, on)));
        match (label, self.clients) {
            (Some(("true", _)), _) | (None, Clients::All) => Ok(()),
            // Whoever writes "no" or "False" means to opt out too.
            (Some((_, on)), _) => Err(Refusal::OptedOut(on)),
            (None, Clients::OptIn) => Err(Refusal::NotOptedIn),
        }
    }

    /// Checks ingress or egress. Fails with the policies that isolate `subject`, unless one of them
    /// allows its traffic with `other`.
    fn check_direction(
        &self,
        subject: &PodIdentity,
        other: Option<&PodIdentity>,
        port: &DnsPort,
        direction: impl Fn(&NetworkPolicy) -> Option<&[Rule]>,
    ) -> Result<(), Vec<Key>> {
        let namespace = subject.namespace;
        let policies = self.policies.range(Key::new(namespace, "")..);
        let mut isolating = Vec::new();
        for (key, policy) in policies.take_while(|(key, _)| key.namespace == namespace) {
            let Some(rules) = direction(policy) else {
                continue;
            };
            let selects = subject.labels.matches(&policy.pods);
            let allows = |rule| rules::allows(rule, namespace, other, port);
            if selects == Some(true) && rules.iter().any(allows) {
                return Ok(());
            }
            // A policy that may or may not select the subject can isolate it, but never open it.
            if selects != Some(false) {
                isolating.push(key.clone());
            }
        }
        if isolating.is_empty() {
            Ok(())
        } else {
            Err(isolating)
        }
    }

    /// The DNS pods. While none is known, one stand-in with the labels that the DNS Service selects.
    fn dns_servers(&self) -> Vec<(PodIdentity<'_>, DnsPort<'_>)> {
        let Some(service) = &self.dns_service else {
            let port = DnsPort::new(&TargetPort::Number(DNS_PORT), &[]);
            return vec![(
                self.identity(USUAL_DNS_NAMESPACE, KnownLabels::Nothing),
                port,
            )];
        };
        // Policies see a packet after the Service's address and port have been translated.
        let target = (service.ports.iter())
            .find(|port| port.protocol == Protocol::Udp && port.port == DNS_PORT)
            .map_or(&TargetPort::Number(DNS_PORT), |port| &port.target);
        let namespace = &service.key.namespace;
        let stand_in = || {
            let identity = self.identity(namespace, KnownLabels::AtLeast(&service.selector));
            (identity, DnsPort::new(target, &[]))
        };
        let mut servers = Vec::new();
        for pod in self.dns_pods.values() {
            // Just after the Service changes, the pods may be those of its former selector.
            let selected = pod.key.namespace == *namespace
                && !service.selector.is_empty()
                && pod.labels.includes(&service.selector);
            match pod.state {
                PodState::Unreadable => servers.push(stand_in()),
                PodState::Active | PodState::Terminating if selected => {
                    let mut identity = self.identity(namespace, KnownLabels::All(&pod.labels));
                    identity.host_network = pod.host_network;
                    servers.push((identity, DnsPort::new(target, &pod.udp_ports)));
                }
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.push(stand_in());
        }
        servers
    }

    fn identity<'a>(&'a self, namespace: &'a str, labels: KnownLabels<'a>) -> PodIdentity<'a> {
        let namespace_labels = self.namespaces.get(namespace);
        PodIdentity {
            namespace,
            namespace_labels: namespace_labels.map_or(KnownLabels::Nothing, KnownLabels::All),
            labels,
            host_network: false,
        }
    }
}

/// Returns whether anything changed. Most updates of a Pod are to fields that dnsxdp drops.
fn apply_change<T: Object + PartialEq>(objects: &mut BTreeMap<Key, T>, change: Change<T>) -> bool {
    match change {
        Change::Apply(object) if objects.get(object.key()) == Some(&object) => return false,
        Change::Apply(object) => drop(objects.insert(object.key().clone(), object)),
        Change::Delete(key) => return objects.remove(&key).is_some(),
        Change::Replace(all) => {
            *objects = all.into_iter().map(|it| (it.key().clone(), it)).collect();
        }
    }
    true
}

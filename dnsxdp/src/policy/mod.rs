//! Who gets answers. The hooks run before any firewall, so they must not tell a client what the
//! firewall would have kept from it.
//!
//! All of it is pure, and whatever isn't known counts against the client.

mod claims;
mod refusal;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use compact_str::CompactString;

pub use claims::{Claims, Veth};
pub use refusal::{LabelOn, Refusal};
use rules::{DnsPort, Known, Party};

use crate::k8s::objects::{
    Change, ClusterDns, Key, Labels, Life, Namespace, NetworkPolicy, Object, Pod, PolicyChange,
    Protocol, Rule, Service, TargetPort,
};

/// On a pod or else its namespace, `"false"` opts out and `"true"` opts in.
pub const ENABLED_LABEL: &str = "dnsxdp/enabled";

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
            PolicyChange::NodePods(change) => store(&mut self.node_pods, change),
            PolicyChange::DnsPods(change) => store(&mut self.dns_pods, change),
            PolicyChange::Policies(change) => store(&mut self.policies, change),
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
            !pod.host_network && pod.life != Life::Finished && !pod.addresses.is_empty()
        })
    }

    /// Whether a pod, on this node or any other, may be answered.
    pub fn judge(&self, pod: &Pod) -> Result<(), Refusal> {
        match pod.life {
            Life::Unreadable => return Err(Refusal::UnknownPod),
            Life::Finished => return Err(Refusal::Finished),
            Life::Active | Life::Terminating if pod.host_network => {
                return Err(Refusal::HostNetwork);
            }
            Life::Active | Life::Terminating => {}
        }
        self.check_label(pod)?;
        let client = self.party(&pod.key.namespace, Known::All(&pod.labels));
        // A query may be sent to any of the DNS pods, so each must be within reach.
        for (server, port) in self.dns_servers() {
            self.check(&client, Some(&server), &port, |it| it.egress.as_deref())
                .map_err(Refusal::Egress)?;
            self.check(&server, Some(&client), &port, |it| it.ingress.as_deref())
                .map_err(Refusal::Ingress)?;
        }
        Ok(())
    }

    /// Whether clients beyond an uplink, of whom nothing is known, may be answered.
    pub fn judge_uplinks(&self) -> Result<(), Refusal> {
        for (server, port) in self.dns_servers() {
            self.check(&server, None, &port, |it| it.ingress.as_deref())
                .map_err(Refusal::Ingress)?;
        }
        Ok(())
    }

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

    /// Checks one direction. Fails with the policies that isolate `subject`, if none lets `other` by.
    fn check(
        &self,
        subject: &Party,
        other: Option<&Party>,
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

    /// The DNS pods, or a stand-in with the labels that they must have. Never empty.
    fn dns_servers(&self) -> Vec<(Party<'_>, DnsPort<'_>)> {
        let Some(service) = &self.dns_service else {
            let port = DnsPort::new(&TargetPort::Number(DNS_PORT), &[]);
            return vec![(self.party(USUAL_DNS_NAMESPACE, Known::Nothing), port)];
        };
        // Policies see a packet after the Service's address and port have been translated.
        let target = (service.ports.iter())
            .find(|port| port.protocol == Protocol::Udp && port.port == DNS_PORT)
            .map_or(&TargetPort::Number(DNS_PORT), |port| &port.target);
        let namespace = &service.key.namespace;
        let stand_in = || {
            let party = self.party(namespace, Known::AtLeast(&service.selector));
            (party, DnsPort::new(target, &[]))
        };
        let mut servers = Vec::new();
        for pod in self.dns_pods.values() {
            // Just after the Service changes, the pods may be those of its former selector.
            let selected = pod.key.namespace == *namespace
                && !service.selector.is_empty()
                && pod.labels.includes(&service.selector);
            match pod.life {
                Life::Unreadable => servers.push(stand_in()),
                Life::Active | Life::Terminating if selected => {
                    let mut party = self.party(namespace, Known::All(&pod.labels));
                    party.host_network = pod.host_network;
                    servers.push((party, DnsPort::new(target, &pod.udp_ports)));
                }
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.push(stand_in());
        }
        servers
    }

    fn party<'a>(&'a self, namespace: &'a str, labels: Known<'a>) -> Party<'a> {
        let namespace_labels = self.namespaces.get(namespace);
        Party {
            namespace,
            namespace_labels: namespace_labels.map_or(Known::Nothing, Known::All),
            labels,
            host_network: false,
        }
    }
}

/// Returns whether anything changed. Most updates of a Pod are to fields that we don't keep.
fn store<T: Object + PartialEq>(objects: &mut BTreeMap<Key, T>, change: Change<T>) -> bool {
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

//! The pod that asks: where its resolver searches, and whether the kernel may answer it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, PodSpec};

use super::Inquiry;
use super::member::Member;
use super::report::{Cause, Code, Effect, Object};
use super::world::{Kind, Query};
use crate::k8s::objects::{self, Change, ClusterDns, Key, PolicyChange};
use crate::policy::{ENABLED_LABEL, LabelOn, Policy, Refusal};
use crate::zone::Domain;

/// The part of a `resolv.conf` that decides which names are asked for.
pub struct SearchPath {
    suffixes: Vec<String>,
    ndots: usize,
}

impl SearchPath {
    /// What kubelet writes for `dnsPolicy: ClusterFirst`, less the node's own suffixes.
    pub fn usual(namespace: &str, domain: &Domain) -> Self {
        let suffixes = vec![
            format!("{namespace}.svc.{domain}"),
            format!("svc.{domain}"),
            domain.to_string(),
        ];
        Self { suffixes, ndots: 5 }
    }

    pub fn of(client: &Member, domain: &Domain) -> Self {
        let spec = spec(client);
        let mut path = if is_cluster_first(&spec) {
            Self::usual(&client.key.namespace, domain)
        } else {
            Self {
                suffixes: Vec::new(),
                ndots: 1,
            }
        };
        let config = spec.dns_config.unwrap_or_default();
        for suffix in config
            .searches
            .iter()
            .flatten()
            .filter_map(|suffix| suffix.parse::<Domain>().ok())
        {
            if !path.suffixes.iter().any(|known| known == suffix.as_str()) {
                path.suffixes.push(suffix.to_string());
            }
        }
        let ndots = config
            .options
            .iter()
            .flatten()
            .find(|option| option.name.as_deref() == Some("ndots"));
        path.ndots = ndots
            .and_then(|option| option.value.as_ref()?.parse().ok())
            .unwrap_or(path.ndots);
        path
    }

    /// The whole names that glibc tries, in order.
    pub fn candidates(&self, name: &str, absolute: bool) -> Vec<String> {
        let suffixes = self.suffixes.iter().filter(|_| !absolute);
        let mut names: Vec<_> = suffixes.map(|suffix| format!("{name}.{suffix}")).collect();
        let first = name.matches('.').count() >= self.ndots;
        names.insert(if first { 0 } else { names.len() }, name.to_owned());
        names
    }
}

fn spec(client: &Member) -> PodSpec {
    client
        .pod
        .as_ref()
        .and_then(|pod: &Pod| pod.spec.clone())
        .unwrap_or_default()
}

fn is_cluster_first(spec: &PodSpec) -> bool {
    match spec.dns_policy.as_deref() {
        Some("ClusterFirstWithHostNet") => true,
        Some("Default" | "None") => false,
        _ => spec.host_network != Some(true),
    }
}

impl Inquiry<'_> {
    /// Why this client's queries don't reach the cluster's DNS, or aren't answered by the kernel.
    pub(super) fn client_causes(&self, client: &Member) -> Vec<Cause> {
        let spec = spec(client);
        let host_network = spec.host_network == Some(true);
        let mut causes = Vec::new();
        if spec.dns_policy.as_deref() == Some("None") {
            let servers = spec
                .dns_config
                .and_then(|config| config.nameservers)
                .unwrap_or_default();
            let first = servers
                .first()
                .and_then(|server| server.parse::<IpAddr>().ok());
            let known = &self.settings.dns_addresses;
            if let Some(server) = first.filter(|server| !known.contains(server)) {
                let problem = format!(
                    "with dnsPolicy None the pod asks {server}, which is not an address of the cluster's DNS"
                );
                let fix = "name the cluster's DNS first, or give the agent this address with --dns-address";
                let cause = Cause::new(Code::ClientDnsPolicy, problem, fix).with(Effect::Passes);
                causes.push(client.blame(cause, "dnsConfig.nameservers"));
            }
        } else if !is_cluster_first(&spec) {
            let (why, right) = if host_network {
                (
                    "hostNetwork without ClusterFirstWithHostNet",
                    "ClusterFirstWithHostNet",
                )
            } else {
                ("dnsPolicy Default", "ClusterFirst")
            };
            let problem = format!(
                "with {why} the pod asks its node's resolver, which doesn't know the cluster's names"
            );
            causes.push(client.blame(
                Cause::new(
                    Code::ClientDnsPolicy,
                    problem,
                    format!("set dnsPolicy to {right}"),
                ),
                "dnsPolicy",
            ));
        }
        if host_network {
            let cause = Cause::new(
                Code::ClientHostNetwork,
                Refusal::HostNetwork.to_string(),
                "none is needed: the cluster's DNS answers it",
            );
            causes.push(Cause {
                recreate: None,
                ..client.blame(cause.with(Effect::Passes), "hostNetwork")
            });
        } else {
            causes.extend(
                self.refusals(&client.key)
                    .into_iter()
                    .flatten()
                    .map(|cause| cause.with(Effect::Passes)),
            );
        }
        causes
    }

    /// Asks the agent's own policy. `None` if something that it needs can't be read.
    fn refusals(&self, client: &Key) -> Option<Vec<Cause>> {
        let facts = &self.facts;
        let mut pod: objects::Pod = facts.get(Kind::Pod, client).some()?;
        let dns = &self.settings.dns_service;
        let service = facts.service(dns).some().map(|service| service.slim);
        let mut policy = Policy::new(self.settings.clients);
        if let Some(service) = service
            .as_ref()
            .filter(|service| !service.selector.is_empty())
        {
            let query =
                Query::within(Kind::Pod, &dns.namespace).selecting(service.selector.to_string());
            policy.apply(PolicyChange::DnsPods(Change::Replace(
                facts.list(&query).unwrap_or_default(),
            )));
        }
        policy.set_dns(&ClusterDns {
            service,
            ..ClusterDns::default()
        });
        for name in [&client.namespace, &dns.namespace] {
            let namespace = facts.first(&Query::all(Kind::Namespace).named(name)).some();
            let policies = facts
                .list(&Query::within(Kind::NetworkPolicy, name))
                .unwrap_or_default();
            let namespace = namespace.map(Change::Apply).map(PolicyChange::Namespaces);
            for change in policies
                .into_iter()
                .map(Change::Apply)
                .map(PolicyChange::Policies)
                .chain(namespace)
            {
                policy.apply(change);
            }
        }
        let mut causes = Vec::new();
        if let Err(refusal @ (Refusal::OptedOut(_) | Refusal::NotOptedIn)) = policy.judge(&pod) {
            let object = match refusal {
                Refusal::OptedOut(LabelOn::Namespace) => {
                    Object::global("Namespace", &client.namespace)
                }
                _ => Object::new("Pod", client),
            };
            let fix = format!("set the label {ENABLED_LABEL} to \"true\"");
            causes.push(
                Cause::new(Code::ClientLabel, refusal.to_string(), fix)
                    .at(object, format!("metadata.labels[{ENABLED_LABEL}]")),
            );
            // The policy stops at its first reason, so take this one away and ask again.
            pod.labels = pod.labels.iter().chain([(ENABLED_LABEL, "true")]).collect();
        }
        if let Err(refusal) = policy.judge(&pod) {
            let (policies, field) = match &refusal {
                Refusal::Egress(policies) => (policies, "spec.egress"),
                Refusal::Ingress(policies) => (policies, "spec.ingress"),
                _ => return Some(causes),
            };
            let problem = format!(
                "{refusal}. The kernel passes the query, and the network plugin may well drop it"
            );
            let cause = Cause::new(
                Code::ClientPolicy,
                problem,
                "add a rule for UDP port 53 between the client and the DNS pods, by selectors",
            );
            causes.push(cause.at(Object::new("NetworkPolicy", policies.first()?), field));
        }
        Some(causes)
    }
}

//! The pod that asks: where its resolver searches, and whether the kernel may answer it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::Value;

use super::diagnosis::{Cause, Code, Effect, Object};
use super::facts::{Facts, Found};
use super::installed::Setting;
use super::pod_view::PodView;
use super::world::Selection;
use crate::hooks::HostClients;
use crate::k8s::OtherPolicies;
use crate::k8s::objects::{self, Change, Key, PolicyChange, PolicyKind, Protocol, Rule};
use crate::policy::{ENABLED_LABEL, LabelOn, Policy, Refusal};
use crate::upstream::served_addresses;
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

    /// What kubelet writes for this pod, less the node's own suffixes.
    pub fn of(client: &PodView, domain: &Domain) -> Self {
        let spec = spec(client);
        let mut path = Self::usual(&client.key.namespace, domain);
        if !is_cluster_first(&spec) {
            (path.suffixes, path.ndots) = (Vec::new(), 1);
        }
        let config = spec.dns_config.unwrap_or_default();
        let searches = config.searches.iter().flatten();
        for suffix in searches.filter_map(|suffix| suffix.parse::<Domain>().ok()) {
            if !path.suffixes.iter().any(|known| known == suffix.as_str()) {
                path.suffixes.push(suffix.to_string());
            }
        }
        let mut options = config.options.into_iter().flatten();
        let ndots = options.find(|option| option.name.as_deref() == Some("ndots"));
        let ndots = ndots.and_then(|option| option.value?.parse().ok());
        path.ndots = ndots.unwrap_or(path.ndots);
        path
    }

    /// The fully qualified names that glibc tries, in order.
    pub fn candidates(&self, name: &str, absolute: bool) -> Vec<String> {
        let suffixes = self.suffixes.iter().filter(|_| !absolute);
        let mut names: Vec<_> = suffixes.map(|suffix| format!("{name}.{suffix}")).collect();
        let first = name.matches('.').count() >= self.ndots;
        names.insert(if first { 0 } else { names.len() }, name.to_owned());
        names
    }
}

fn spec(client: &PodView) -> PodSpec {
    let spec = client.pod.as_ref().and_then(|pod| pod.spec.clone());
    spec.unwrap_or_default()
}

fn is_cluster_first(spec: &PodSpec) -> bool {
    match spec.dns_policy.as_deref() {
        Some("ClusterFirstWithHostNet") => true,
        Some("Default" | "None") => false,
        _ => spec.host_network != Some(true),
    }
}

/// Why this client's queries don't reach the cluster's DNS, or aren't answered by the kernel.
pub fn client_causes(facts: &Facts, client: &PodView) -> Vec<Cause> {
    let spec = spec(client);
    let mut causes = Vec::from_iter(other_server(facts, client, &spec));
    if spec.host_network == Some(true) && !is_cluster_first(&spec) {
        let problem = Refusal::HostNetwork.to_string();
        let fix = "none is needed: the cluster's DNS answers the pod";
        let cause = Cause::new(Code::ClientHostNetwork, problem, fix).with(Effect::Passes);
        let mut cause = client.at_spec(cause, "hostNetwork");
        cause.recreate = None;
        causes.push(cause);
    } else if let Some(pod) = facts.first(&Selection::one::<Pod>(&client.key)).some() {
        causes.extend(refusals(facts, pod));
    }
    if spec.host_network == Some(true)
        && is_cluster_first(&spec)
        && facts.settings.host_clients == HostClients::Off
    {
        let problem = "with --host-clients off, the kernel answers no hostNetwork pod";
        let fix = (facts.settings.installation).set(Setting::HOST_CLIENTS, "auto");
        let cause = Cause::new(Code::ClientHostNetwork, problem, fix);
        causes.push(cause.flag("--host-clients").with(Effect::Passes));
    }
    causes
}

/// Whether the pod's `dnsPolicy` sends its queries to an address that the agent doesn't serve.
fn other_server(facts: &Facts, client: &PodView, spec: &PodSpec) -> Option<Cause> {
    if spec.dns_policy.as_deref() == Some("None") {
        let servers = spec.dns_config.as_ref()?.nameservers.as_ref()?;
        let server: IpAddr = servers.first()?.parse().ok()?;
        let addresses = served_addresses(&facts.settings.dns_addresses, &facts.cluster_dns());
        let problem =
            format!("with dnsPolicy None the pod asks {server}, which the agent doesn't serve");
        let list = facts.settings.installation.name(Setting::DNS_ADDRESS);
        let fix = format!(
            "name the cluster's DNS first, or list this address and the usual ones in {list}"
        );
        let cause = Cause::new(Code::ClientDnsPolicy, problem, fix).with(Effect::Passes);
        return (!addresses.contains_key(&server))
            .then(|| client.at_spec(cause, "dnsConfig.nameservers"));
    }
    let (why, right) = if spec.host_network == Some(true) {
        ("hostNetwork alone", "ClusterFirstWithHostNet")
    } else {
        ("dnsPolicy Default", "ClusterFirst")
    };
    let problem =
        format!("with {why} the pod asks its node's resolver, which lacks the cluster's names");
    let fix = format!("set dnsPolicy to {right}");
    let cause = Cause::new(Code::ClientDnsPolicy, problem, fix);
    (!is_cluster_first(spec)).then(|| client.at_spec(cause, "dnsPolicy"))
}

/// The agent's own [`Policy`], with the objects that bear on the clients in `namespace`.
fn policy(facts: &Facts, namespace: &str) -> Policy {
    let dns = facts.cluster_dns();
    let dns_namespace = (dns.service.as_ref()).map_or("kube-system", |it| &it.key.namespace);
    let mut policy = Policy::new(facts.settings.clients);
    if let Some(service) = dns.service.as_ref().filter(|it| !it.selector.is_empty()) {
        let pods = Selection::within::<Pod>(dns_namespace).labelled(service.selector.to_string());
        let pods = facts.list(&pods).unwrap_or_default();
        policy.apply(PolicyChange::DnsPods(Change::Replace(pods)));
    }
    policy.set_dns(&dns);
    for name in [namespace, dns_namespace] {
        if let Found::Yes(namespace) = facts.namespace(name) {
            policy.apply(PolicyChange::Namespaces(Change::Apply(namespace)));
        }
        let policies = facts.list(&Selection::within::<NetworkPolicy>(name));
        for each in policies.unwrap_or_default() {
            policy.apply(PolicyChange::Policies(Change::Apply(each)));
        }
        let respected = facts.settings.other_policies == OtherPolicies::Respect;
        for kind in PolicyKind::ALL.into_iter().filter(|_| respected) {
            let policies = facts.list(&Selection::other_policies(kind, name));
            for each in policies.unwrap_or_default() {
                policy.apply(PolicyChange::OtherPolicies(kind, Change::Apply(each)));
            }
        }
    }
    policy
}

/// The labels and policies for which the agent refuses `pod`.
fn refusals(facts: &Facts, mut pod: objects::Pod) -> Vec<Cause> {
    let policy = policy(facts, &pod.key.namespace);
    let mut causes = Vec::new();
    if let Err(refusal @ (Refusal::OptedOut(_) | Refusal::NotOptedIn)) = policy.judge(&pod) {
        let object = match refusal {
            Refusal::OptedOut(LabelOn::Namespace) => {
                Object::global("Namespace", &pod.key.namespace)
            }
            _ => Object::new("Pod", &pod.key),
        };
        let fix = format!("set the label {ENABLED_LABEL} to \"true\"");
        let cause = Cause::new(Code::ClientLabel, refusal.to_string(), fix).with(Effect::Passes);
        causes.push(cause.at(object, format!("metadata.labels[{ENABLED_LABEL}]")));
        // `Policy::judge` stops at its first reason, so take this one away and ask again.
        pod.labels = pod.labels.iter().chain([(ENABLED_LABEL, "true")]).collect();
    }
    if let Err(refusal) = policy.judge(&pod) {
        let (policies, field) = match &refusal {
            Refusal::Egress(policies) => (policies, "spec.egress"),
            Refusal::Ingress(policies) => (policies, "spec.ingress"),
            Refusal::OtherEgress(kind, key) | Refusal::OtherIngress(kind, key) => {
                causes.push(other_policy(facts, &refusal, *kind, key).with(Effect::Passes));
                return causes;
            }
            _ => return causes,
        };
        let blocked = matches!(refusal, Refusal::Egress(_))
            && !pod.host_network
            && block_udp(facts, policies);
        let (effect, outcome) = if blocked {
            (
                Effect::Fails,
                "None opens any UDP port, so the pod is kept from port 53",
            )
        } else {
            (
                Effect::Passes,
                "The kernel passes the query, and the network plugin may drop it",
            )
        };
        let problem = format!("{refusal}. {outcome}");
        let fix = "add a rule for UDP port 53 between the client and the DNS pods, by selectors";
        let cause = Cause::new(Code::ClientPolicy, problem, fix).with(effect);
        let object = policies
            .first()
            .map(|key| Object::new("NetworkPolicy", key));
        causes.extend(object.map(|object| cause.at(object, field)));
    }
    causes
}

/// Whether these policies leave a pod no UDP at all, and no policy of another kind might give it any.
fn block_udp(facts: &Facts, policies: &[Key]) -> bool {
    let opens_udp = |rule: &Rule| {
        rule.ports.is_empty() || rule.ports.iter().any(|it| it.protocol == Protocol::Udp)
    };
    policies.iter().all(|key| {
        let policy = facts
            .first::<Value>(&Selection::one::<NetworkPolicy>(key))
            .some();
        // An unreadable policy's stand-in has no rules, whatever the policy allows.
        let rules = policy.and_then(|mut it| {
            serde_json::from_value::<Option<Vec<Rule>>>(it["spec"]["egress"].take()).ok()
        });
        let no_other = |kind| {
            let others = facts.list::<Value>(&Selection::other_policies(kind, &key.namespace));
            others.is_some_and(|all| all.is_empty())
        };
        rules.is_some_and(|rules| !rules.iter().flatten().any(opens_udp))
            && PolicyKind::ALL.into_iter().all(no_other)
    })
}

fn other_policy(facts: &Facts, refusal: &Refusal, kind: PolicyKind, key: &Key) -> Cause {
    let problem = format!("{refusal}. The kernel passes the query, and the network plugin decides");
    let ignore = (facts.settings.installation).set(Setting::OTHER_POLICIES, "ignore");
    let fix = format!("none is needed. If no such policy restricts DNS or names domains, {ignore}");
    let object = if kind.namespaced {
        Object::new(&kind.to_string(), key)
    } else {
        Object::global(&kind.to_string(), &key.name)
    };
    Cause::new(Code::ClientPolicy, problem, fix).at(object, "spec")
}

//! Matches selectors and rules against pods of which only a part may be known.

use compact_str::CompactString;

use crate::k8s::objects::{
    LabelSelector, Labels, Operator, Peer, PortRange, Protocol, Rule, TargetPort,
};

/// What is known of an object's labels.
#[derive(Clone, Copy)]
pub(super) enum KnownLabels<'a> {
    All(&'a Labels),
    AtLeast(&'a Labels),
    Nothing,
}

/// A client or a DNS pod, as a `NetworkPolicy` sees it.
pub(super) struct PodIdentity<'a> {
    pub namespace: &'a str,
    pub namespace_labels: KnownLabels<'a>,
    pub labels: KnownLabels<'a>,
    pub host_network: bool,
}

/// The port on which a DNS pod receives queries.
pub(super) struct DnsPort<'a> {
    number: Option<u16>,
    names: Vec<&'a str>,
}

impl KnownLabels<'_> {
    /// Whether `selector` matches, or `None` if that depends on labels that aren't known.
    pub fn matches(self, selector: &LabelSelector) -> Option<bool> {
        let equalities = (selector.match_labels.iter())
            .map(|(key, wanted)| self.test(key, |value| value == Some(wanted)));
        let expressions = selector.match_expressions.iter().map(|requirement| {
            self.test(&requirement.key, |value| {
                let listed = value.is_some_and(|it| requirement.values.iter().any(|v| v == it));
                match requirement.operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => value.is_some(),
                    Operator::DoesNotExist => value.is_none(),
                }
            })
        });
        let mut verdict = Some(true);
        for term in equalities.chain(expressions) {
            match term {
                Some(true) => {}
                Some(false) => return term,
                None => verdict = None,
            }
        }
        verdict
    }

    fn test(self, key: &str, holds: impl Fn(Option<&str>) -> bool) -> Option<bool> {
        match self {
            Self::All(labels) => Some(holds(labels.get(key))),
            Self::AtLeast(labels) => labels.get(key).map(|value| holds(Some(value))),
            Self::Nothing => None,
        }
    }
}

impl<'a> DnsPort<'a> {
    /// From the Service's target, and the pod's named UDP ports.
    pub fn new(target: &'a TargetPort, named: &'a [(CompactString, u16)]) -> Self {
        let (number, name) = match target {
            TargetPort::Number(number) => (Some(*number), None),
            TargetPort::Name(name) => {
                let found = named.iter().find(|(other, _)| other == name);
                (found.map(|(_, number)| *number), Some(name.as_str()))
            }
        };
        let aliases = named.iter().filter(|(_, other)| Some(*other) == number);
        Self {
            number,
            names: aliases.map(|(name, _)| name.as_str()).chain(name).collect(),
        }
    }

    fn is_in(&self, range: &PortRange) -> bool {
        range.protocol == Protocol::Udp
            && match &range.port {
                None => true,
                Some(TargetPort::Name(name)) => self.names.contains(&name.as_str()),
                Some(TargetPort::Number(first)) => {
                    let numbers = *first..=range.end_port.unwrap_or(*first);
                    self.number.is_some_and(|number| numbers.contains(&number))
                }
            }
    }
}

/// Whether a rule of a policy in `namespace` allows traffic with `other` on every CNI. `None`
/// stands for a client of which nothing is known.
pub(super) fn allows(
    rule: &Rule,
    namespace: &str,
    other: Option<&PodIdentity>,
    port: &DnsPort,
) -> bool {
    let is_other = |peer: &Peer| match (peer, other) {
        // Most CNIs take a hostNetwork pod for its node, which no selector matches.
        (Peer::Pods { namespaces, pods }, Some(other)) if !other.host_network => {
            let in_namespace = match namespaces {
                None => other.namespace == namespace,
                Some(selector) => other.namespace_labels.matches(selector) == Some(true),
            };
            in_namespace && other.labels.matches(pods) == Some(true)
        }
        _ => false,
    };
    (rule.peers.is_empty() || rule.peers.iter().any(is_other))
        && (rule.ports.is_empty() || rule.ports.iter().any(|range| port.is_in(range)))
}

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
    /// `None` if it isn't known.
    pub host_network: Option<bool>,
}

/// How to count what isn't known. Only [`Self::Refuses`] gives a verdict; the other tells whether
/// knowing more could change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    Refuses,
    Allows,
}

impl Doubt {
    /// Decides a fact that speaks for the client.
    pub fn permits(self, fact: Option<bool>) -> bool {
        fact.unwrap_or(self == Self::Allows)
    }

    /// Decides a fact that speaks against the client.
    pub fn restricts(self, fact: Option<bool>) -> bool {
        fact.unwrap_or(self == Self::Refuses)
    }
}

/// The port on which a DNS pod receives queries.
pub(super) struct DnsPort<'a> {
    number: Option<u16>,
    names: Vec<&'a str>,
    /// The pod's own ports are known, so `number` and `names` are complete.
    complete: bool,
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
    /// From the Service's target, and the pod's named UDP ports if they are known.
    pub fn new(target: &'a TargetPort, named: Option<&'a [(CompactString, u16)]>) -> Self {
        let (complete, named) = (named.is_some(), named.unwrap_or_default());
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
            complete,
            names: aliases.map(|(name, _)| name.as_str()).chain(name).collect(),
        }
    }

    /// A port that has no name.
    pub fn numbered(number: u16) -> Self {
        Self {
            number: Some(number),
            names: Vec::new(),
            complete: true,
        }
    }

    fn is_in(&self, range: &PortRange) -> Option<bool> {
        let otherwise = self.complete.then_some(false);
        match &range.port {
            _ if range.protocol != Protocol::Udp => Some(false),
            None => Some(true),
            Some(TargetPort::Name(name)) if self.names.contains(&name.as_str()) => Some(true),
            Some(TargetPort::Name(_)) => otherwise,
            Some(TargetPort::Number(first)) => {
                let numbers = *first..=range.end_port.unwrap_or(*first);
                self.number
                    .map(|number| numbers.contains(&number))
                    .or(otherwise)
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
    doubt: Doubt,
) -> bool {
    let is_other = |peer: &Peer| match (peer, other) {
        // Most CNIs take a hostNetwork pod for its node, which no selector matches.
        (Peer::Pods { namespaces, pods }, Some(other)) if !doubt.restricts(other.host_network) => {
            let in_namespace = match namespaces {
                None => other.namespace == namespace,
                Some(selector) => doubt.permits(other.namespace_labels.matches(selector)),
            };
            in_namespace && doubt.permits(other.labels.matches(pods))
        }
        _ => false,
    };
    (rule.peers.is_empty() || rule.peers.iter().any(is_other))
        && (rule.ports.is_empty()
            || rule
                .ports
                .iter()
                .any(|range| doubt.permits(port.is_in(range))))
}

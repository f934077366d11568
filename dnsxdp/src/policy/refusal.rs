//! Why a client isn't answered, and the label by which it opts in or out.

use std::fmt;

use crate::k8s::objects::{Key, PolicyKind};

/// On a pod or else its namespace, `"false"` opts out and `"true"` opts in.
pub const ENABLED_LABEL: &str = "dnsxdp/enabled";

/// Why a client's queries all pass to the cluster's DNS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No Pod reports an address that is behind the veth.
    UnknownPod,
    /// The addresses behind the veth don't point to one Pod alone, or another veth has them too.
    Contested,
    UnknownNamespace,
    HostNetwork,
    Finished,
    OptedOut(LabelOn),
    NotOptedIn,
    /// These policies isolate the client, and no rule plainly lets it reach the DNS pods.
    Egress(Vec<Key>),
    /// These policies isolate a DNS pod, and no rule plainly admits the client.
    Ingress(Vec<Key>),
    /// This policy of another kind has egress rules, and may select the client.
    OtherEgress(PolicyKind, Key),
    /// This policy of another kind has ingress rules, and may select a DNS pod.
    OtherIngress(PolicyKind, Key),
    /// The cluster has this kind of policy, and the agent can't read it.
    Unreadable(PolicyKind),
}

/// The object that carries the deciding label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelOn {
    Pod,
    Namespace,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |keys: &[Key]| {
            keys.iter()
                .map(Key::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let other = |kind: &PolicyKind, key: &Key| {
            if kind.namespaced {
                format!("{kind} {key}")
            } else {
                format!("{kind} {}", key.name.escape_debug())
            }
        };
        match self {
            Self::OtherEgress(kind, key) => write!(
                f,
                "{} has egress rules and may select the pod",
                other(kind, key)
            ),
            Self::OtherIngress(kind, key) => write!(
                f,
                "{} has ingress rules and may select the DNS pods",
                other(kind, key)
            ),
            Self::Unreadable(kind) => write!(
                f,
                "the cluster has {kind}, but the agent can't read that kind"
            ),
            Self::UnknownPod => f.write_str("no running Pod of this node has its address"),
            Self::Contested => f.write_str("another veth or Pod claims the same address"),
            Self::UnknownNamespace => f.write_str("the pod's namespace isn't known"),
            Self::HostNetwork => f.write_str(
                "a hostNetwork pod is answered only with the dnsPolicy ClusterFirstWithHostNet",
            ),
            Self::Finished => f.write_str("the pod has finished"),
            Self::OptedOut(LabelOn::Pod) => write!(f, "the pod's {ENABLED_LABEL} label opts out"),
            Self::OptedOut(LabelOn::Namespace) => {
                write!(f, "the namespace's {ENABLED_LABEL} label opts out")
            }
            Self::NotOptedIn => write!(
                f,
                "--clients is opt-in, and neither pod nor namespace has {ENABLED_LABEL}=true"
            ),
            Self::Egress(policies) => write!(
                f,
                "no egress rule of NetworkPolicy {} plainly allows UDP to the DNS pods",
                list(policies)
            ),
            Self::Ingress(policies) => write!(
                f,
                "no ingress rule of NetworkPolicy {} plainly admits the client to the DNS pods",
                list(policies)
            ),
        }
    }
}

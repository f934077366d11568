//! The diagnosis's only view of the outside. It asks as it goes, so only what a question needs is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::k8s::Selector;
use crate::k8s::objects::{Key, Labels};

/// A cluster, or a stand-in for one. An error is a reason that reads well after a colon.
pub trait World {
    /// The matching objects, as the API server would send them.
    fn list(&self, query: &Query) -> Result<Vec<Value>, String>;

    /// What the cluster's DNS says of a whole name.
    fn ask(&self, name: &str, r#type: Type) -> Result<Heard, String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    EndpointSlice,
    Job,
    Namespace,
    NetworkPolicy,
    Node,
    Pod,
    Service,
    StatefulSet,
}

impl Kind {
    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Namespace | Self::Node)
    }

    /// Its `apiVersion`, its `kind`, and its name in URLs and roles.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
            Self::Job => ("batch/v1", "Job", "jobs"),
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::NetworkPolicy => ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
            Self::Node => ("v1", "Node", "nodes"),
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Service => ("v1", "Service", "services"),
            Self::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    /// `None` is every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A label selector.
    pub selector: Option<String>,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            name: None,
            selector: None,
        }
    }

    pub fn within(kind: Kind, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            ..Self::all(kind)
        }
    }

    pub fn slices_of(service: &Key) -> Self {
        let selector = format!("kubernetes.io/service-name={}", service.name);
        Self::within(Kind::EndpointSlice, &service.namespace).selecting(selector)
    }

    /// Does to manifests what the API server does to its objects. Of two with one name the later counts.
    pub fn select(&self, objects: &[Value]) -> Result<Vec<Value>, String> {
        let (version, kind, _) = self.kind.names();
        let selector: Selector = self.selector.as_deref().unwrap_or_default().parse()?;
        let mut found = BTreeMap::new();
        for object in objects {
            let Ok(key) = Key::deserialize(&object["metadata"]) else {
                continue;
            };
            // Manifests seldom list their namespaces, so each that is used exists.
            if self.kind == Kind::Namespace && object["kind"] != kind {
                let implied = json!({"metadata": {"name": key.namespace}});
                found
                    .entry(Key::new("default", &key.namespace))
                    .or_insert(implied);
            } else if object["kind"] == kind
                && object["apiVersion"]
                    .as_str()
                    .is_none_or(|given| given == version)
                && self
                    .namespace
                    .as_ref()
                    .is_none_or(|name| *name == key.namespace)
            {
                found.insert(key, object.clone());
            }
        }
        let wanted = found.into_iter().filter(|(key, object)| {
            let labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
            self.name.as_ref().is_none_or(|name| *name == key.name) && selector.matches(&labels)
        });
        let wanted: Vec<_> = wanted.map(|(_, object)| object).collect();
        if self.kind == Kind::Node && wanted.is_empty() {
            return Err("the manifests lack the pod's Node".to_owned());
        }
        Ok(wanted)
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            ..self
        }
    }

    #[must_use]
    pub fn selecting(self, selector: String) -> Self {
        Self {
            selector: Some(selector),
            ..self
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (.., plural) = self.kind.names();
        match &self.namespace {
            Some(namespace) => write!(f, "{plural} in namespace {namespace}"),
            None if self.kind.is_namespaced() => write!(f, "{plural} in other namespaces"),
            None => f.write_str(plural),
        }
    }
}

/// The types of record that dnsxdp knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Type {
    A,
    Aaaa,
    Srv,
    Ptr,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
            Self::Srv => "SRV",
            Self::Ptr => "PTR",
        })
    }
}

/// A reply of the cluster's DNS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Heard {
    pub nxdomain: bool,
    /// The data of the records of the type asked for, as in a zone file.
    pub records: BTreeSet<String>,
    /// For how many seconds the reply may be cached.
    pub ttl: Option<u32>,
}

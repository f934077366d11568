//! The diagnosis's only view of the outside. It asks as it goes, so only what a question needs is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hickory_proto::rr::RecordType;
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::core::{ApiResource, GroupVersionKind, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::k8s::Selector;
use crate::k8s::objects::{Key, Labels, PolicyKind};

/// A cluster, or a fake of one. An error is a reason that reads well after a colon.
pub trait World {
    /// The selected objects, as the API server would send them.
    fn list(&self, selection: &Selection) -> Result<Vec<Value>, String>;

    /// What the cluster's DNS says of a fully qualified name.
    fn ask(&self, name: &str, kind: RecordType) -> Result<DnsReply, String>;
}

/// A reply of the cluster's DNS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DnsReply {
    pub nxdomain: bool,
    /// The data of the records of the type asked for, as zone-file text.
    pub records: BTreeSet<String>,
    /// For how many seconds the reply may be cached.
    pub ttl: Option<u32>,
}

/// A kind of object that lives in namespaces.
pub trait Namespaced: Resource<DynamicType = (), Scope = NamespaceResourceScope> {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>> Namespaced for K {}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The kind has no namespaces.
    Cluster,
    AllNamespaces,
    Namespace(String),
}

/// Which objects to read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    /// Without a version, any that is served.
    pub resource: ApiResource,
    pub scope: Scope,
    pub name: Option<String>,
    /// A label selector.
    pub labels: Option<String>,
}

impl Selection {
    fn new<K: Resource<DynamicType = ()>>(scope: Scope) -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            scope,
            name: None,
            labels: None,
        }
    }

    pub fn global<K: Resource<DynamicType = (), Scope = ClusterResourceScope>>() -> Self {
        Self::new::<K>(Scope::Cluster)
    }

    pub fn all<K: Namespaced>() -> Self {
        Self::new::<K>(Scope::AllNamespaces)
    }

    pub fn within<K: Namespaced>(namespace: &str) -> Self {
        Self::new::<K>(Scope::Namespace(namespace.to_owned()))
    }

    pub fn one<K: Namespaced>(key: &Key) -> Self {
        Self::within::<K>(&key.namespace).named(&key.name)
    }

    pub fn slices_of(service: &Key) -> Self {
        let labels = format!("kubernetes.io/service-name={}", service.name);
        Self::within::<EndpointSlice>(&service.namespace).labelled(labels)
    }

    /// The policies of another kind that can select pods in `namespace`.
    pub fn other_policies(kind: PolicyKind, namespace: &str) -> Self {
        let any_version = GroupVersionKind::gvk(kind.group(), "", kind.kind);
        Self {
            resource: ApiResource::from_gvk_with_plural(&any_version, kind.plural()),
            scope: if kind.namespaced {
                Scope::Namespace(namespace.to_owned())
            } else {
                Scope::Cluster
            },
            name: None,
            labels: None,
        }
    }

    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    pub fn labelled(mut self, selector: String) -> Self {
        self.labels = Some(selector);
        self
    }

    /// Selects from manifests as the API server would. Of two objects with one name the later counts.
    pub fn pick(&self, manifests: &[Value]) -> Result<Vec<Value>, String> {
        let ApiResource {
            kind, api_version, ..
        } = &self.resource;
        let selector: Selector = self.labels.as_deref().unwrap_or_default().parse()?;
        let mut found = BTreeMap::new();
        for object in manifests {
            let Ok(key) = Key::deserialize(&object["metadata"]) else {
                continue;
            };
            let given = object["apiVersion"].as_str();
            let same_api = if self.resource.version.is_empty() {
                given.is_some_and(|it| it.starts_with(api_version))
            } else {
                given.is_none_or(|it| it == api_version)
            };
            let elsewhere = matches!(&self.scope, Scope::Namespace(name) if *name != key.namespace);
            if *kind == Namespace::kind(&()) && object["kind"] != *kind {
                // Manifests seldom list their namespaces, so each that is used exists.
                let labels = json!({"kubernetes.io/metadata.name": key.namespace});
                let implied = json!({"metadata": {"name": key.namespace, "labels": labels}});
                let key = Key::new("default", &key.namespace);
                found.entry(key).or_insert(implied);
            } else if object["kind"] == *kind && same_api && !elsewhere {
                found.insert(key, object.clone());
            }
        }
        found.retain(|key, object| {
            let labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
            self.name.as_ref().is_none_or(|name| *name == key.name) && selector.matches(&labels)
        });
        if *kind == Node::kind(&()) && found.is_empty() {
            return Err("the manifests lack the pod's Node".to_owned());
        }
        Ok(found.into_values().collect())
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = &self.resource.plural;
        match &self.scope {
            Scope::Namespace(namespace) => write!(f, "{plural} in namespace {namespace}"),
            Scope::AllNamespaces => write!(f, "{plural} in other namespaces"),
            Scope::Cluster => f.write_str(plural),
        }
    }
}

//! Kubernetes objects, cut down on arrival to the fields that dnsxdp needs.
//!
//! Each type deserializes straight from the API's JSON and skips the fields that it doesn't know.

mod decode;
mod key;
mod labels;
mod policy;
mod service;
mod slice;

use std::net::IpAddr;

use serde::{Deserializer, de::DeserializeOwned};

pub use decode::{Malformed, decode, printable};
pub use key::Key;
pub use labels::Labels;
pub use policy::{
    Life, Namespace, NetworkPolicy, Operator, Peer, Pod, PolicyChange, PortRange, Requirement,
    Rule, Selector,
};
pub use service::{Protocol, Service, ServiceKind, ServicePort, TargetPort};
pub use slice::{Endpoint, EndpointSlice, Host, Port};

/// What happened to the objects of one kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Change<T> {
    /// The object is new, or has changed.
    Apply(T),
    Delete(Key),
    /// These are all the objects that exist; any other is gone.
    Replace(Vec<T>),
}

/// Where the cluster's DNS is. `--namespace` and `--selector` don't affect it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterDns {
    /// The DNS Service, usually `kube-system/kube-dns`.
    pub service: Option<Service>,
    pub slices: Vec<EndpointSlice>,
    /// The cluster IP of `default/kubernetes`, whose PTR record gives the cluster's domain.
    pub api_address: Option<IpAddr>,
}

/// An object of a kind that a source follows.
pub trait Object: DeserializeOwned + Send + 'static {
    fn key(&self) -> &Key;

    /// Stands in for a document that doesn't deserialize, such that nothing it may affect is
    /// answered. `None` if the safe course is to treat the object as absent.
    fn unreadable<'de, D: Deserializer<'de> + Copy>(key: Key, document: D) -> Option<Self>;
}

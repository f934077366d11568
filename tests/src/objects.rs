//! Builders of Services and EndpointSlices, for the API server and for manifests.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Api, Client, ControlPlane, DNS_V4, DNS_V6, NODE_V4};

/// An object that [`Api::put`] can write. Its JSON is a valid manifest too.
pub trait Object {
    /// The API path of the object's collection.
    fn collection(&self) -> String;
    fn name(&self) -> &str;
    fn json(&self) -> Value;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Headless,
    ClusterIp(Vec<IpAddr>),
    ExternalName(String),
}

/// A Service without a selector, so that no controller touches its slices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub namespace: String,
    pub name: String,
    pub service: String,
    pub ipv6: bool,
    /// Each port's name, protocol and number.
    pub ports: Vec<(&'static str, &'static str, u16)>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub addresses: Vec<IpAddr>,
    pub hostname: Option<String>,
    pub pod: Option<String>,
    pub ready: Option<bool>,
}

impl Service {
    pub fn new(namespace: &str, name: &str, kind: Kind) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            kind,
        }
    }

    pub fn headless(namespace: &str, name: &str) -> Self {
        Self::new(namespace, name, Kind::Headless)
    }

    /// The Service's name under `cluster.local`.
    pub fn domain_name(&self) -> String {
        format!("{}.{}.svc.cluster.local", self.name, self.namespace)
    }

    /// The Service's slice `<name>-<suffix>`, with the port `http` and the first endpoint's family.
    pub fn slice(&self, suffix: &str, endpoints: impl IntoIterator<Item = Endpoint>) -> Slice {
        let endpoints: Vec<_> = endpoints.into_iter().collect();
        Slice {
            namespace: self.namespace.clone(),
            name: format!("{}-{suffix}", self.name),
            service: self.name.clone(),
            ipv6: endpoints.first().is_some_and(|e| e.addresses[0].is_ipv6()),
            ports: vec![("http", "TCP", 80)],
            endpoints,
        }
    }
}

impl Endpoint {
    /// A ready endpoint with neither hostname nor pod.
    pub fn new(address: impl Into<IpAddr>) -> Self {
        Self {
            addresses: vec![address.into()],
            hostname: None,
            pod: None,
            ready: Some(true),
        }
    }

    pub fn named(hostname: &str, address: impl Into<IpAddr>) -> Self {
        Self {
            hostname: Some(hostname.to_owned()),
            ..Self::new(address)
        }
    }

    pub fn of_pod(pod: &str, address: impl Into<IpAddr>) -> Self {
        Self {
            pod: Some(pod.to_owned()),
            ..Self::new(address)
        }
    }
}

impl Object for Service {
    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/services", self.namespace)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> Value {
        let ports = json!([{"name": "http", "port": 80}]);
        let spec = match &self.kind {
            Kind::Headless => json!({"clusterIP": "None", "ports": ports}),
            Kind::ExternalName(target) => json!({"type": "ExternalName", "externalName": target}),
            Kind::ClusterIp(addresses) => json!({
                "clusterIP": addresses.first(), "clusterIPs": addresses, "ports": ports,
                "ipFamilyPolicy": if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" },
            }),
        };
        json!({
            "apiVersion": "v1", "kind": "Service", "spec": spec,
            "metadata": {"namespace": self.namespace, "name": self.name},
        })
    }
}

impl Object for Slice {
    fn collection(&self) -> String {
        let namespace = &self.namespace;
        format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices")
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> Value {
        let ports = self.ports.iter().map(
            |(name, protocol, port)| json!({"name": name, "protocol": protocol, "port": port}),
        );
        let endpoints = self.endpoints.iter().map(|endpoint| {
            let pod = endpoint.pod.as_ref();
            json!({
                "addresses": endpoint.addresses,
                "hostname": endpoint.hostname,
                "conditions": {"ready": endpoint.ready},
                "targetRef": pod.map(|pod| json!({"kind": "Pod", "namespace": self.namespace, "name": pod})),
            })
        });
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {
                "namespace": self.namespace, "name": self.name,
                "labels": {"kubernetes.io/service-name": self.service},
            },
            "addressType": if self.ipv6 { "IPv6" } else { "IPv4" },
            "ports": ports.collect::<Value>(),
            "endpoints": endpoints.collect::<Value>(),
        })
    }
}

impl Api {
    /// Replaces the object, or creates it.
    pub fn put(&self, object: &impl Object) -> Result<()> {
        let (collection, json) = (object.collection(), object.json());
        match self.replace(&format!("{collection}/{}", object.name()), &json) {
            Err(error) if error.root_cause().to_string().starts_with("404") => {
                self.create(&collection, &json).map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    pub fn remove(&self, object: &impl Object) -> Result<()> {
        let path = format!("{}/{}", object.collection(), object.name());
        self.delete(&path).map(drop)
    }
}

impl ControlPlane {
    /// Adds `kube-system/kube-dns` on the node's DNS addresses, with the pod `coredns-0` behind it.
    pub fn add_kube_dns(&self) -> Result<()> {
        let addresses = vec![DNS_V4.into(), DNS_V6.into()];
        let service = Service::new("kube-system", "kube-dns", Kind::ClusterIp(addresses));
        let mut json = service.json();
        json["spec"]["ports"] = json!([
            {"name": "dns", "protocol": "UDP", "port": 53},
            {"name": "dns-tcp", "protocol": "TCP", "port": 53},
        ]);
        self.api.create(&service.collection(), &json)?;
        self.api.put(&Slice {
            ports: vec![("dns", "UDP", 53), ("dns-tcp", "TCP", 53)],
            ..service.slice("0", [Endpoint::of_pod("coredns-0", NODE_V4)])
        })
    }

    /// Makes a client a running Pod of `default` on the node of this name, named after its veth.
    pub fn add_client_pod(&self, client: &Client, node_name: &str) -> Result<()> {
        let pods = "/api/v1/namespaces/default/pods";
        let pod = json!({
            "metadata": {"name": client.interface},
            "spec": {"nodeName": node_name, "containers": [{"name": "main", "image": "none"}]},
        });
        self.api.create(pods, &pod)?;
        let status = json!({"status": {
            "phase": "Running", "podIP": client.v4, "podIPs": [{"ip": client.v4}, {"ip": client.v6}],
        }});
        let path = format!("{pods}/{}/status", client.interface);
        self.api.patch(&path, &status).map(drop)
    }
}

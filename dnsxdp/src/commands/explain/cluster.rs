//! The [`World`] of a real diagnosis: the API server or manifests, and the cluster's DNS.

use std::cell::{OnceCell, RefCell};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use kube::core::Request;
use kube::core::params::{GetParams, ListParams};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::explain::{Heard, Kind, Query, Type, World};
use crate::k8s::objects::{ClusterDns, Key, Service};
use crate::upstream;
use crate::zone::Domain;

const API_PATIENCE: Duration = Duration::from_secs(20);
/// From outside the cluster its DNS is usually out of reach, and nobody should wait long for that.
const DNS_PATIENCE: Duration = Duration::from_secs(3);
const PAGE: u32 = 500;

pub enum Objects {
    Api(kube::Client),
    Manifests(Vec<Value>),
}

impl Objects {
    pub fn default_namespace(&self) -> &str {
        match self {
            Self::Api(client) => client.default_namespace(),
            Self::Manifests(_) => "default",
        }
    }
}

pub struct Cluster {
    objects: Objects,
    runtime: Handle,
    /// Or why it can't be asked.
    dns: RefCell<Result<upstream::Client, String>>,
    /// Set once the API server proves to be of no use at all.
    failure: OnceCell<String>,
}

impl Cluster {
    pub fn new(objects: Objects, runtime: Handle) -> Self {
        let dns = RefCell::new(Err(
            "its address is not known; --dns-address gives it".to_owned()
        ));
        Self {
            objects,
            runtime,
            dns,
            failure: OnceCell::new(),
        }
    }

    /// Looks up where the cluster's DNS is, and asks it from now on.
    pub fn find_dns(&mut self, service: &Key, given: &[IpAddr]) -> ClusterDns {
        let services = |key: &Key| {
            self.typed::<Service>(&Query::within(Kind::Service, &key.namespace).named(&key.name))
                .pop()
        };
        let api = services(&Key::new("default", "kubernetes"));
        let dns = ClusterDns {
            service: services(service),
            slices: self.typed(&Query::slices_of(service)),
            api_address: api.and_then(|api| api.cluster_ips().first().copied()),
        };
        let servers = match self.objects {
            Objects::Api(_) => upstream::servers(&dns, given),
            // The addresses in a manifest may be those of a cluster far from here.
            Objects::Manifests(_) => upstream::servers(&ClusterDns::default(), given),
        };
        if !servers.is_empty() {
            self.dns = RefCell::new(Ok(upstream::Client::new(servers)));
        }
        dns
    }

    /// Fills in the domain and `endpoint_pod_names` as the agent would, where that works.
    pub fn learn(
        &mut self,
        dns: &ClusterDns,
        domain: Option<Domain>,
        pod_names: Option<bool>,
    ) -> (Option<Domain>, Option<bool>) {
        let Ok(client) = self.dns.get_mut() else {
            return (domain, pod_names);
        };
        let args = upstream::Options {
            cluster_domain: domain.clone(),
            ttl: Some(0),
            endpoint_pod_names: pod_names,
            audit_interval: Duration::MAX,
        };
        match self
            .runtime
            .block_on(async { timeout(DNS_PATIENCE, upstream::learn(&args, client, dns)).await })
        {
            Ok(Ok(found)) => return (found.domain, found.pod_names),
            Ok(Err(_)) => {}
            Err(_) => *self.dns.get_mut() = Err(no_reply()),
        }
        (domain, pod_names)
    }

    pub fn ensure_reached(&self) -> Result<()> {
        match self.failure.get() {
            Some(why) => {
                bail!("can't use the API server: {why}. Check your kubeconfig, or give --manifests")
            }
            None => Ok(()),
        }
    }

    fn typed<T: DeserializeOwned>(&self, query: &Query) -> Vec<T> {
        let objects = self.list(query).unwrap_or_default();
        objects
            .iter()
            .filter_map(|object| T::deserialize(object).ok())
            .collect()
    }
}

impl World for Cluster {
    fn list(&self, query: &Query) -> Result<Vec<Value>, String> {
        let client = match &self.objects {
            Objects::Manifests(objects) => return query.select(objects),
            Objects::Api(client) => client,
        };
        if let Some(why) = self.failure.get() {
            return Err(why.clone());
        }
        let why = match self
            .runtime
            .block_on(async { timeout(API_PATIENCE, fetch(client, query)).await })
        {
            Ok(Ok(objects)) => return Ok(objects),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(Vec::new()),
                403 => return Err("you may not read them".to_owned()),
                401 => "it doesn't accept your credentials".to_owned(),
                _ => return Err(status.message),
            },
            Ok(Err(error)) => anyhow::Error::new(error).root_cause().to_string(),
            Err(_) => format!("no reply within {API_PATIENCE:?}"),
        };
        Err(self.failure.get_or_init(|| why).clone())
    }

    fn ask(&self, name: &str, r#type: Type) -> Result<Heard, String> {
        let kind = match r#type {
            Type::A => RecordType::A,
            Type::Aaaa => RecordType::AAAA,
            Type::Srv => RecordType::SRV,
            Type::Ptr => RecordType::PTR,
        };
        let mut dns = self.dns.borrow_mut();
        let client = dns.as_mut().map_err(|why| why.clone())?;
        let why = match self
            .runtime
            .block_on(async { timeout(DNS_PATIENCE, client.ask(name, kind)).await })
        {
            Ok(Ok(reply)) => return heard(&reply, name, kind),
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => no_reply(),
        };
        *dns = Err(why.clone());
        Err(why)
    }
}

fn no_reply() -> String {
    format!("no reply within {DNS_PATIENCE:?}, as is usual from outside the cluster")
}

async fn fetch(client: &kube::Client, query: &Query) -> kube::Result<Vec<Value>> {
    let (version, _, plural) = query.kind.names();
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = query
        .namespace
        .as_ref()
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    let collection = Request::new(format!("/{root}/{version}{scope}/{plural}"));
    let addressable = query.namespace.is_some() || !query.kind.is_namespaced();
    // Some may get an object but not list its kind. With the agent's role it is the reverse.
    if let (Some(name), None, true) = (&query.name, &query.selector, addressable) {
        let request = collection.get(name, &GetParams::default());
        match client
            .request(request.map_err(kube::Error::BuildRequest)?)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            got => return Ok(vec![got?]),
        }
    }
    let mut params = ListParams::default().limit(PAGE);
    params.label_selector.clone_from(&query.selector);
    params.field_selector = query
        .name
        .as_ref()
        .map(|name| format!("metadata.name={name}"));
    let mut objects = Vec::new();
    loop {
        let mut page: Value = client
            .request(
                collection
                    .list(&params)
                    .map_err(kube::Error::BuildRequest)?,
            )
            .await?;
        for mut object in page
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default()
        {
            // Often half of an object.
            object
                .pointer_mut("/metadata/managedFields")
                .map(Value::take);
            objects.push(object);
        }
        match page["metadata"]["continue"]
            .as_str()
            .filter(|token| !token.is_empty())
        {
            Some(token) => params.continue_token = Some(token.to_owned()),
            None => return Ok(objects),
        }
    }
}

fn heard(reply: &Message, name: &str, kind: RecordType) -> Result<Heard, String> {
    let nxdomain = match reply.metadata.response_code {
        ResponseCode::NoError => false,
        ResponseCode::NXDomain => true,
        other => return Err(format!("to {name} it replies: {other}")),
    };
    let records = reply
        .answers
        .iter()
        .filter(|record| record.record_type() == kind);
    Ok(Heard {
        nxdomain,
        records: records
            .map(|record| record.data.to_string().to_ascii_lowercase())
            .collect(),
        ttl: reply
            .answers
            .iter()
            .chain(&reply.authorities)
            .map(|record| record.ttl)
            .min(),
    })
}

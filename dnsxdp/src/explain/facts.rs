//! Typed objects from a [`World`], each read once, and a list of what could not be read.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use hickory_proto::rr::RecordType;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::diagnosis::{Object, Unchecked};
use super::pod_view::PodView;
use super::settings::Settings;
use super::world::{DnsReply, Namespaced, Selection, World};
use crate::k8s::objects::{self, ClusterDns, EndpointSlice, Key};

/// A Service, with the fields that the agent has no use for.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Service {
    pub slim: objects::Service,
    pub publishes_unready: bool,
    pub external_name: Option<String>,
}

impl TryFrom<Value> for Service {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        Ok(Self {
            slim: objects::Service::deserialize(&object)?,
            publishes_unready: object["spec"]["publishNotReadyAddresses"] == true,
            external_name: object["spec"]["externalName"].as_str().map(str::to_owned),
        })
    }
}

impl Service {
    pub fn object(&self) -> Object {
        Object::new("Service", &self.slim.key)
    }
}

/// The outcome of looking for one object.
pub enum Found<T> {
    Yes(T),
    No,
    /// The object can't be read, as when RBAC forbids it.
    Unknown,
}

impl<T> Found<T> {
    pub fn some(self) -> Option<T> {
        match self {
            Self::Yes(object) => Some(object),
            Self::No | Self::Unknown => None,
        }
    }
}

/// `None` if the objects can't be read.
type Listing = Option<Rc<[Value]>>;

/// All that a check may know.
pub struct Facts<'a> {
    pub settings: &'a Settings,
    world: &'a dyn World,
    cache: RefCell<HashMap<Selection, Listing>>,
    /// What could not be read or asked, and why.
    unchecked: RefCell<BTreeMap<String, String>>,
}

impl<'a> Facts<'a> {
    pub fn new(world: &'a dyn World, settings: &'a Settings) -> Self {
        Self {
            settings,
            world,
            cache: RefCell::default(),
            unchecked: RefCell::default(),
        }
    }

    pub fn could_not_check(&self, what: impl Into<String>, why: impl Into<String>) {
        let mut unchecked = self.unchecked.borrow_mut();
        unchecked.entry(what.into()).or_insert(why.into());
    }

    pub fn into_unchecked(self) -> Vec<Unchecked> {
        let all = self.unchecked.into_inner().into_iter();
        all.map(|(what, why)| Unchecked { what, why }).collect()
    }

    /// Asks the cluster's DNS.
    pub fn ask(&self, name: &str, kind: RecordType) -> Option<DnsReply> {
        let note = |why| self.could_not_check("the cluster's DNS", why);
        self.world.ask(name, kind).map_err(note).ok()
    }

    /// Like [`ask`](Self::ask), for a guess: a failure isn't listed as unchecked.
    pub fn ask_quietly(&self, name: &str, kind: RecordType) -> Option<DnsReply> {
        self.world.ask(name, kind).ok()
    }

    /// The objects, whole or slim as `T` is. `None` if they can't be read.
    pub fn list<T: DeserializeOwned>(&self, selection: &Selection) -> Option<Vec<T>> {
        let parse = |object: &Value| {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let what = || format!("{} {name}", selection.resource.kind);
            let note = |error: serde_json::Error| self.could_not_check(what(), error.to_string());
            T::deserialize(object).map_err(note).ok()
        };
        Some(self.read(selection)?.iter().filter_map(parse).collect())
    }

    pub fn first<T: DeserializeOwned>(&self, selection: &Selection) -> Found<T> {
        if self.read(selection).is_some_and(|all| all.is_empty()) {
            return Found::No;
        }
        let first = self.list(selection).into_iter().flatten().next();
        first.map_or(Found::Unknown, Found::Yes)
    }

    pub fn get<K: Namespaced + DeserializeOwned>(&self, key: &Key) -> Found<K> {
        self.first(&Selection::one::<K>(key))
    }

    /// The keys of the selected objects; none if they can't be read.
    pub fn keys(&self, selection: &Selection) -> Vec<Key> {
        let objects = self.read(selection).unwrap_or_default();
        let key = |object: &Value| Key::deserialize(&object["metadata"]).ok();
        objects.iter().filter_map(key).collect()
    }

    pub fn service(&self, key: &Key) -> Found<Service> {
        self.first(&Selection::one::<core::Service>(key))
    }

    pub fn pods(&self, selection: &Selection) -> Option<Vec<PodView>> {
        let pods = self.list(selection)?.into_iter();
        Some(pods.map(PodView::existing).collect())
    }

    pub fn slices(&self, service: &Key) -> Option<Vec<EndpointSlice>> {
        self.list(&Selection::slices_of(service))
    }

    pub fn namespace(&self, name: &str) -> Found<objects::Namespace> {
        self.first(&Selection::global::<core::Namespace>().named(name))
    }

    /// Where the cluster's DNS is, as far as that can be read.
    pub fn cluster_dns(&self) -> ClusterDns {
        let slim = |key: &Key| self.service(key).some().map(|service| service.slim);
        let api = slim(&Key::new("default", "kubernetes"));
        let service = self.dns_service();
        ClusterDns {
            slices: (service.as_ref().and_then(|it| self.slices(&it.key))).unwrap_or_default(),
            service,
            nameserver: self.settings.dns_search.nameserver,
            api_address: api.and_then(|api| api.cluster_ips().first().copied()),
            ..ClusterDns::default()
        }
    }

    /// The Service that the agent would take. All are listed only if the usual names don't do.
    fn dns_service(&self) -> Option<objects::Service> {
        let search = &self.settings.dns_search;
        let mut named = search.names.iter().map(|key| self.service(key));
        let named = named.find(|found| !matches!(found, Found::No));
        let named = named.and_then(Found::some).map(|service| service.slim);
        if search.nameserver.is_none() || named.as_ref().is_some_and(|it| search.has_nameserver(it))
        {
            return named;
        }
        let all = self
            .list(&Selection::all::<core::Service>())
            .unwrap_or_default();
        all.into_iter()
            .find(|it| search.has_nameserver(it))
            .or(named)
    }

    fn read(&self, selection: &Selection) -> Listing {
        let note = |why| self.could_not_check(selection.to_string(), why);
        let fetch = || self.world.list(selection).map(Rc::from).map_err(note).ok();
        let mut cache = self.cache.borrow_mut();
        cache.entry(selection.clone()).or_insert_with(fetch).clone()
    }
}

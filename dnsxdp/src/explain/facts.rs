//! Typed objects from a [`World`], each read once, and a list of what could not be read.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::report::Object;
use super::world::{Heard, Kind, Query, Type, World};
use crate::k8s::objects::{self, EndpointSlice, Key};

/// A Service, with the fields that the agent has no use for.
#[derive(Clone)]
pub struct Service {
    pub slim: objects::Service,
    pub publishes_unready: bool,
    pub external_name: Option<String>,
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
    /// The caller may not look.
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

type Listing = Option<Rc<[Value]>>;

pub struct Facts<'a> {
    world: &'a dyn World,
    read: RefCell<HashMap<Query, Listing>>,
    /// From the thing to the reason.
    unchecked: RefCell<BTreeMap<String, String>>,
}

impl<'a> Facts<'a> {
    pub fn new(world: &'a dyn World) -> Self {
        Self {
            world,
            read: RefCell::default(),
            unchecked: RefCell::default(),
        }
    }

    pub fn could_not_check(&self, what: impl Into<String>, why: impl Into<String>) {
        self.unchecked
            .borrow_mut()
            .entry(what.into())
            .or_insert(why.into());
    }

    pub fn unchecked(&self) -> BTreeMap<String, String> {
        self.unchecked.borrow().clone()
    }

    pub fn ask(&self, name: &str, r#type: Type) -> Option<Heard> {
        let heard = self.world.ask(name, r#type);
        heard
            .map_err(|why| self.could_not_check("the cluster's DNS", why))
            .ok()
    }

    /// For a guess, whose failure is not worth a word.
    pub fn ask_in_passing(&self, name: &str, r#type: Type) -> Option<Heard> {
        self.world.ask(name, r#type).ok()
    }

    /// `None` if the caller may not look.
    pub fn list<T: DeserializeOwned>(&self, query: &Query) -> Option<Vec<T>> {
        let listing = self.raw(query)?;
        let parsed = listing.iter().filter_map(|object| {
            let note = |error: serde_json::Error| {
                let name = object["metadata"]["name"]
                    .as_str()
                    .unwrap_or("without a name");
                self.could_not_check(
                    format!("{} {name}", query.kind.names().1),
                    error.to_string(),
                );
            };
            T::deserialize(object).map_err(note).ok()
        });
        Some(parsed.collect())
    }

    pub fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Found<T> {
        self.first(&Query::within(kind, &key.namespace).named(&key.name))
    }

    pub fn first<T: DeserializeOwned>(&self, query: &Query) -> Found<T> {
        if self.raw(query).is_some_and(|objects| objects.is_empty()) {
            return Found::No;
        }
        let first = self
            .list(query)
            .and_then(|objects| objects.into_iter().next());
        first.map_or(Found::Unknown, Found::Yes)
    }

    /// The keys of the matching objects; none if the caller may not look.
    pub fn keys(&self, query: &Query) -> Vec<Key> {
        #[derive(serde::Deserialize)]
        struct Any {
            metadata: Key,
        }
        let objects = self.list::<Any>(query).unwrap_or_default();
        objects.into_iter().map(|object| object.metadata).collect()
    }

    pub fn service(&self, key: &Key) -> Found<Service> {
        match self.get(Kind::Service, key) {
            Found::Yes(slim) => {
                let whole = self
                    .get::<Value>(Kind::Service, key)
                    .some()
                    .unwrap_or_default();
                let publishes_unready = whole["spec"]["publishNotReadyAddresses"] == true;
                let external_name = whole["spec"]["externalName"].as_str().map(str::to_owned);
                Found::Yes(Service {
                    slim,
                    publishes_unready,
                    external_name,
                })
            }
            Found::No => Found::No,
            Found::Unknown => Found::Unknown,
        }
    }

    pub fn slices(&self, service: &Key) -> Option<Vec<EndpointSlice>> {
        self.list(&Query::slices_of(service))
    }

    pub fn namespace(&self, name: &str) -> Found<core::Namespace> {
        self.first(&Query::all(Kind::Namespace).named(name))
    }

    fn raw(&self, query: &Query) -> Listing {
        let fetch = || match self.world.list(query) {
            Ok(objects) => Some(objects.into()),
            Err(why) => {
                self.could_not_check(query.to_string(), why);
                None
            }
        };
        self.read
            .borrow_mut()
            .entry(query.clone())
            .or_insert_with(fetch)
            .clone()
    }
}

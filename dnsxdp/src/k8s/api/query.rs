//! What to ask the API server for.

use http::Request;
use kube::core::params::{ListParams, WatchParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Resource as _};

use super::error::ApiError;
use crate::k8s::{
    cluster_dns::api_service,
    objects::{Key, Labels},
    options::Options,
    resource::Resource,
};

/// The label by which a slice names its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// How recent a list must be. The server's cache serves the first two.
#[derive(Clone, Copy)]
pub enum Recency<'a> {
    Any,
    NotOlderThan(&'a str),
    Newest,
}

/// A set of objects, selected on the server.
#[derive(Clone, Debug)]
pub struct ApiQuery {
    pub resource: Resource,
    /// The version of the resource's API group.
    pub api_version: String,
    metadata_only: bool,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
}

impl ApiQuery {
    pub fn all(resource: Resource) -> Self {
        Self {
            resource,
            api_version: resource.version.unwrap_or_default().to_owned(),
            metadata_only: false,
            namespace: None,
            labels: None,
            fields: None,
        }
    }

    /// The Services or slices to make records of. The API can't select several namespaces at once.
    pub fn records(resource: Resource, options: &Options) -> Vec<Self> {
        let selected = Self {
            labels: options.selector.as_ref().map(ToString::to_string),
            ..Self::all(resource)
        };
        if options.namespaces.is_empty() {
            return vec![selected];
        }
        let each = options.namespaces.iter();
        each.map(|name| selected.clone().within(name)).collect()
    }

    pub fn service(key: &Key) -> Self {
        Self {
            fields: Some(format!("metadata.name={}", key.name)),
            ..Self::all(Resource::SERVICES).within(&key.namespace)
        }
    }

    pub fn api_service() -> Self {
        Self::service(&api_service())
    }

    pub fn slices_of(service: &Key) -> Self {
        Self {
            labels: Some(format!("{SERVICE_NAME}={}", service.name)),
            ..Self::all(Resource::SLICES).within(&service.namespace)
        }
    }

    pub fn pods_on(node: &str) -> Self {
        Self {
            fields: Some(format!("spec.nodeName={node}")),
            ..Self::all(Resource::PODS)
        }
    }

    pub fn pods_with(namespace: &str, labels: &Labels) -> Self {
        Self {
            labels: Some(labels.to_string()),
            ..Self::all(Resource::PODS).within(namespace)
        }
    }

    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }

    /// Narrows the query to the objects with this name.
    pub fn named(mut self, name: &str) -> Self {
        self.fields = Some(and(self.fields, format!("metadata.name={name}")));
        self
    }

    /// Narrows a query for slices to those of the Services with these names, in any namespace.
    pub fn of_services(self, names: &[&str]) -> Self {
        self.labelled(format!("{SERVICE_NAME} in ({})", names.join(",")))
    }

    /// The opposite of [`of_services`](Self::of_services).
    pub fn without_services(self, names: &[&str]) -> Self {
        if names.is_empty() {
            return self;
        }
        self.labelled(format!("{SERVICE_NAME} notin ({})", names.join(",")))
    }

    /// Asks for no pages, since many servers read those from etcd.
    pub fn list(&self, recency: Recency) -> Result<Request<Vec<u8>>, ApiError> {
        let mut params = match recency {
            Recency::Any => ListParams::default().match_any(),
            Recency::NotOlderThan(version) => ListParams::default().match_any().at(version),
            Recency::Newest => ListParams::default(),
        };
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let request = if self.metadata_only {
            self.requests().list_metadata(&params)
        } else {
            self.requests().list(&params)
        };
        request.map_err(ApiError::bad_reply)
    }

    pub fn watch(&self, version: &str, seconds: u32) -> Result<Request<Vec<u8>>, ApiError> {
        let mut params = WatchParams::default().timeout(seconds);
        // Bookmarks prove a watch fresh when it is never quiet. From version 0 they would make it a
        // streaming list, which servers on an older etcd refuse.
        params.bookmarks = version != "0";
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let request = if self.metadata_only {
            self.requests().watch_metadata(&params, version)
        } else {
            self.requests().watch(&params, version)
        };
        request.map_err(ApiError::bad_reply)
    }

    fn requests(&self) -> kube::core::Request {
        let version = GroupVersionKind::gvk(self.resource.group, &self.api_version, "");
        let resource = ApiResource::from_gvk_with_plural(&version, self.resource.plural());
        kube::core::Request::new(DynamicObject::url_path(
            &resource,
            self.namespace.as_deref(),
        ))
    }

    fn labelled(mut self, term: String) -> Self {
        self.labels = Some(and(self.labels, term));
        self
    }

    fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }
}

fn and(selector: Option<String>, term: String) -> String {
    match selector {
        Some(selector) => format!("{selector},{term}"),
        None => term,
    }
}

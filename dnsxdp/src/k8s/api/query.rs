//! What to ask the API server for.

use http::Request;
use kube::core::params::{ListParams, WatchParams};

use super::error::ApiError;
use crate::k8s::{
    cluster_dns::api_service,
    objects::{Key, Labels},
    options::Options,
    resource::Resource,
};

/// A set of objects, selected on the server.
#[derive(Clone, Debug)]
pub struct ApiQuery {
    pub resource: Resource,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
}

impl ApiQuery {
    pub fn all(resource: Resource) -> Self {
        Self {
            resource,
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
            labels: Some(format!("kubernetes.io/service-name={}", service.name)),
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

    /// Asks for one page of the newest state. A cached list could be older than its request.
    pub fn page(&self, limit: u32, after: Option<String>) -> Result<Request<Vec<u8>>, ApiError> {
        let mut params = ListParams::default().limit(limit);
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        params.continue_token = after;
        self.resource
            .requests(self.namespace.as_deref())
            .list(&params)
            .map_err(ApiError::bad_reply)
    }

    pub fn watch(&self, version: &str, seconds: u32) -> Result<Request<Vec<u8>>, ApiError> {
        // kube asks for bookmarks by default. They prove a watch fresh when it is never quiet.
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let request = self
            .resource
            .requests(self.namespace.as_deref())
            .watch(&params, version);
        request.map_err(ApiError::bad_reply)
    }

    fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }
}

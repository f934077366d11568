//! What to ask the API server for.

use http::Request;
use kube::core::params::{ListParams, WatchParams};

use super::failure::Failure;
use crate::{
    k8s::objects::{Key, Labels},
    k8s::{Options, cluster_dns::api_service},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Services,
    Slices,
    Pods,
    Namespaces,
    Policies,
}

impl Resource {
    pub const ALL: [Self; 5] = [
        Self::Services,
        Self::Slices,
        Self::Pods,
        Self::Namespaces,
        Self::Policies,
    ];

    /// As in a URL and in an RBAC rule.
    pub fn name(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::Slices => "endpointslices",
            Self::Pods => "pods",
            Self::Namespaces => "namespaces",
            Self::Policies => "networkpolicies",
        }
    }

    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        match self {
            Self::Services | Self::Pods | Self::Namespaces => "",
            Self::Slices => "discovery.k8s.io",
            Self::Policies => "networking.k8s.io",
        }
    }
}

/// A set of objects, selected on the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub resource: Resource,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
}

impl Query {
    pub fn all(resource: Resource) -> Self {
        Self {
            resource,
            namespace: None,
            labels: None,
            fields: None,
        }
    }

    /// The Services or slices to make records of. The API can't select several namespaces at once.
    pub fn records(resource: Resource, args: &Options) -> Vec<Self> {
        let selected = Self {
            labels: args.labels().map(ToString::to_string),
            ..Self::all(resource)
        };
        let namespaces = args.namespaces();
        if namespaces.is_empty() {
            return vec![selected];
        }
        let each = namespaces.into_iter();
        each.map(|name| selected.clone().within(name)).collect()
    }

    pub fn service(key: &Key) -> Self {
        Self {
            fields: Some(format!("metadata.name={}", key.name)),
            ..Self::all(Resource::Services).within(&key.namespace)
        }
    }

    pub fn api_service() -> Self {
        Self::service(&api_service())
    }

    pub fn slices_of(service: &Key) -> Self {
        Self {
            labels: Some(format!("kubernetes.io/service-name={}", service.name)),
            ..Self::all(Resource::Slices).within(&service.namespace)
        }
    }

    pub fn pods_on(node: &str) -> Self {
        Self {
            fields: Some(format!("spec.nodeName={node}")),
            ..Self::all(Resource::Pods)
        }
    }

    pub fn pods_with(namespace: &str, labels: &Labels) -> Self {
        Self {
            labels: Some(labels.to_string()),
            ..Self::all(Resource::Pods).within(namespace)
        }
    }

    /// Asks for one page of the newest state. A cached list could be older than its request.
    pub fn page(&self, limit: u32, after: Option<String>) -> Result<Request<Vec<u8>>, Failure> {
        let mut params = ListParams::default().limit(limit);
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        params.continue_token = after;
        self.target().list(&params).map_err(Failure::garbled)
    }

    pub fn watch(&self, version: &str, seconds: u32) -> Result<Request<Vec<u8>>, Failure> {
        // Bookmarks, which are on by default, give proof while changes keep coming.
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let request = self.target().watch(&params, version);
        request.map_err(Failure::garbled)
    }

    fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    fn target(&self) -> kube::core::Request {
        let root = match self.resource.group() {
            "" => "/api/v1".to_owned(),
            group => format!("/apis/{group}/v1"),
        };
        let name = self.resource.name();
        kube::core::Request::new(match &self.namespace {
            Some(namespace) => format!("{root}/namespaces/{namespace}/{name}"),
            None => format!("{root}/{name}"),
        })
    }
}

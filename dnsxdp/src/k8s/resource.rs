//! The kinds of object that the agent lists and watches.

use k8s_openapi::api::{core, discovery, networking};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;

use super::objects::PolicyKind;

#[derive(Clone, Copy, Debug)]
pub struct Resource {
    /// As kubectl takes it: `services`, or with its group if a definition adds it.
    pub name: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// `None` if the server must be asked which version it serves.
    pub version: Option<&'static str>,
}

impl Resource {
    pub const SERVICES: Self = Self::of::<core::v1::Service>();
    pub const SLICES: Self = Self::of::<discovery::v1::EndpointSlice>();
    pub const PODS: Self = Self::of::<core::v1::Pod>();
    pub const NAMESPACES: Self = Self::of::<core::v1::Namespace>();
    pub const POLICIES: Self = Self::of::<networking::v1::NetworkPolicy>();
    pub const DEFINITIONS: Self = Self::of::<apiextensions::v1::CustomResourceDefinition>();
    pub const BUILT_IN: [Self; 6] = [
        Self::SERVICES,
        Self::SLICES,
        Self::PODS,
        Self::NAMESPACES,
        Self::POLICIES,
        Self::DEFINITIONS,
    ];

    const fn of<K: k8s_openapi::Resource>() -> Self {
        Self {
            name: K::URL_PATH_SEGMENT,
            group: K::GROUP,
            version: Some(K::VERSION),
        }
    }

    /// As in a URL and in an RBAC rule.
    pub fn plural(self) -> &'static str {
        self.name.split_once('.').map_or(self.name, |(it, _)| it)
    }
}

impl From<PolicyKind> for Resource {
    fn from(kind: PolicyKind) -> Self {
        Self {
            name: kind.definition,
            group: kind.group(),
            version: None,
        }
    }
}

//! A pod as DNS sees it: existing, or so far only described by its workload.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::diagnosis::{Cause, Object};
use crate::k8s::objects::{Key, Labels};
use crate::zone::{MAX_LABEL, dashed};

/// The annotation of a pod that only its workload describes.
pub const PLANNED: &str = "dnsxdp/planned";
/// The reason for which such a pod isn't Ready.
pub const WAITS_FOR_PEERS: &str = "WaitsForPeers";
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// What decides a pod's hostname and subdomain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    None,
    StatefulSet,
    IndexedJob,
    Job,
    Deployment,
    Other,
}

pub struct PodView {
    pub key: Key,
    pub workload: Workload,
    /// The workload, or the pod itself if it has none.
    pub owner: Object,
    pub labels: Labels,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    /// `None` if the pod doesn't exist.
    pub pod: Option<Pod>,
}

impl PodView {
    pub fn existing(pod: Pod) -> Self {
        let key = key_of(&pod.metadata);
        let labels = labels_of(&pod.metadata);
        let mut owners = pod.metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true));
        let indexed = pod
            .metadata
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key(COMPLETION_INDEX));
        // A Deployment names each ReplicaSet after itself and this hash, so neither needs to be read.
        let deployment = owner
            .zip(labels.get("pod-template-hash"))
            .and_then(|(owner, hash)| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let (workload, kind, name) =
            match (owner.map(|owner| (&*owner.kind, &*owner.name)), deployment) {
                (None, _) => (Workload::None, "Pod", key.name.as_str()),
                (Some(("ReplicaSet", _)), Some(name)) => (Workload::Deployment, "Deployment", name),
                (Some((kind @ "StatefulSet", name)), _) => (Workload::StatefulSet, kind, name),
                (Some((kind @ "Job", name)), _) if indexed => (Workload::IndexedJob, kind, name),
                (Some((kind @ "Job", name)), _) => (Workload::Job, kind, name),
                (Some((kind, name)), _) => (Workload::Other, kind, name),
            };
        let spec = pod.spec.as_ref();
        Self {
            owner: Object::new(kind, &Key::new(&key.namespace, name)),
            hostname: given(spec.and_then(|spec| spec.hostname.as_ref())),
            subdomain: given(spec.and_then(|spec| spec.subdomain.as_ref())),
            key,
            workload,
            labels,
            pod: Some(pod),
        }
    }

    /// The pod that a StatefulSet would make under the name `host`.
    pub fn of_stateful_set(set: &StatefulSet, host: &str) -> Self {
        let spec = set.spec.clone().unwrap_or_default();
        let owner = key_of(&set.metadata);
        let ordinal = host.rsplit('-').next().unwrap_or_default();
        let added = [
            ("statefulset.kubernetes.io/pod-name", host),
            ("apps.kubernetes.io/pod-index", ordinal),
        ];
        let mut view = Self::planned(Workload::StatefulSet, &owner, &spec.template, host, &added);
        view.subdomain = given(spec.service_name.as_ref());
        view
    }

    /// The pod that an indexed Job would give the hostname `host`.
    pub fn of_job(job: &Job, host: &str) -> Self {
        let owner = key_of(&job.metadata);
        let template = job.spec.clone().unwrap_or_default().template;
        let added = ["job-name", "batch.kubernetes.io/job-name"].map(|key| (key, &*owner.name));
        Self::planned(Workload::IndexedJob, &owner, &template, host, &added)
    }

    /// A pod from a template, with the labels that its controller adds.
    fn planned(
        workload: Workload,
        owner: &Key,
        template: &PodTemplateSpec,
        host: &str,
        added: &[(&str, &str)],
    ) -> Self {
        let labels = labels_of(&template.metadata.clone().unwrap_or_default());
        let spec = template.spec.as_ref();
        let kind = match workload {
            Workload::StatefulSet => "StatefulSet",
            _ => "Job",
        };
        Self {
            key: Key::new(&owner.namespace, host),
            workload,
            owner: Object::new(kind, owner),
            labels: labels.iter().chain(added.iter().copied()).collect(),
            hostname: Some(host.to_owned()),
            subdomain: given(spec.and_then(|spec| spec.subdomain.as_ref())),
            pod: None,
        }
    }

    pub fn object(&self) -> Object {
        Object::new("Pod", &self.key)
    }

    /// Whether only manifests describe the pod. It will have an address, which nobody knows yet.
    pub fn is_planned(&self) -> bool {
        let mut annotations = (self.pod.iter()).flat_map(|pod| &pod.metadata.annotations);
        annotations.any(|all| all.contains_key(PLANNED))
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        let Some(status) = self.pod.as_ref().and_then(|pod| pod.status.as_ref()) else {
            return Vec::new();
        };
        let listed = status.pod_ips.iter().flatten().map(|listed| &listed.ip);
        let mut addresses: Vec<_> = status
            .pod_ip
            .iter()
            .chain(listed)
            .filter_map(|text| text.parse().ok())
            .collect();
        addresses.dedup();
        addresses
    }

    /// The label that the pod has under `service`, if it has one yet.
    pub fn host_under(&self, service: &str, pod_names: bool) -> Option<String> {
        match &self.hostname {
            Some(hostname) if self.subdomain.as_deref() == Some(service) => Some(hostname.clone()),
            _ if pod_names && self.key.name.len() <= MAX_LABEL => Some(self.key.name.to_string()),
            _ => self
                .addresses()
                .first()
                .map(|address| dashed(*address).into()),
        }
    }

    /// Points `cause` at a field of the pod's spec, in the object where the user would edit it.
    pub fn at_spec(&self, cause: Cause, field: &str) -> Cause {
        let owner = &self.owner;
        let recreate = match self.workload {
            Workload::None => format!("{owner}, as spec.{field} can't be edited"),
            Workload::IndexedJob | Workload::Job => {
                format!("{owner} and its pods, as a Job's template can't be edited")
            }
            Workload::Deployment => format!("the pods of {owner}, which its rollout does"),
            Workload::StatefulSet | Workload::Other => format!("the pods of {owner}"),
        };
        let path = match self.workload {
            Workload::None => format!("spec.{field}"),
            _ => format!("spec.template.spec.{field}"),
        };
        cause.at(owner.clone(), path).recreating(recreate)
    }
}

pub fn key_of(metadata: &ObjectMeta) -> Key {
    let namespace = metadata.namespace.as_deref().unwrap_or("default");
    Key::new(namespace, metadata.name.as_deref().unwrap_or_default())
}

fn labels_of(metadata: &ObjectMeta) -> Labels {
    metadata.labels.clone().into_iter().flatten().collect()
}

/// The API takes an empty string for an absent one.
pub fn given(text: Option<&String>) -> Option<String> {
    text.filter(|text| !text.is_empty()).cloned()
}

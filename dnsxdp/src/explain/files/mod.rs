//! Manifests as the cluster that they would make once applied. `helm template` prints no Pods, and
//! neither it nor `kubectl get all` prints slices, so those are worked out as the controllers would.

mod peers;
mod pods;
mod slices;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::check::Request;
use super::diagnosis::{Diagnosis, Object, Verdict};
use super::name::{Subject, undashed};
use super::world::{Scope, Selection};
use crate::k8s::objects::{Key, PolicyKind};

/// Versions that no supported API server serves, each with a kind and that kind's version today.
const OLD_VERSIONS: [(&[&str], &[&str], &str); 3] = [
    (
        &["apps/v1beta1", "apps/v1beta2", "extensions/v1beta1"],
        &["StatefulSet", "Deployment", "DaemonSet"],
        "apps/v1",
    ),
    (
        &["extensions/v1beta1"],
        &["NetworkPolicy"],
        "networking.k8s.io/v1",
    ),
    (
        &["discovery.k8s.io/v1beta1"],
        &["EndpointSlice"],
        "discovery.k8s.io/v1",
    ),
];

pub struct Files {
    objects: Vec<Value>,
    /// Custom resources whose controllers may make Services and pods that the files don't show.
    makers: Vec<Object>,
}

impl Files {
    /// Objects without a namespace go to `namespace`, as with `kubectl apply`. If that is `None`,
    /// they go to the one that `subject` names.
    pub fn new(
        mut objects: Vec<Value>,
        namespace: Option<&str>,
        subject: &Subject,
        warn: impl Fn(&str),
    ) -> Result<Self> {
        // Files with slices are a cluster's state, or an agent's input, and mean just what they say.
        let is_state = objects.iter().any(|it| it["kind"] == "EndpointSlice");
        let named = || named_namespace(&objects, subject).filter(|_| !is_state);
        let namespace = namespace.map(str::to_owned).or_else(named);
        for (index, object) in objects.iter_mut().enumerate() {
            update_version(object, &warn);
            if lacks_namespace(object) {
                object["metadata"]["namespace"] = json!(namespace.as_deref().unwrap_or("default"));
            }
            if !is_state && lacks_cluster_ip(object) {
                object["spec"]["clusterIP"] = json!(placeholder(index));
            }
        }
        let makers = makers(&objects);
        objects.extend(pods::planned(&objects)?);
        Ok(Self { objects, makers })
    }

    /// Selects as the API server would. An error says who else may make what was not found.
    pub(super) fn list(&self, selection: &Selection) -> Result<Vec<Value>, String> {
        let mut found = selection.pick(&self.objects)?;
        if selection.resource.kind == "EndpointSlice" {
            found.extend(slices::derived(&self.objects, selection, &found)?);
        }
        let maker = self.makers.iter().find(|it| may_make(it, selection));
        match maker.filter(|_| found.is_empty()) {
            Some(maker) => Err(format!(
                "the controller of {maker} may make them; ask the live cluster"
            )),
            None => Ok(found),
        }
    }
}

/// Stands for an address that is yet to be assigned. Nothing real lies in 0.0.0.0/8.
fn placeholder(index: usize) -> Ipv4Addr {
    Ipv4Addr::from(u32::try_from(index % 0x7f_ffff + 0x80_0000).unwrap_or_default())
}

pub(super) fn is_placeholder(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if u32::from(address) >> 23 == 1)
}

/// Takes placeholders out of the answers, and notes that those hold only once the files are applied.
pub(super) fn hide_placeholders(diagnosis: &mut Diagnosis, request: &Request, files: &Files) {
    let address_in = |record: &str| {
        let label = record.rsplit(' ').next()?.split('.').next()?;
        record.parse().ok().or_else(|| undashed(label))
    };
    let mut hidden = false;
    for answer in &mut diagnosis.answers {
        let before = answer.records.len();
        (answer.records).retain(|it| !address_in(it).is_some_and(is_placeholder));
        answer.partial |= answer.records.len() < before;
        hidden |= answer.records.len() < before;
    }
    // An SRV record names planned pods without their addresses.
    let by_name = request.srv || diagnosis.name.starts_with('_');
    let plans = by_name && files.objects.iter().any(pods::is_planned);
    diagnosis.once_applied = diagnosis.verdict == Verdict::Resolves && (hidden || plans);
}

fn kind_of(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

fn key_of(object: &Value) -> Option<Key> {
    Key::deserialize(&object["metadata"]).ok()
}

fn update_version(object: &mut Value, warn: impl Fn(&str)) {
    let (kind, old) = (kind_of(object), object["apiVersion"].as_str());
    let matches = |(versions, kinds, _): &(&[&str], &[&str], _)| {
        kinds.contains(&kind) && old.is_some_and(|old| versions.contains(&old))
    };
    if let (Some((.., new)), Some(old)) = (OLD_VERSIONS.into_iter().find(matches), old) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        warn(&format!(
            "{kind} {name} has the apiVersion {old}, which today's API servers refuse; it is read as {new}"
        ));
        object["apiVersion"] = json!(new);
    }
}

fn lacks_namespace(object: &Value) -> bool {
    let kind = kind_of(object);
    let global = ["Namespace", "Node"].contains(&kind)
        || (PolicyKind::ALL.iter()).any(|it| it.kind == kind && !it.namespaced);
    let metadata = &object["metadata"];
    metadata.is_object() && !global && is_blank(&metadata["namespace"])
}

fn lacks_cluster_ip(object: &Value) -> bool {
    let spec = &object["spec"];
    is_service(object)
        && spec.is_object()
        && spec["type"] != "ExternalName"
        && is_blank(&spec["clusterIP"])
        && spec["clusterIPs"].is_null()
}

/// Other groups have a kind of this name, such as Knative.
fn is_service(object: &Value) -> bool {
    object["kind"] == "Service" && object["apiVersion"].as_str().is_none_or(|it| it == "v1")
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// The namespace that `subject` gives for a Service or a pod that has none in the files.
fn named_namespace(objects: &[Value], subject: &Subject) -> Option<String> {
    let name = match subject {
        Subject::Pod(pod) => return pod.namespace.clone(),
        Subject::Name { name, .. } => name.as_str(),
    };
    let services = objects.iter().filter(|it| is_service(it));
    let homeless = services.filter(|it| lacks_namespace(it));
    let names: BTreeSet<_> = homeless
        .filter_map(|it| it["metadata"]["name"].as_str())
        .collect();
    let labels: Vec<_> = name.split('.').collect();
    let (service, namespace) = match (labels.iter().rposition(|it| *it == "svc"), &labels[..]) {
        (Some(svc @ 2..), _) => (labels[svc - 2], labels[svc - 1]),
        // In `web-0.nginx`, the last label is no namespace.
        (None, [.., service, last]) if !names.contains(last) => (*service, *last),
        _ => return None,
    };
    names.contains(service).then(|| namespace.to_owned())
}

/// A chart's monitors and certificates share their names with its workloads, and make no pods.
fn makers(objects: &[Value]) -> Vec<Object> {
    let is_custom = |object: &&Value| {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let group = version.split_once('/').map_or("", |(group, _)| group);
        let is_policy = PolicyKind::ALL.iter().any(|it| it.kind == kind_of(object));
        group.contains('.') && !group.ends_with(".k8s.io") && !is_policy
    };
    let workloads = objects.iter().filter(|it| pods::is_workload(it));
    let taken: BTreeSet<_> = workloads.filter_map(key_of).collect();
    let maker = |object: &Value| {
        let key = key_of(object).filter(|key| !taken.contains(key))?;
        Some(Object::new(kind_of(object), &key))
    };
    objects.iter().filter(is_custom).filter_map(maker).collect()
}

/// Controllers start the names of what they make with that of their resource.
fn may_make(maker: &Object, selection: &Selection) -> bool {
    let name = match (&*selection.resource.kind, &selection.labels) {
        ("Service" | "Pod", None) => selection.name.as_deref(),
        ("EndpointSlice", Some(labels)) => labels.split_once('=').map(|(_, service)| service),
        _ => None,
    };
    matches!(&selection.scope, Scope::Namespace(it) if Some(it) == maker.namespace.as_ref())
        && name.is_some_and(|name| name.starts_with(&maker.name))
}

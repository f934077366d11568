//! The pods that the controllers of workloads would make.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::peers::{Start, start};
use super::{key_of, kind_of};
use crate::explain::pod_view::{COMPLETION_INDEX, PLANNED, WAITS_FOR_PEERS};
use crate::k8s::objects::Key;

const MAX_PODS: i64 = 20_000;
/// Stands for the parts of a pod's name that a controller draws at random.
const RANDOM: &str = "xxxxx";
/// The fields of a pod's spec that bear on DNS, besides its containers' ports.
const FIELDS: [&str; 5] = [
    "hostname",
    "subdomain",
    "hostNetwork",
    "dnsPolicy",
    "dnsConfig",
];

pub(super) fn is_workload(object: &Value) -> bool {
    let version = match kind_of(object) {
        "StatefulSet" | "Deployment" | "DaemonSet" => "apps/v1",
        "Job" => "batch/v1",
        _ => return false,
    };
    object["apiVersion"].as_str().is_none_or(|it| it == version)
}

pub(super) fn is_planned(object: &Value) -> bool {
    object["metadata"]["annotations"][PLANNED].is_string()
}

/// None if the files hold any workload's pods: in a cluster's state, a pod that is absent is missing.
pub(super) fn planned(objects: &[Value]) -> Result<Vec<Value>> {
    let is_owned = |it: &Value| it["kind"] == "Pod" && it["metadata"]["ownerReferences"].is_array();
    if objects.iter().any(is_owned) {
        return Ok(Vec::new());
    }
    let workloads = || objects.iter().filter(|it| is_workload(it));
    ensure!(
        workloads().map(count).fold(0, i64::saturating_add) <= MAX_PODS,
        "the manifests describe over {MAX_PODS} pods, which is the limit; give only the files that \
         matter, or ask the live cluster"
    );
    let mut pods = Vec::new();
    for (key, workload) in workloads().filter_map(|it| Some((key_of(it)?, it))) {
        let start = start(&key, workload, objects);
        let count = count(workload).min(if start == Start::FirstPodOnly {
            1
        } else {
            MAX_PODS
        });
        pods.extend((0..count).map(|index| pod(&key, workload, index, start != Start::Ready)));
    }
    Ok(pods)
}

/// How many pods run at once. One stands for all those of a DaemonSet.
pub(super) fn count(workload: &Value) -> i64 {
    let spec = &workload["spec"];
    let number = |field: &str| spec[field].as_i64().map(|it| it.max(0));
    match kind_of(workload) {
        "Job" if spec["suspend"] == true => 0,
        "Job" => {
            (number("parallelism").unwrap_or(1)).min(number("completions").unwrap_or(i64::MAX))
        }
        _ => number("replicas").unwrap_or(1),
    }
}

fn pod(owner: &Key, workload: &Value, index: i64, waits: bool) -> Value {
    let (kind, owner_name) = (kind_of(workload), &owner.name);
    let template = &workload["spec"]["template"];
    let map = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let mut labels = Value::from(map(&template["metadata"]["labels"]));
    let mut annotations = json!({PLANNED: "true"});
    let mut spec = dns_fields(&template["spec"]);
    let mut reference = json!({"kind": kind, "name": owner_name, "controller": true});
    let mut name = format!("{owner_name}-{index}-{RANDOM}");
    match kind {
        "StatefulSet" => {
            let ordinal = first_ordinal(workload).saturating_add(index);
            name = format!("{owner_name}-{ordinal}");
            labels["statefulset.kubernetes.io/pod-name"] = json!(name);
            labels["apps.kubernetes.io/pod-index"] = json!(ordinal.to_string());
            spec["hostname"] = json!(name);
            spec["subdomain"] = workload["spec"]["serviceName"].clone();
        }
        "Job" => {
            labels["job-name"] = json!(owner_name);
            labels["batch.kubernetes.io/job-name"] = json!(owner_name);
            if workload["spec"]["completionMode"] == "Indexed" {
                labels[COMPLETION_INDEX] = json!(index.to_string());
                annotations[COMPLETION_INDEX] = json!(index.to_string());
                spec["hostname"] = json!(format!("{owner_name}-{index}"));
            }
        }
        "Deployment" => {
            labels["pod-template-hash"] = json!(RANDOM);
            reference["kind"] = json!("ReplicaSet");
            reference["name"] = json!(format!("{owner_name}-{RANDOM}"));
        }
        _ => {}
    }
    let ready = if waits {
        json!({"type": "Ready", "status": "False", "reason": WAITS_FOR_PEERS})
    } else {
        json!({"type": "Ready", "status": "True"})
    };
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": owner.namespace,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [reference],
        },
        "spec": spec,
        "status": {"phase": "Running", "conditions": [ready]},
    })
}

pub(super) fn first_ordinal(workload: &Value) -> i64 {
    (workload["spec"]["ordinals"]["start"].as_i64()).unwrap_or_default()
}

/// A template can be large, and is copied for each pod.
fn dns_fields(spec: &Value) -> Value {
    let field = |name: &str| Some((name.to_owned(), spec.get(name)?.clone()));
    let mut slim = Value::from(FIELDS.into_iter().filter_map(field).collect::<Map<_, _>>());
    let containers = spec["containers"].as_array().into_iter().flatten();
    slim["containers"] = containers
        .map(|it| json!({"name": it["name"], "ports": it["ports"]}))
        .collect();
    slim
}

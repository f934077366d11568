//! Whether a workload's pods would wait for each other, as far as their template shows.

use serde_json::Value;

use super::pods::{count, first_ordinal};
use super::{is_service, key_of, kind_of};
use crate::k8s::objects::Key;

/// How far a workload's pods get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Ready,
    /// Each pod waits for names that only Ready pods have.
    NeverReady,
    /// The first pod waits for the others, which `OrderedReady` makes only once it is Ready.
    FirstPodOnly,
}

pub(super) fn start(owner: &Key, workload: &Value, objects: &[Value]) -> Start {
    let (spec, pod) = (&workload["spec"], &workload["spec"]["template"]["spec"]);
    let Some(service) = spec["serviceName"].as_str().or(pod["subdomain"].as_str()) else {
        return Start::Ready;
    };
    // If the pods name only the first of them, that one may well start alone.
    let second = first_ordinal(workload).saturating_add(1);
    let peer = format!("{}-{second}.{service}", owner.name);
    let texts = |field: &str| {
        let containers = pod[field].as_array().into_iter().flatten();
        containers.map(Value::to_string).collect::<Vec<_>>()
    };
    let names_peer = |field| texts(field).iter().any(|text| text.contains(&peer));
    let (any_ordinal, suffix) = (format!("{}-$", owner.name), format!(".{service}"));
    let awaits_peer = |text: &String| {
        (text.contains(&peer) || (text.contains(&any_ordinal) && text.contains(&suffix)))
            && (text.contains("until ") || text.contains("while "))
    };
    let awaits = count(workload) > 1 && texts("initContainers").iter().any(awaits_peer);
    if awaits && kind_of(workload) == "StatefulSet" && spec["podManagementPolicy"] != "Parallel" {
        return Start::FirstPodOnly;
    }

    let key = Some(Key::new(&owner.namespace, service));
    let mut services = objects.iter().filter(|it| is_service(it));
    let hides =
        services.any(|it| key_of(it) == key && it["spec"]["publishNotReadyAddresses"] != true);
    let mut containers = pod["containers"].as_array().into_iter().flatten();
    let probed = containers.any(|it| it["readinessProbe"].is_object());
    if hides && (awaits || names_peer("initContainers") || (probed && names_peer("containers"))) {
        Start::NeverReady
    } else {
        Start::Ready
    }
}

//! Why a pod is not a ready endpoint, or doesn't exist.

use super::diagnosis::{Cause, Code, Object};
use super::facts::{Facts, Found, Service};
use super::name::split_ordinal;
use super::pod_view::{PodView, WAITS_FOR_PEERS, given, key_of};
use super::world::Selection;
use crate::k8s::objects::Labels;

const READY: &str = "status.conditions[Ready]";
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};

/// What in the state of an existing pod keeps it out of `service`.
pub fn health_causes(facts: &Facts, view: &PodView, service: Option<&Service>) -> Vec<Cause> {
    let Some(pod) = &view.pod else {
        return Vec::new();
    };
    let publishes = service.is_some_and(|service| service.publishes_unready);
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    let state = state(pod);
    let (cause, field) = if let Some(phase @ ("Succeeded" | "Failed")) = phase {
        let problem = format!("the pod has ended ({phase}), and only running pods have names");
        let fix = "keep the pod running for as long as others need its name";
        return vec![Cause::new(Code::Finished, problem, fix).at(view.object(), "status.phase")];
    } else if pod.metadata.deletion_timestamp.is_some() && !publishes {
        let fix = "wait for the pod's replacement; publishNotReadyAddresses on the Service keeps \
                   a name until its pod is gone";
        let cause = Cause::new(Code::Terminating, "the pod is terminating", fix);
        (cause, "metadata.deletionTimestamp")
    } else if view.addresses().is_empty() && !view.is_planned() {
        let problem = format!("the pod has no address yet: it {state}");
        let fix = "wait, or see in the pod's events what holds it up";
        (Cause::new(Code::NoAddress, problem, fix), "status.podIP")
    } else if !is_ready(pod) && !publishes {
        let service = service.map_or("the Service".into(), |s| s.object().to_string());
        let problem = format!("the pod {state}, and publishNotReadyAddresses is off");
        let fix = format!(
            "make the pod Ready; if peers need each other's names to get there, set \
             spec.publishNotReadyAddresses to true on {service}"
        );
        (Cause::new(Code::NotReady, problem, fix), READY)
    } else {
        return Vec::new();
    };
    let cause = cause.at(view.object(), field);
    [cause].into_iter().chain(node_gone(facts, pod)).collect()
}

/// Whether the pod's node is deleted or not Ready.
fn node_gone(facts: &Facts, pod: &Pod) -> Option<Cause> {
    let name = given(pod.spec.as_ref()?.node_name.as_ref())?;
    let key = key_of(&pod.metadata);
    let fix = "bring the node back; or, once sure that the machine is off, delete the pod with \
               --force --grace-period=0, since no replacement is made while it lingers";
    let cause = |problem| Cause::new(Code::NodeGone, problem, fix);
    match facts.first::<Node>(&Selection::global::<Node>().named(&name)) {
        Found::Yes(node) => {
            let conditions = node.status?.conditions?;
            let ready = conditions.iter().find(|each| each.type_ == "Ready")?;
            let why = ready.reason.as_ref().unwrap_or(&ready.status);
            let problem = format!("the node of pod {} is not Ready ({why})", key.name);
            (ready.status != "True")
                .then(|| cause(problem).at(Object::global("Node", &name), READY))
        }
        Found::No => {
            let problem = format!("the pod's node, {name}, no longer exists");
            Some(cause(problem).at(Object::new("Pod", &key), "spec.nodeName"))
        }
        Found::Unknown => None,
    }
}

/// Why a StatefulSet has no pod with this ordinal.
pub fn absent_ordinal(facts: &Facts, set: &StatefulSet, ordinal: i32) -> Vec<Cause> {
    let key = key_of(&set.metadata);
    let object = Object::new("StatefulSet", &key);
    let cause =
        |code, problem, fix, field| Cause::new(code, problem, fix).at(object.clone(), field);
    let spec = set.spec.clone().unwrap_or_default();
    let first = spec.ordinals.and_then(|range| range.start).unwrap_or(0);
    let replicas = spec.replicas.unwrap_or(1);
    let name = |ordinal: i32| format!("{}-{ordinal}", key.name);
    let wanted = name(ordinal);
    if ordinal < first {
        let problem = format!("the StatefulSet's ordinals start at {first}");
        let (fix, field) = (
            format!("use {} or above", name(first)),
            "spec.ordinals.start",
        );
        return vec![cause(Code::OrdinalOutOfRange, problem, fix, field)];
    }
    let needed = i64::from(ordinal) - i64::from(first) + 1;
    if needed > replicas.into() {
        let problem =
            format!("with {replicas} replicas from ordinal {first}, there is no {wanted}");
        let fix = format!("use a lower ordinal, or scale to {needed} replicas");
        return vec![cause(
            Code::OrdinalOutOfRange,
            problem,
            fix,
            "spec.replicas",
        )];
    }
    if spec.pod_management_policy.as_deref() != Some("Parallel") {
        let labels: Labels = spec.selector.match_labels.into_iter().flatten().collect();
        let pods = Selection::within::<Pod>(&key.namespace).labelled(labels.to_string());
        let blockers = facts
            .list::<Pod>(&pods)
            .into_iter()
            .flatten()
            .filter_map(|pod| {
                let (set, lower) = split_ordinal(pod.metadata.name.as_deref()?)?;
                let stuck = !is_ready(&pod) || pod.metadata.deletion_timestamp.is_some();
                (set == key.name && (first..ordinal).contains(&lower) && stuck)
                    .then_some((lower, pod))
            });
        if let Some((lower, blocker)) = blockers.min_by_key(|(lower, _)| *lower) {
            let (lower, state) = (name(lower), state(&blocker));
            let problem = format!(
                "pod {wanted} doesn't exist: OrderedReady makes it wait for {lower}, which {state}"
            );
            let fix = format!(
                "make {lower} Ready; if it waits for its peers, set podManagementPolicy to Parallel, and \
                 publishNotReadyAddresses to true on the Service"
            );
            let recreate = format!(
                "{object}, if you change podManagementPolicy; delete it with --cascade=orphan to \
                 keep its pods"
            );
            let field = "spec.podManagementPolicy";
            let mut causes =
                vec![cause(Code::OrdinalBlocked, problem, fix, field).recreating(recreate)];
            causes.extend(node_gone(facts, &blocker));
            return causes;
        }
    }
    let problem = format!("pod {wanted} doesn't exist yet");
    let fix = "apply the StatefulSet, or see in its events what keeps it from creating the pod";
    vec![Cause::new(Code::PodMissing, problem, fix).at(object, "status.replicas")]
}

/// Why an indexed Job has no pod with this index.
pub fn absent_index(job: &Job, index: i32) -> Cause {
    let object = Object::new("Job", &key_of(&job.metadata));
    let spec = job.spec.clone().unwrap_or_default();
    let completions = spec.completions.unwrap_or(1);
    let parallelism = spec.parallelism.unwrap_or(1);
    let missing = format!("no pod has the index {index}");
    if index >= completions {
        let problem = format!("{missing}: the Job has {completions} completions, counted from 0");
        let fix = "use a lower index";
        Cause::new(Code::OrdinalOutOfRange, problem, fix).at(object, "spec.completions")
    } else if spec.suspend == Some(true) {
        let problem = format!("{missing}: the Job is suspended");
        Cause::new(Code::PodMissing, problem, "resume the Job").at(object, "spec.suspend")
    } else if parallelism < completions {
        let problem = format!("{missing}: only {parallelism} of {completions} run at a time");
        let fix = format!("set parallelism to {completions}");
        Cause::new(Code::PodMissing, problem, fix).at(object, "spec.parallelism")
    } else {
        let fix = "apply the Job, or see its status and events";
        Cause::new(Code::PodMissing, missing, fix).at(object, "status.active")
    }
}

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == name)
}

fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// The state of a pod that isn't serving, worded to follow "the pod".
fn state(pod: &Pod) -> String {
    if pod.metadata.deletion_timestamp.is_some() {
        return "is terminating".to_owned();
    }
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|it| it.status == "False") {
        let why = scheduled.message.as_deref().unwrap_or("no reason given");
        return format!("can't be scheduled ({why})");
    }
    if condition(pod, "Ready").is_some_and(|it| it.reason.as_deref() == Some(WAITS_FOR_PEERS)) {
        return "will look for its peers by name before it is Ready".to_owned();
    }
    let status = pod.status.clone().unwrap_or_default();
    let containers = [status.init_container_statuses, status.container_statuses];
    let waiting = containers.into_iter().flatten().flatten().find_map(|each| {
        let (name, reason) = (each.name, each.state?.waiting?.reason?);
        Some(format!("is not Ready (container {name} is in {reason})"))
    });
    waiting.unwrap_or_else(|| "is not Ready".to_owned())
}

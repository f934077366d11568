//! Why a pod is not a ready endpoint, or doesn't exist.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};

use super::Inquiry;
use super::facts::{Found, Service};
use super::member::{Member, key_of};
use super::name::numbered;
use super::report::{Cause, Code, Object};
use super::world::{Kind, Query};

impl Inquiry<'_> {
    /// What in the state of an existing pod keeps it out of `service`.
    pub(super) fn health(&self, member: &Member, service: Option<&Service>) -> Vec<Cause> {
        let Some(pod) = &member.pod else {
            return Vec::new();
        };
        let publishes = service.is_some_and(|service| service.publishes_unready);
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let (code, field, problem, fix) = if let Some(phase @ ("Succeeded" | "Failed")) = phase {
            let problem = format!("the pod has ended ({phase}), and only running pods have names");
            let cause = Cause::new(
                Code::Finished,
                problem,
                "keep the pod running for as long as others need its name",
            );
            return vec![cause.at(member.object(), "status.phase")];
        } else if pod.metadata.deletion_timestamp.is_some() && !publishes {
            let fix = "wait for its replacement; publishNotReadyAddresses on the Service keeps a name until its pod is gone";
            (
                Code::Terminating,
                "metadata.deletionTimestamp",
                "the pod is terminating".to_owned(),
                fix.to_owned(),
            )
        } else if member.addresses().is_empty() {
            let problem = format!("the pod has no address yet: it {}", state(pod));
            (
                Code::NoAddress,
                "status.podIP",
                problem,
                "wait, or see in the pod's events what holds it up".to_owned(),
            )
        } else if !is_ready(pod) && !publishes {
            let on = service.map_or("the Service".to_owned(), |service| {
                service.object().to_string()
            });
            let problem = format!(
                "the pod {}, and publishNotReadyAddresses is off",
                state(pod)
            );
            let fix = format!(
                "make the pod Ready; if peers need each other's names to get there, set spec.publishNotReadyAddresses to true on {on}"
            );
            (Code::NotReady, "status.conditions[Ready]", problem, fix)
        } else {
            return Vec::new();
        };
        let cause = Cause::new(code, problem, fix).at(member.object(), field);
        [cause].into_iter().chain(self.node_gone(pod)).collect()
    }

    fn node_gone(&self, pod: &Pod) -> Option<Cause> {
        let node = pod
            .spec
            .as_ref()?
            .node_name
            .as_deref()
            .filter(|name| !name.is_empty())?;
        let key = key_of(&pod.metadata);
        let fix = "bring the node back; or, once sure that the machine is off, delete the pod with \
                   --force --grace-period=0, since no replacement is made while it lingers";
        match self
            .facts
            .first::<Node>(&Query::all(Kind::Node).named(node))
        {
            Found::Yes(found) => {
                let conditions = found.status?.conditions?;
                let ready = conditions
                    .iter()
                    .find(|condition| condition.type_ == "Ready")?;
                (ready.status != "True").then(|| {
                    let problem = format!(
                        "the node of pod {} is not Ready ({})",
                        key.name,
                        ready.reason.as_ref().unwrap_or(&ready.status)
                    );
                    Cause::new(Code::NodeGone, problem, fix)
                        .at(Object::global("Node", node), "status.conditions[Ready]")
                })
            }
            Found::No => {
                let problem = format!("the pod's node, {node}, no longer exists");
                Some(
                    Cause::new(Code::NodeGone, problem, fix)
                        .at(Object::new("Pod", &key), "spec.nodeName"),
                )
            }
            Found::Unknown => None,
        }
    }

    /// Why a StatefulSet has no pod with this ordinal.
    pub(super) fn absent_ordinal(&self, set: &StatefulSet, ordinal: i32) -> Vec<Cause> {
        let key = key_of(&set.metadata);
        let object = Object::new("StatefulSet", &key);
        let spec = set.spec.clone().unwrap_or_default();
        let first = spec
            .ordinals
            .and_then(|ordinals| ordinals.start)
            .unwrap_or(0);
        let replicas = spec.replicas.unwrap_or(1);
        let name = |ordinal: i32| format!("{}-{ordinal}", key.name);
        if ordinal < first {
            let cause = Cause::new(
                Code::OrdinalOutOfRange,
                format!("ordinals start at {first}"),
                format!("use {} or above", name(first)),
            );
            return vec![cause.at(object, "spec.ordinals.start")];
        }
        if ordinal.saturating_sub(first) >= replicas {
            let problem = format!(
                "with {replicas} replicas, counted from {first}, there is no {}",
                name(ordinal)
            );
            let fix = format!(
                "use a lower ordinal, or scale to {} replicas",
                i64::from(ordinal) - i64::from(first) + 1
            );
            return vec![
                Cause::new(Code::OrdinalOutOfRange, problem, fix).at(object, "spec.replicas"),
            ];
        }
        if spec.pod_management_policy.as_deref() != Some("Parallel") {
            let labels = spec.selector.match_labels.into_iter().flatten();
            let selector = labels.collect::<crate::k8s::objects::Labels>().to_string();
            let pods = self
                .facts
                .list::<Pod>(&Query::within(Kind::Pod, &key.namespace).selecting(selector));
            let blockers = pods.into_iter().flatten().filter_map(|pod| {
                let (owner, lower) = numbered(pod.metadata.name.as_deref()?)?;
                let stuck = !is_ready(&pod) || pod.metadata.deletion_timestamp.is_some();
                (owner == key.name && (first..ordinal).contains(&lower) && stuck)
                    .then_some((lower, pod))
            });
            if let Some((lower, blocker)) = blockers.min_by_key(|(lower, _)| *lower) {
                let (wanted, lower) = (name(ordinal), name(lower));
                let problem = format!(
                    "pod {wanted} doesn't exist: OrderedReady makes it wait for {lower}, which {}",
                    state(&blocker)
                );
                let fix = format!(
                    "make {lower} Ready; if it waits for its peers, set podManagementPolicy to Parallel"
                );
                let cause = Cause::new(Code::OrdinalBlocked, problem, fix)
                    .recreating(format!("{object}, if you change podManagementPolicy; delete it with --cascade=orphan to keep its pods"))
                    .at(object, "spec.podManagementPolicy");
                return [cause]
                    .into_iter()
                    .chain(self.node_gone(&blocker))
                    .collect();
            }
        }
        let problem = format!("pod {} has not been created", name(ordinal));
        let fix = "apply the StatefulSet, or see in its events what keeps it from creating the pod";
        vec![Cause::new(Code::PodMissing, problem, fix).at(object, "status.replicas")]
    }
}

/// Why an indexed Job has no pod with this index.
pub fn absent_index(job: &Job, index: i32) -> Cause {
    let object = Object::new("Job", &key_of(&job.metadata));
    let spec = job.spec.clone().unwrap_or_default();
    let completions = spec.completions.unwrap_or(1);
    let parallelism = spec.parallelism.unwrap_or(1);
    let missing = format!("no pod has the index {index}");
    if index >= completions {
        let problem =
            format!("with {completions} completions, counted from 0, there is no index {index}");
        Cause::new(Code::OrdinalOutOfRange, problem, "use a lower index")
            .at(object, "spec.completions")
    } else if spec.suspend == Some(true) {
        Cause::new(
            Code::PodMissing,
            format!("{missing}: the Job is suspended"),
            "resume it",
        )
        .at(object, "spec.suspend")
    } else if parallelism < completions {
        let problem = format!("{missing}: only {parallelism} of {completions} run at a time");
        Cause::new(
            Code::PodMissing,
            problem,
            format!("set parallelism to {completions}"),
        )
        .at(object, "spec.parallelism")
    } else {
        Cause::new(
            Code::PodMissing,
            missing,
            "apply the Job, or see its status and events",
        )
        .at(object, "status.active")
    }
}

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == name)
}

fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Says how a pod that isn't serving is doing, after "it".
fn state(pod: &Pod) -> String {
    if pod.metadata.deletion_timestamp.is_some() {
        return "is terminating".to_owned();
    }
    if let Some(scheduled) =
        condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False")
    {
        return format!(
            "can't be scheduled ({})",
            scheduled.message.as_deref().unwrap_or("no reason given")
        );
    }
    let containers = pod.status.iter().flat_map(|status| {
        status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses)
            .flatten()
    });
    let mut waiting = containers.filter_map(|container| {
        let reason = container
            .state
            .as_ref()?
            .waiting
            .as_ref()?
            .reason
            .as_ref()?;
        Some(format!(
            "is not Ready (container {} is in {reason})",
            container.name
        ))
    });
    waiting.next().unwrap_or_else(|| "is not Ready".to_owned())
}

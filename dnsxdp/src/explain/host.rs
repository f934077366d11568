//! Why `<host>.<service>.<namespace>.svc` has no address: finds the pod that was meant, and checks it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

use super::diagnosis::{Cause, Code, Object, some_of};
use super::facts::{Facts, Found, Service};
use super::files::is_placeholder;
use super::health::{absent_index, absent_ordinal, health_causes};
use super::name::{ServiceName, nearest, split_ordinal, undashed};
use super::naming::{naming_causes, unselected, wrong_label};
use super::pod_view::{PodView, key_of};
use super::records::if_resolving;
use super::world::Selection;
use crate::k8s::objects::{Host, Key};
use crate::zone::dashed;

/// How many pods are checked. A workload's pods mostly share their faults.
pub const MAX_EXAMINED: usize = 5;

/// Every reason why `host` has no address under the Service `key`, which may not exist.
pub fn host_causes(facts: &Facts, host: &str, key: &Key, service: Option<&Service>) -> Vec<Cause> {
    let (views, mut causes) = pods_meant_by(facts, host, key);
    if views.is_empty() {
        match service.and_then(|_| unready_endpoint(facts, host, key)) {
            Some(cause) => causes.push(cause),
            None => causes.extend(unknown_host(facts, host, key, service)),
        }
    }
    for view in views.iter().take(MAX_EXAMINED) {
        let label = view.host_under(&key.name, facts.settings.pod_names);
        if label.as_deref() != Some(host) {
            let cause = wrong_label(facts, view, host, key);
            // No hostname or subdomain puts a Deployment's pod in DNS under its Pod name.
            let unfixable = cause.iter().any(|it| it.code == Code::DeploymentPodName);
            causes.extend(cause);
            if !unfixable {
                causes.extend(naming_causes(facts, view, Some(&key.name)));
            }
        }
        causes.extend(service.and_then(|service| unselected(view, service)));
        causes.extend(health_causes(facts, view, service));
    }
    causes
}

/// The pods that `host` may stand for, and why they don't exist if they don't.
pub fn pods_meant_by(facts: &Facts, host: &str, service: &Key) -> (Vec<PodView>, Vec<Cause>) {
    let namespace = service.namespace.as_str();
    let by_name = facts.get::<Pod>(&Key::new(namespace, host));
    if let Found::Yes(pod) = by_name {
        return (vec![PodView::existing(pod)], Vec::new());
    }
    let sees_pods = matches!(by_name, Found::No);
    let mut pods = Selection::within::<Pod>(namespace);
    let mut indexed_job = None;
    if let Some((owner, number)) = split_ordinal(host).filter(|_| undashed(host).is_none()) {
        let owner = Key::new(namespace, owner);
        if let Found::Yes(set) = facts.get::<StatefulSet>(&owner) {
            let absent = sees_pods.then(|| absent_ordinal(facts, &set, number));
            let view = PodView::of_stateful_set(&set, host);
            return (vec![view], absent.unwrap_or_default());
        }
        let job = facts.get::<Job>(&owner).some();
        if let Some(job) = job.filter(is_indexed) {
            pods = pods.labelled(format!("job-name={}", owner.name));
            indexed_job = Some((job, number));
        }
    }
    let address = undashed(host);
    let mut views = facts.pods(&pods).unwrap_or_default();
    views.retain(|view| {
        view.hostname.as_deref() == Some(host)
            || address.is_some_and(|it| view.addresses().contains(&it))
    });
    // Other pods may use the same hostname under Services of their own.
    let belongs = |view: &PodView| view.subdomain.as_deref() == Some(&service.name);
    if views.iter().any(belongs) {
        views.retain(belongs);
    }
    match indexed_job {
        Some((job, index)) if views.is_empty() => {
            let absent = sees_pods.then(|| absent_index(&job, index));
            (vec![PodView::of_job(&job, host)], Vec::from_iter(absent))
        }
        _ => (views, Vec::new()),
    }
}

/// Whether a slice lists `host` as not ready. A hand-written one may, with no pod behind it.
fn unready_endpoint(facts: &Facts, host: &str, service: &Key) -> Option<Cause> {
    let address = undashed(host).map(|address| address.to_string());
    let is_unready_host = |endpoint: &Endpoint| {
        let named = match &endpoint.hostname {
            Some(hostname) => hostname == host,
            None => address.iter().any(|it| endpoint.addresses.contains(it)),
        };
        named && endpoint.conditions.as_ref().and_then(|it| it.ready) == Some(false)
    };
    let slices = facts.list::<EndpointSlice>(&Selection::slices_of(service))?;
    slices.iter().find_map(|slice| {
        let index = slice.endpoints.iter().position(is_unready_host)?;
        let problem = format!("the endpoint {host} is marked as not ready");
        let fix = "set ready to true, once the endpoint serves";
        let object = Object::new("EndpointSlice", &key_of(&slice.metadata));
        let field = format!("endpoints[{index}].conditions.ready");
        Some(Cause::new(Code::NotReady, problem, fix).at(object, field))
    })
}

/// The cause for a `host` that no pod stands for, with the name that may have been meant.
fn unknown_host(facts: &Facts, host: &str, key: &Key, service: Option<&Service>) -> Vec<Cause> {
    let slices = service.and_then(|_| facts.slices(key)).unwrap_or_default();
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let mut hosts: Vec<_> = endpoints
        .filter(|it| matches!(it.host, Host::Hostname(_)) || !is_placeholder(it.address))
        .map(|endpoint| match &endpoint.host {
            Host::Hostname(name) => name.to_string(),
            Host::Pod(name) if facts.settings.pod_names => name.to_string(),
            Host::Pod(_) | Host::None => dashed(endpoint.address).into(),
        })
        .collect();
    hosts.sort();
    hosts.dedup();
    let sees_pods = facts
        .pods(&Selection::within::<Pod>(&key.namespace))
        .is_some();

    let elsewhere = facts.keys(&Selection::all::<Pod>().named(host));
    let namespace = &key.namespace;
    if let (Some(pod), Some(service), []) = (elsewhere.first(), service, &hosts[..]) {
        let (object, right) = (service.object(), &pod.namespace);
        let problem =
            format!("the Service is in namespace {namespace}, but pod {host} is in {right}");
        let cause = Cause::new(Code::ServiceElsewhere, problem, move_service(right))
            .recreating(format!("{object}, as an object can't change its namespace"));
        return vec![cause.at(object, "metadata.namespace")];
    }
    let known = hosts.iter().map(String::as_str);
    // Another ordinal is one edit away too, but is a different pod and no typo.
    let stem = |name| split_ordinal(name).map(|(stem, _)| stem);
    let known = known.filter(|name| stem(name).is_none() || stem(name) != stem(host));
    let right = nearest(host, known).filter(|_| undashed(host).is_none());
    if let Some(right) = right.and_then(|it| if_resolving(facts, &ServiceName::host(it, key))) {
        let problem = format!("no pod is named {host:?}");
        let fix = format!("did you mean {right}?");
        return vec![Cause::new(Code::NearMiss, problem, fix)];
    }
    let problem = match (sees_pods, service) {
        (true, _) => format!("no pod in {namespace} has the name, hostname or address {host:?}"),
        (false, Some(_)) => format!("no ready endpoint is named {host:?}"),
        (false, None) => return Vec::new(),
    };
    let fix = match some_of(&hosts).as_str() {
        "" => pod_advice(facts, host, key, sees_pods),
        hosts => format!(
            "{}, or use one of the Service's hosts: {hosts}",
            pod_advice(facts, host, key, sees_pods)
        ),
    };
    let object = Object::new("Pod", &Key::new(&key.namespace, host));
    vec![Cause::new(Code::PodMissing, problem, fix).at(object, "metadata.name")]
}

/// A pod made by hand would take the name that a StatefulSet may be about to use.
fn pod_advice(facts: &Facts, host: &str, service: &Key, sees_pods: bool) -> String {
    let owner = split_ordinal(host).filter(|_| undashed(host).is_none());
    match owner.map(|(owner, _)| Key::new(&service.namespace, owner)) {
        Some(owner) if matches!(facts.get::<StatefulSet>(&owner), Found::Unknown) => format!(
            "ask again with the right to read StatefulSets, as one named {:?} may hold the pod back",
            owner.name
        ),
        _ if !sees_pods => "ask again with the right to read pods".to_owned(),
        _ => "create the pod".to_owned(),
    }
}

/// The fix for a Service whose pods are in another `namespace`.
pub fn move_service(namespace: &str) -> String {
    format!("create the Service in namespace {namespace}: it selects only that namespace's pods")
}

fn is_indexed(job: &Job) -> bool {
    job.spec
        .as_ref()
        .is_some_and(|spec| spec.completion_mode.as_deref() == Some("Indexed"))
}

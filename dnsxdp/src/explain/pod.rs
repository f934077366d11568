//! Which name a pod has, or was meant to have.

use k8s_openapi::api::core::v1::{self as core, Pod};

use super::diagnosis::{Cause, Code, Draft, Effect, Object};
use super::facts::{Facts, Found};
use super::health::health_causes;
use super::host::pods_meant_by;
use super::name::{ServiceName, nearest};
use super::naming::naming_causes;
use super::pod_view::{PodView, Workload};
use super::search::diagnose_service_name;
use super::world::Selection;
use crate::k8s::objects::{self, Key, ServiceKind};

/// Finds the name that a pod has or was meant to have, and diagnoses that.
pub fn diagnose_pod(facts: &Facts, key: &Key) -> Draft {
    let nameless = |causes| Draft::new(format!("pod/{}", key.name), causes);
    let (views, absent) = pods_meant_by(facts, &key.name, &Key::new(&key.namespace, ""));
    let Some(view) = views.into_iter().next() else {
        return nameless(no_such_pod(facts, key).into_iter().collect());
    };
    let selecting = selecting_service(facts, &view);
    let Some(service) = view.subdomain.clone().or(selecting.clone()) else {
        let problem = "no Service selects the pod, and it names none as its subdomain";
        let fix = "create a Service with clusterIP: None and a selector that matches the pod";
        let mut causes = vec![
            Cause::new(Code::ServiceMissing, problem, fix).at(view.object(), "metadata.labels"),
        ];
        causes.extend(naming_causes(facts, &view, None));
        causes.extend(absent.into_iter().chain(health_causes(facts, &view, None)));
        return nameless(causes);
    };
    let service = Key::new(&key.namespace, &service);
    let wants_a_name = view.hostname.is_some()
        || view.subdomain.is_some()
        || view.workload == Workload::IndexedJob;
    let host = if wants_a_name {
        view.hostname.clone()
    } else {
        view.host_under(&service.name, facts.settings.pod_names)
    };
    let name = ServiceName::host(host.as_deref().unwrap_or(&key.name), &service);
    let mut draft = diagnose_service_name(facts, &name, false);

    let resolves = !draft.answers.is_empty();
    let effect = if resolves {
        Effect::Note
    } else {
        Effect::Fails
    };
    // Other pods with the same hostname may make the name resolve without this pod.
    let mut own = health_causes(facts, &view, facts.service(&service).some().as_ref());
    if wants_a_name || resolves {
        own.extend(naming_causes(facts, &view, Some(&service.name)));
    }
    if let (Found::No, Some(other)) = (facts.service(&service), selecting) {
        own.extend(naming_causes(facts, &view, Some(&other)));
    }
    // The user asked about a pod, and didn't write the name that this cause corrects.
    let causes = &mut draft.causes;
    causes.retain(|cause| cause.code != Code::DeploymentPodName);
    causes.extend(own.into_iter().map(|cause| cause.with(effect)));
    draft
}

/// The Service that the pod's subdomain names, or else one that selects it, by preference headless.
fn selecting_service(facts: &Facts, view: &PodView) -> Option<String> {
    let namespace = &view.key.namespace;
    if let Some(subdomain) = &view.subdomain
        && let Found::Yes(_) = facts.service(&Key::new(namespace, subdomain))
    {
        return Some(subdomain.clone());
    }
    let services =
        facts.list::<objects::Service>(&Selection::within::<core::Service>(namespace))?;
    let selecting = services.into_iter().filter(|service| {
        service.kind != ServiceKind::ExternalName
            && !service.selector.is_empty()
            && view.labels.includes(&service.selector)
    });
    let best = selecting.min_by_key(|service| service.kind != ServiceKind::Headless)?;
    Some(best.key.name.into())
}

/// The cause for a missing pod; `None` if pods can't be read.
fn no_such_pod(facts: &Facts, key: &Key) -> Option<Cause> {
    if !matches!(facts.get::<Pod>(key), Found::No) {
        return None;
    }
    let here = facts.keys(&Selection::within::<Pod>(&key.namespace));
    let elsewhere = facts.keys(&Selection::all::<Pod>().named(&key.name));
    let fix = if let Some(other) = elsewhere.first() {
        format!("did you mean pod/{other}?")
    } else if let Some(right) = nearest(&key.name, here.iter().map(|key| key.name.as_str())) {
        format!("did you mean pod/{right}?")
    } else {
        "check the pod's name and namespace".to_owned()
    };
    let cause = Cause::new(Code::PodMissing, "there is no such pod", fix);
    Some(cause.at(Object::new("Pod", key), "metadata.name"))
}

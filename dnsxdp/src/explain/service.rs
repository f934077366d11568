//! Why a name under a Service has no records: the checks that start from the Service.

use k8s_openapi::api::core::v1::{self as core, Namespace, Pod};

use super::diagnosis::{Cause, Code, Object, some_of};
use super::facts::{Facts, Found, Service};
use super::health::health_causes;
use super::host::{MAX_EXAMINED, host_causes, move_service, pods_meant_by};
use super::name::{Prefix, ServiceName, nearest};
use super::naming::unselected;
use super::pod_view::PodView;
use super::port::port_cause;
use super::records::if_resolving;
use super::world::Selection;
use crate::k8s::objects::{Key, ServiceKind};

/// Every reason why `name` has no records.
pub fn service_causes(facts: &Facts, name: &ServiceName) -> Vec<Cause> {
    let key = &name.service;
    let service = match facts.service(key) {
        Found::Yes(service) => service,
        Found::No => return without_service(facts, name),
        Found::Unknown => return Vec::new(),
    };
    if service.slim.kind == ServiceKind::ExternalName {
        let problem = "an ExternalName Service is an alias, with no pods and no ports under it";
        let fix = "use the Service's own name, or a headless Service";
        let cause = Cause::new(Code::ExternalName, problem, fix);
        return vec![cause.at(service.object(), "spec.type")];
    }
    let headless = service.slim.kind == ServiceKind::Headless;
    // Without the slices nothing shows that the name fails, but its pod may show why it would.
    let Some(slices) = facts.slices(key) else {
        let Prefix::Host(host) = &name.prefix else {
            return Vec::new();
        };
        let has_pod = !pods_meant_by(facts, host, key).0.is_empty();
        return if has_pod {
            host_causes(facts, host, key, Some(&service))
        } else {
            Vec::new()
        };
    };
    let is_host = matches!(name.prefix, Prefix::Host(_));
    let empty = slices.iter().all(|slice| slice.endpoints.is_empty());
    let mut causes = Vec::new();
    match &name.prefix {
        Prefix::Host(host) => {
            causes.extend((!headless).then(|| not_headless(&service)));
            causes.extend(host_causes(facts, host, key, Some(&service)));
        }
        Prefix::Port { name, protocol } => {
            causes.extend(port_cause(facts, &service, name, protocol, empty));
        }
        Prefix::None => {}
    }
    if empty && service.slim.selector.is_empty() && (headless || is_host) {
        let problem = "the Service has no selector, and no EndpointSlice gives it a ready endpoint";
        let fix = "add a selector that matches the pods' labels";
        causes.push(
            Cause::new(Code::SelectorMissing, problem, fix).at(service.object(), "spec.selector"),
        );
    } else if empty && headless && !is_host {
        causes.extend(no_ready_pods(facts, &service));
    }
    if causes.is_empty() {
        let mut problem = "the Service's endpoints give no record of this type";
        let mut fix = "ask for another type, or add a port or an IP family";
        if empty || is_host {
            problem = "every check that could be made passes, yet no EndpointSlice lists a ready \
                       endpoint for this name";
            fix = "wait a moment, then check kube-controller-manager";
        }
        causes.push(Cause::new(Code::NoEndpoints, problem, fix).at(service.object(), "endpoints"));
    }
    causes
}

/// Why the Service of `name` is missing, and which one may have been meant.
fn without_service(facts: &Facts, name: &ServiceName) -> Vec<Cause> {
    let key = &name.service;
    let object = Object::new("Service", key);
    let resolving = |service: Key| {
        let prefix = name.prefix.clone();
        if_resolving(facts, &ServiceName { prefix, service })
    };
    let mut causes = Vec::new();
    let no_namespace = matches!(facts.namespace(&key.namespace), Found::No);
    if no_namespace {
        let problem = format!("there is no namespace {:?}", key.namespace);
        let namespaces = facts.keys(&Selection::global::<Namespace>());
        let names = namespaces.iter().map(|key| key.name.as_str());
        let right = nearest(&key.namespace, names);
        let cause = if let Some(right) = right.and_then(|it| resolving(Key::new(it, &key.name))) {
            let fix = format!("did you mean {right}?");
            Cause::new(Code::NearMiss, problem, fix)
        } else {
            let fix = "use the namespace that holds the Service";
            Cause::new(Code::NamespaceMissing, problem, fix)
        };
        causes.push(cause.at(Object::global("Namespace", &key.namespace), "metadata.name"));
    }
    let elsewhere = facts.keys(&Selection::all::<core::Service>().named(&key.name));
    let here = facts.keys(&Selection::within::<core::Service>(&key.namespace));
    let missing = format!("namespace {} has no Service {:?}", key.namespace, key.name);
    let pod_is_here = matches!(&name.prefix, Prefix::Host(host) if !no_namespace && !pods_meant_by(facts, host, key).0.is_empty());
    let typo = nearest(&key.name, here.iter().map(|key| key.name.as_str()));
    if let Some(other) = elsewhere.first() {
        let problem = format!(
            "{missing}; there is one in {}",
            some_of(elsewhere.iter().map(|key| &key.namespace))
        );
        let mut candidates = elsewhere.iter().take(MAX_EXAMINED).filter(|_| !pod_is_here);
        let found = candidates.find_map(|it| Some((it, resolving(it.clone())?)));
        let (other, fix) = match found {
            Some((other, right)) => (other, format!("use {right}")),
            None if pod_is_here => (other, move_service(&key.namespace)),
            None => (other, "create the Service and its pods in this namespace, or name the one that was meant; the name doesn't resolve there either".to_owned()),
        };
        causes.push(
            Cause::new(Code::ServiceElsewhere, problem, fix)
                .at(Object::new("Service", other), "metadata.namespace"),
        );
    } else if !no_namespace {
        let fix = format!(
            "create a Service {:?} with clusterIP: None and a selector that matches the pods",
            key.name
        );
        causes.push(Cause::new(Code::ServiceMissing, missing, fix).at(object, "metadata.name"));
    }
    let host = match &name.prefix {
        Prefix::Host(host) if pod_is_here => Some(host),
        _ => None,
    };
    // If the pod's subdomain is the similar Service, only the name asked for is wrong.
    let follows_typo = host.is_some_and(|host| {
        let views = pods_meant_by(facts, host, key).0;
        typo.is_some() && views.iter().any(|view| view.subdomain.as_deref() == typo)
    });
    if let Some(right) = typo.map(|typo| Key::new(&key.namespace, typo)) {
        let fix = match resolving(right.clone()) {
            Some(name) => Some(format!("did you mean {name}?")),
            None => follows_typo.then(|| "spell the Service so, and mend the pod too".to_owned()),
        };
        let problem = format!("Service {:?} has a very similar name", right.name);
        let object = Object::new("Service", &right);
        causes.extend(
            fix.map(|fix| Cause::new(Code::NearMiss, problem, fix).at(object, "metadata.name")),
        );
    }
    if let Some(host) = host {
        let mut more = host_causes(facts, host, key, None);
        more.retain(|cause| {
            !(follows_typo && matches!(cause.code, Code::ServiceNameOther | Code::SubdomainOther))
        });
        causes.extend(more);
    }
    causes
}

/// The pods that the Service's selector matches; `None` if they can't be read.
pub fn selected_pods(facts: &Facts, service: &Service) -> Option<Vec<PodView>> {
    let pods = Selection::within::<Pod>(&service.slim.key.namespace);
    facts.pods(&pods.labelled(service.slim.selector.to_string()))
}

/// Why a Service with a selector has no ready endpoint.
fn no_ready_pods(facts: &Facts, service: &Service) -> Vec<Cause> {
    let Some(selected) = selected_pods(facts, service) else {
        return Vec::new();
    };
    if !selected.is_empty() {
        if let rest @ 1.. = selected.len().saturating_sub(MAX_EXAMINED) {
            let why = format!("only the first {MAX_EXAMINED} are examined");
            facts.could_not_check(format!("{rest} more of the Service's pods"), why);
        }
        let examined = selected.iter().take(MAX_EXAMINED);
        return examined
            .flat_map(|view| health_causes(facts, view, Some(service)))
            .collect();
    }
    let key = &service.slim.key;
    let pods = facts.pods(&Selection::within::<Pod>(&key.namespace));
    let mut views = pods.into_iter().flatten();
    let meant = views.find(|view| view.subdomain.as_deref() == Some(&key.name));
    if let Some(cause) = meant.and_then(|view| unselected(&view, service)) {
        return vec![cause];
    }
    let (namespace, labels) = (&key.namespace, &service.slim.selector);
    let problem = format!("no pod in namespace {namespace} has the labels {labels}");
    let fix = "correct the selector, or create the pods";
    vec![Cause::new(Code::SelectorMismatch, problem, fix).at(service.object(), "spec.selector")]
}

/// The cause for a pod's name under a Service with a cluster IP.
pub fn not_headless(service: &Service) -> Cause {
    let object = service.object();
    let problem = "the Service is not headless. Kubernetes promises pods names only under a \
                   headless Service: CoreDNS gives them all the same, but other DNS servers may \
                   not, and the kernel never does";
    let fix = "set clusterIP to None, or add a headless Service beside this one";
    Cause::new(Code::NotHeadless, problem, fix)
        .recreating(format!("{object}, as clusterIP can't be edited"))
        .at(object, "spec.clusterIP")
}

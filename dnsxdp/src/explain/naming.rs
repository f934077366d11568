//! Whether a pod's `hostname`, `subdomain` and labels give it a name under a Service.

use k8s_openapi::api::apps::v1::StatefulSet;

use super::diagnosis::{Cause, Code};
use super::facts::{Facts, Found, Service};
use super::name::ServiceName;
use super::pod_view::{PodView, Workload, given};
use super::records::if_resolving;
use crate::k8s::objects::Key;
use crate::zone::dashed;

/// Why the pod has no stable name under `service`, which is `None` if nothing names a Service.
pub fn naming_causes(facts: &Facts, view: &PodView, service: Option<&str>) -> Vec<Cause> {
    let any = "the name of a headless Service that selects the pod";
    let wanted = service.map_or(any.to_owned(), |name| format!("{name:?}"));
    if view.workload == Workload::StatefulSet {
        return Vec::from_iter(service_name_cause(facts, view, service, &wanted));
    }
    let instead = match view.addresses().first().copied().map(dashed) {
        _ if facts.settings.pod_names => "is named after the Pod object".to_owned(),
        Some(label) => format!("is named after its address ({label}), in SRV records too"),
        None => "will be named after its address".to_owned(),
    };
    let pod = &view.key.name;
    let lacks = |field, other, has_other| {
        if has_other {
            format!("pod {pod} has a {other} but no {field}, so it {instead}")
        } else {
            format!("pod {pod} has no {field}, so it {instead}")
        }
    };
    let mut causes = Vec::new();
    match view.subdomain.as_deref() {
        None => {
            let problem = lacks("subdomain", "hostname", view.hostname.is_some());
            let fix = format!("set subdomain to {wanted}");
            causes.push(view.at_spec(
                Cause::new(Code::SubdomainMissing, problem, fix),
                "subdomain",
            ));
        }
        Some(other) if service.is_some_and(|service| service != other) => {
            let problem = format!(
                "pod {pod} has the subdomain {other:?}, so under any other Service it {instead}"
            );
            let fix = format!("set subdomain to {wanted}, or use the name under {other:?}");
            causes.push(view.at_spec(Cause::new(Code::SubdomainOther, problem, fix), "subdomain"));
        }
        Some(_) => {}
    }
    if view.hostname.is_none() {
        let problem = lacks("hostname", "subdomain", view.subdomain.is_some());
        let cause = |fix| Cause::new(Code::HostnameMissing, problem, fix);
        let owner = &view.owner;
        causes.push(match view.workload {
            Workload::None => view.at_spec(cause("set hostname"), "hostname"),
            Workload::Job => {
                cause("set completionMode to Indexed, which names each pod <job>-<index>")
                    .at(owner.clone(), "spec.completionMode")
                    .recreating(format!("{owner} and its pods, as completionMode is fixed"))
            }
            _ => {
                let fix = "use a StatefulSet for a name for each pod, or set a hostname for all";
                view.at_spec(cause(fix), "hostname")
            }
        });
    }
    causes
}

/// Checks a StatefulSet's `serviceName`, which it copies into the `subdomain` of each pod it makes.
fn service_name_cause(
    facts: &Facts,
    view: &PodView,
    service: Option<&str>,
    wanted: &str,
) -> Option<Cause> {
    if view.subdomain.is_some() && (service.is_none() || view.subdomain.as_deref() == service) {
        return None;
    }
    let (pod, owner) = (view.object(), &view.owner);
    let named = match facts.get::<StatefulSet>(&Key::new(&view.key.namespace, &owner.name)) {
        Found::Yes(set) => given(set.spec.and_then(|spec| spec.service_name).as_ref()),
        Found::No | Found::Unknown => view.subdomain.clone(),
    };
    let fix = format!("set serviceName to {wanted}");
    let cause = match named {
        None => {
            let problem =
                "serviceName is missing, so the pods have no subdomain and no stable names";
            Cause::new(Code::ServiceNameMissing, problem, fix)
        }
        Some(other) if service.is_some_and(|service| service != other) => {
            let key = Key::new(&view.key.namespace, &other);
            let name = ServiceName::host(&view.key.name, &key);
            let problem =
                format!("serviceName is {other:?}, so the pods are named under that Service");
            let fix = match (if_resolving(facts, &name), facts.service(&key)) {
                (Some(name), _) => format!("{fix}, or use {name}"),
                (None, Found::No) => {
                    let name = name.fqdn(&facts.settings.domain);
                    format!("{fix}, or create a headless Service {other:?} and use {name}")
                }
                (None, _) => fix,
            };
            Cause::new(Code::ServiceNameOther, problem, fix)
        }
        Some(right) => {
            let problem = format!("the pod is older than its StatefulSet's serviceName {right:?}");
            let fix = "delete the pod; the StatefulSet makes it again";
            let cause = Cause::new(Code::PodOutdated, problem, fix).recreating(pod.to_string());
            return Some(cause.at(pod, "spec.subdomain"));
        }
    };
    let cause = cause.at(owner.clone(), "spec.serviceName");
    Some(cause.recreating(format!(
        "{owner} and its pods, as serviceName can't be edited"
    )))
}

/// Why `host`, which is the pod's name or its dashed address, is not its label under `service`.
pub fn wrong_label(facts: &Facts, view: &PodView, host: &str, service: &Key) -> Option<Cause> {
    let fqdn = |host: &str| ServiceName::host(host, service).fqdn(&facts.settings.domain);
    let use_hostname = |code, problem: &str, hostname| {
        let fix = format!("use {}", fqdn(hostname));
        Some(Cause::new(code, problem, fix).at(view.object(), "spec.hostname"))
    };
    let by_pod_name = view.key.name == host;
    match (view.workload, view.hostname.as_deref()) {
        (_, Some(hostname)) if hostname == host => None,
        (Workload::IndexedJob, Some(hostname)) if by_pod_name => {
            let problem = "an indexed Job's pod is named <job>-<index> in DNS, without the random \
                           ending of the Pod's name";
            use_hostname(Code::JobPodName, problem, hostname)
        }
        (Workload::Deployment, _) if by_pod_name => {
            let problem = "a Deployment's pods are not in DNS under their Pod names";
            let fix = "use the Service's name, or a StatefulSet for a stable name for each pod";
            let fix = match view.host_under(&service.name, facts.settings.pod_names) {
                Some(label) if label == host => return None,
                Some(label) => format!("{fix}; for now this pod is {}", fqdn(&label)),
                None => fix.to_owned(),
            };
            Some(Cause::new(Code::DeploymentPodName, problem, fix).at(view.owner.clone(), "kind"))
        }
        (_, Some(hostname)) => {
            let problem =
                format!("the pod's label in DNS is its hostname, {hostname:?}, not {host:?}");
            use_hostname(Code::NotTheHostname, &problem, hostname)
        }
        (_, None) => None,
    }
}

/// Why the Service's selector doesn't match the pod.
pub fn unselected(view: &PodView, service: &Service) -> Option<Cause> {
    let (pod, owner) = (&view.key.name, &view.owner);
    let unmet = |(key, wanted)| match view.labels.get(key) {
        Some(value) if value == wanted => None,
        Some(value) => Some(format!("{key}={wanted}, but pod {pod} has {key}={value}")),
        None => Some(format!("{key}={wanted}, but pod {pod} has no label {key}")),
    };
    let unmet: Vec<_> = service.slim.selector.iter().filter_map(unmet).collect();
    let labels = match view.workload {
        Workload::None => "the pod's metadata.labels".to_owned(),
        _ => format!("spec.template.metadata.labels of {owner}, which takes new pods"),
    };
    let problem = format!("the selector asks for {}", unmet.join("; and for "));
    let fix = format!("correct the selector, or {labels}");
    let cause = Cause::new(Code::SelectorMismatch, problem, fix);
    (!unmet.is_empty()).then(|| cause.at(service.object(), "spec.selector"))
}

//! Whether a pod's `hostname`, `subdomain` and labels give it a name under a Service.

use k8s_openapi::api::apps::v1::StatefulSet;

use super::Inquiry;
use super::facts::Service;
use super::member::{Member, Workload, given};
use super::name::ServiceName;
use super::report::{Cause, Code};
use super::world::Kind;
use crate::k8s::objects::Key;
use crate::zone::dashed;

impl Inquiry<'_> {
    /// Why `member` has no stable name under `service`, which is `None` if nothing names one.
    pub(super) fn naming(&self, member: &Member, service: Option<&str>) -> Vec<Cause> {
        if member.workload == Workload::StatefulSet {
            return self.service_name(member, service).into_iter().collect();
        }
        let instead = match member.addresses().first() {
            Some(address) if !self.settings.pod_names => {
                format!(
                    "is named after its address ({}), in SRV records too",
                    dashed(*address)
                )
            }
            None if !self.settings.pod_names => "will be named after its address".to_owned(),
            _ => "is named after the Pod object".to_owned(),
        };
        let pod = &member.key.name;
        let wanted = service.map_or(
            "the name of a headless Service that selects the pod".to_owned(),
            |name| format!("{name:?}"),
        );
        let mut causes = Vec::new();
        match member.subdomain.as_deref() {
            None => {
                let has = if member.hostname.is_some() {
                    "a hostname but no subdomain"
                } else {
                    "no subdomain"
                };
                let problem = format!("pod {pod} has {has}, so it {instead}");
                let cause = Cause::new(
                    Code::SubdomainMissing,
                    problem,
                    format!("set subdomain to {wanted}"),
                );
                causes.push(member.blame(cause, "subdomain"));
            }
            Some(other) if service.is_some_and(|service| service != other) => {
                let problem = format!(
                    "pod {pod} has the subdomain {other:?}, so under any other Service it {instead}"
                );
                let fix = format!("set subdomain to {wanted}, or use the name under {other:?}");
                causes.push(
                    member.blame(Cause::new(Code::SubdomainOther, problem, fix), "subdomain"),
                );
            }
            Some(_) => {}
        }
        if member.hostname.is_none() {
            let has = if member.subdomain.is_some() {
                "a subdomain but no hostname"
            } else {
                "no hostname"
            };
            let problem = format!("pod {pod} has {has}, so it {instead}");
            let cause = |fix: &str| Cause::new(Code::HostnameMissing, problem.clone(), fix);
            causes.push(match member.workload {
                Workload::None => member.blame(cause("set hostname"), "hostname"),
                Workload::Job => cause("set completionMode to Indexed, which gives each pod the hostname <job>-<index>")
                    .at(member.owner.clone(), "spec.completionMode")
                    .recreating(format!("{} and its pods, as completionMode can't be edited", member.owner)),
                _ => member.blame(cause("use a StatefulSet for a name for each pod, or set a hostname that all will share"), "hostname"),
            });
        }
        causes
    }

    /// A StatefulSet copies its `serviceName` into each pod's `subdomain`, when it makes the pod.
    fn service_name(&self, member: &Member, service: Option<&str>) -> Option<Cause> {
        if member.subdomain.is_some()
            && (service.is_none() || member.subdomain.as_deref() == service)
        {
            return None;
        }
        let set = self
            .facts
            .get::<StatefulSet>(Kind::StatefulSet, &member.owner_key())
            .some();
        let named = match set {
            Some(set) => given(
                set.spec
                    .as_ref()
                    .and_then(|spec| spec.service_name.as_ref()),
            ),
            None => member.subdomain.clone(),
        };
        let wanted = service.map_or(
            "the name of a headless Service that selects the pods".to_owned(),
            |name| format!("{name:?}"),
        );
        let cause = match named {
            None => Cause::new(
                Code::ServiceNameMissing,
                "serviceName is missing, so the pods have no subdomain and no stable names",
                format!("set serviceName to {wanted}"),
            ),
            Some(other) if service.is_some_and(|service| service != other) => {
                let key = Key::new(&member.key.namespace, &other);
                let name = ServiceName::host(&member.key.name, &key).whole(&self.settings.domain);
                let or = match self.facts.service(&key).some() {
                    Some(_) => format!("use {name}"),
                    None => format!("create a headless Service {other:?} and use {name}"),
                };
                Cause::new(
                    Code::ServiceNameOther,
                    format!(
                        "serviceName is {other:?}, and the pods have their names under that Service only"
                    ),
                    format!("set serviceName to {wanted}, or {or}"),
                )
            }
            Some(right) => {
                let problem = format!(
                    "the pod was made before its StatefulSet had the serviceName {right:?}"
                );
                let cause = Cause::new(
                    Code::PodOutdated,
                    problem,
                    "delete the pod; the StatefulSet makes it again",
                );
                return Some(
                    cause
                        .at(member.object(), "spec.subdomain")
                        .recreating(member.object().to_string()),
                );
            }
        };
        let recreate = format!(
            "{} and its pods, as serviceName can't be edited",
            member.owner
        );
        Some(
            cause
                .at(member.owner.clone(), "spec.serviceName")
                .recreating(recreate),
        )
    }

    /// Why `host`, which is the pod's name or its dashed address, is not its label under `service`.
    pub(super) fn misnamed(&self, member: &Member, host: &str, service: &Key) -> Option<Cause> {
        let whole = |host: &str| ServiceName::host(host, service).whole(&self.settings.domain);
        let by_pod_name = member.key.name == host;
        match (member.workload, &member.hostname) {
            (_, Some(hostname)) if hostname == host => None,
            (Workload::IndexedJob, Some(hostname)) if by_pod_name => {
                let problem = "an indexed Job's pod is named <job>-<index> in DNS, without the random ending of the Pod's name";
                let cause = Cause::new(
                    Code::JobPodName,
                    problem,
                    format!("use {}", whole(hostname)),
                );
                Some(cause.at(member.object(), "spec.hostname"))
            }
            (Workload::Deployment, _) if by_pod_name => {
                let now = member.host_under(&service.name, self.settings.pod_names);
                if now.as_deref() == Some(host) {
                    return None;
                }
                let now = now
                    .map(|host| format!("; for now this pod is {}", whole(&host)))
                    .unwrap_or_default();
                let problem = "a Deployment's pods are not in DNS under their Pod names";
                let fix = format!(
                    "use the Service's name, or a StatefulSet for a stable name for each pod{now}"
                );
                Some(
                    Cause::new(Code::DeploymentPodName, problem, fix)
                        .at(member.owner.clone(), "kind"),
                )
            }
            (_, Some(hostname)) => {
                let problem = format!(
                    "the pod's label in DNS is its hostname, {hostname:?}, and not {host:?}"
                );
                let cause = Cause::new(
                    Code::NotTheHostname,
                    problem,
                    format!("use {}", whole(hostname)),
                );
                Some(cause.at(member.object(), "spec.hostname"))
            }
            (_, None) => None,
        }
    }
}

/// Why the Service's selector doesn't take `member`.
pub fn unselected(member: &Member, service: &Service) -> Option<Cause> {
    let unmet =
        service
            .slim
            .selector
            .iter()
            .filter_map(|(key, wanted)| match member.labels.get(key) {
                Some(value) if value == wanted => None,
                Some(value) => Some(format!(
                    "{key}={wanted}, but pod {} has {key}={value}",
                    member.key.name
                )),
                None => Some(format!(
                    "{key}={wanted}, but pod {} has no label {key}",
                    member.key.name
                )),
            });
    let unmet: Vec<_> = unmet.collect();
    (!unmet.is_empty()).then(|| {
        let fix = match member.workload {
            Workload::None => "correct the selector, or the pod's metadata.labels".to_owned(),
            _ => format!("correct the selector, or spec.template.metadata.labels of {}, which takes new pods", member.owner),
        };
        let problem = format!("the selector asks for {}", unmet.join("; and for "));
        Cause::new(Code::SelectorMismatch, problem, fix).at(service.object(), "spec.selector")
    })
}

//! Why a name under a Service has no records, starting from the Service.

use k8s_openapi::api::core::v1::Pod;

use super::Inquiry;
use super::facts::{Found, Service};
use super::host::EXAMINED;
use super::member::Member;
use super::name::{Part, ServiceName, nearest};
use super::naming::unselected;
use super::report::{Cause, Code, Object, some_of};
use super::world::{Kind, Query};
use crate::k8s::objects::{Key, ServiceKind};

impl Inquiry<'_> {
    /// Every reason why `name` has no records.
    pub(super) fn causes(&self, name: &ServiceName) -> Vec<Cause> {
        let key = &name.service;
        let service = match self.facts.service(key) {
            Found::Yes(service) => service,
            Found::No => return self.without_service(name),
            Found::Unknown => return Vec::new(),
        };
        if service.slim.kind == ServiceKind::ExternalName {
            let problem = "an ExternalName Service is an alias, with no pods and no ports under it";
            let cause = Cause::new(
                Code::ExternalName,
                problem,
                "use the Service's own name, or a headless Service",
            );
            return vec![cause.at(service.object(), "spec.type")];
        }
        let headless = service.slim.kind == ServiceKind::Headless;
        // Without the slices nothing shows that the name fails, but its pod may show why it would.
        let Some(slices) = self.facts.slices(key) else {
            let Part::Host(host) = &name.part else {
                return Vec::new();
            };
            let has_pod = !self.meant(host, key).0.is_empty();
            return if has_pod {
                self.host_causes(host, key, Some(&service))
            } else {
                Vec::new()
            };
        };
        let empty = slices.iter().all(|slice| slice.endpoints.is_empty());
        let mut causes = Vec::new();
        match &name.part {
            Part::Host(host) => {
                causes.extend((!headless).then(|| not_headless(&service)));
                causes.extend(self.host_causes(host, key, Some(&service)));
            }
            Part::Port { name, protocol } => {
                causes.extend(self.port(&service, name, protocol, empty));
            }
            Part::Whole => {}
        }
        if empty
            && service.slim.selector.is_empty()
            && (headless || matches!(name.part, Part::Host(_)))
        {
            let problem =
                "the Service has no selector, and no EndpointSlice gives it a ready endpoint";
            let fix = "add a selector that matches the pods' labels";
            causes.push(
                Cause::new(Code::SelectorMissing, problem, fix)
                    .at(service.object(), "spec.selector"),
            );
        } else if empty && headless && !matches!(name.part, Part::Host(_)) {
            causes.extend(self.no_ready_pods(&service));
        }
        if causes.is_empty() {
            let (problem, fix) = if empty || matches!(name.part, Part::Host(_)) {
                (
                    "nothing that could be checked is amiss, yet no EndpointSlice lists a ready endpoint for this name",
                    "wait a moment, then check kube-controller-manager; manifests need to include the EndpointSlices",
                )
            } else {
                (
                    "the Service's endpoints give no record of this type",
                    "ask for another type, or add a port or an IP family",
                )
            };
            causes.push(
                Cause::new(Code::NoEndpoints, problem, fix).at(service.object(), "endpoints"),
            );
        }
        causes
    }

    fn without_service(&self, name: &ServiceName) -> Vec<Cause> {
        let key = &name.service;
        let object = Object::new("Service", key);
        let whole = |service: Key| {
            ServiceName {
                service,
                ..name.clone()
            }
            .whole(&self.settings.domain)
        };
        let mut causes = Vec::new();
        let no_namespace = matches!(self.facts.namespace(&key.namespace), Found::No);
        if no_namespace {
            let problem = format!("there is no namespace {:?}", key.namespace);
            let namespaces = self.facts.keys(&Query::all(Kind::Namespace));
            let cause = match nearest(
                &key.namespace,
                namespaces.iter().map(|key| key.name.as_str()),
            ) {
                Some(right) => Cause::new(
                    Code::NearMiss,
                    problem,
                    format!("did you mean {}?", whole(Key::new(right, &key.name))),
                ),
                None => Cause::new(
                    Code::NamespaceMissing,
                    problem,
                    "use the namespace that holds the Service",
                ),
            };
            causes.push(cause.at(Object::global("Namespace", &key.namespace), "metadata.name"));
        }
        let elsewhere = self.facts.keys(&Query::all(Kind::Service).named(&key.name));
        let here = self
            .facts
            .keys(&Query::within(Kind::Service, &key.namespace));
        let missing = format!("namespace {} has no Service {:?}", key.namespace, key.name);
        let pod_is_here = matches!(&name.part, Part::Host(host) if !no_namespace && !self.meant(host, key).0.is_empty());
        let slip = nearest(&key.name, here.iter().map(|key| key.name.as_str()));
        if let Some(other) = elsewhere.first() {
            let problem = format!(
                "{missing}; there is one in {}",
                some_of(elsewhere.iter().map(|key| &key.namespace))
            );
            let fix = if pod_is_here {
                format!(
                    "create the Service in namespace {}: it selects pods of its own namespace only",
                    key.namespace
                )
            } else {
                format!("use {}", whole(other.clone()))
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
        if let Some(right) = slip {
            let right = Key::new(&key.namespace, right);
            let fix = format!("did you mean {}?", whole(right.clone()));
            let problem = format!("Service {:?} has a very similar name", right.name);
            causes.push(
                Cause::new(Code::NearMiss, problem, fix)
                    .at(Object::new("Service", &right), "metadata.name"),
            );
        }
        if let (Part::Host(host), true) = (&name.part, pod_is_here) {
            let mut more = self.host_causes(host, key, None);
            // A pod that is right under the similar name needs no re-creating.
            let follows_slip = self
                .meant(host, key)
                .0
                .iter()
                .any(|member| slip.is_some() && member.subdomain.as_deref() == slip);
            more.retain(|cause| {
                !(follows_slip
                    && matches!(cause.code, Code::ServiceNameOther | Code::SubdomainOther))
            });
            causes.extend(more);
        }
        causes
    }

    pub(super) fn selected(&self, service: &Service) -> Option<Vec<Member>> {
        let query = Query::within(Kind::Pod, &service.slim.key.namespace);
        let pods = self
            .facts
            .list::<Pod>(&query.selecting(service.slim.selector.to_string()))?;
        Some(pods.into_iter().map(Member::running).collect())
    }

    fn no_ready_pods(&self, service: &Service) -> Vec<Cause> {
        let Some(selected) = self.selected(service) else {
            return Vec::new();
        };
        if !selected.is_empty() {
            let examined = selected.iter().take(EXAMINED);
            return examined
                .flat_map(|member| self.health(member, Some(service)))
                .collect();
        }
        let key = &service.slim.key;
        let pods = self.facts.list(&Query::within(Kind::Pod, &key.namespace));
        let mut members = pods.into_iter().flatten().map(Member::running);
        let meant = members.find(|member| member.subdomain.as_deref() == Some(&key.name));
        vec![
            meant
                .and_then(|member| unselected(&member, service))
                .unwrap_or_else(|| {
                    let problem = format!(
                        "no pod in namespace {} has the labels {}",
                        key.namespace, service.slim.selector
                    );
                    Cause::new(
                        Code::SelectorMismatch,
                        problem,
                        "correct the selector, or create the pods",
                    )
                    .at(service.object(), "spec.selector")
                }),
        ]
    }
}

pub fn not_headless(service: &Service) -> Cause {
    let problem = "the Service is not headless. Kubernetes promises pods names only under a headless Service: \
                   CoreDNS gives them all the same, but other DNS servers may not, and the kernel never does";
    Cause::new(
        Code::NotHeadless,
        problem,
        "set clusterIP to None, or add a headless Service beside this one",
    )
    .at(service.object(), "spec.clusterIP")
    .recreating(format!(
        "{}, as clusterIP can't be edited",
        service.object()
    ))
}

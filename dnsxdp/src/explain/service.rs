//! Why a name under a Service has no records, starting from the Service.

use k8s_openapi::api::core::v1::Pod;

use super::Inquiry;
use super::facts::{Found, Service};
use super::host::EXAMINED;
use super::member::Member;
use super::name::{Part, ServiceName, nearest};
use super::naming::unselected;
use super::report::{Cause, Code, Effect, Object, some_of};
use super::world::{Kind, Query};
use crate::objects::{Host, Key, ServiceKind};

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

    fn port(&self, service: &Service, name: &str, protocol: &str, empty: bool) -> Option<Cause> {
        let ports = &service.slim.ports;
        let whole = |name: &str, protocol: &str| {
            let part = Part::Port {
                name: name.to_owned(),
                protocol: protocol.to_owned(),
            };
            ServiceName {
                part,
                service: service.slim.key.clone(),
            }
            .whole(&self.settings.domain)
        };
        let cause = |code, problem: String, fix: String, field: String| {
            Some(Cause::new(code, problem, fix).at(service.object(), field))
        };
        if let Some((index, port)) = ports.iter().enumerate().find(|(_, port)| port.name == name) {
            let right = port.protocol.as_str();
            if right != protocol {
                let problem = format!("port {name:?} is {right}, not {protocol}");
                return cause(
                    Code::PortWrong,
                    problem,
                    format!("use {}", whole(name, right)),
                    format!("spec.ports[{index}].protocol"),
                );
            }
            if empty {
                return None;
            }
            let problem = format!("no ready pod has the port that {name:?} targets");
            let fix = "set targetPort to a number, or to the name of one of the containers' ports"
                .to_owned();
            return cause(
                Code::PortWrong,
                problem,
                fix,
                format!("spec.ports[{index}].targetPort"),
            );
        }
        if let Some((index, port)) = ports
            .iter()
            .enumerate()
            .find(|(_, port)| port.name.is_empty())
        {
            let problem = format!(
                "port {} has no name, and only named ports have SRV names of their own",
                port.port
            );
            return cause(
                Code::PortUnnamed,
                problem,
                format!("name it {name:?}"),
                format!("spec.ports[{index}].name"),
            );
        }
        let slip = nearest(name, ports.iter().map(|port| port.name.as_str()));
        let meant = ports
            .iter()
            .find(|port| Some(port.name.as_str()) == slip || port.port.to_string() == name);
        let fix = match meant {
            Some(port) => format!(
                "did you mean {}?",
                whole(&port.name, port.protocol.as_str())
            ),
            None if ports.is_empty() => "add it".to_owned(),
            None => format!(
                "add it, or use one of {}",
                some_of(ports.iter().map(|port| format!(
                    "_{}._{}",
                    port.name,
                    port.protocol.as_str()
                )))
            ),
        };
        cause(
            Code::PortWrong,
            format!("the Service has no port named {name:?}"),
            fix,
            "spec.ports".to_owned(),
        )
    }

    fn selected(&self, service: &Service) -> Option<Vec<Member>> {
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

    /// What may surprise in the records of a name that resolves.
    pub(super) fn notes(&self, name: &ServiceName, shows_hosts: bool) -> Vec<Cause> {
        let Some(service) = self.facts.service(&name.service).some() else {
            return Vec::new();
        };
        let slices = self.facts.slices(&name.service).unwrap_or_default();
        let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        let mut notes = Vec::new();
        if let Part::Host(host) = &name.part {
            let named = endpoints
                .filter(|endpoint| matches!(&endpoint.host, Host::Hostname(name) if name == host));
            let (v4, v6): (Vec<_>, Vec<_>) = named.partition(|endpoint| endpoint.address.is_ipv4());
            let count = v4.len().max(v6.len());
            if count > 1 {
                let problem = format!(
                    "{count} endpoints share the hostname {host:?}, so the name has the addresses of all"
                );
                let cause = Cause::new(
                    Code::SharedHostname,
                    problem,
                    "for a name for each pod, use a StatefulSet or an indexed Job",
                );
                let members = if service.slim.selector.is_empty() {
                    None
                } else {
                    self.selected(&service)
                };
                let member = members
                    .into_iter()
                    .flatten()
                    .find(|member| member.hostname.as_ref() == Some(host));
                notes.push(match member {
                    Some(member) => Cause {
                        recreate: None,
                        ..member.blame(cause, "hostname")
                    },
                    None => cause.at(service.object(), "endpoints[].hostname"),
                });
            }
        } else if shows_hosts && service.slim.kind == ServiceKind::Headless {
            let nameless = endpoints.filter_map(|endpoint| match &endpoint.host {
                Host::Pod(pod) => Some(Key::new(&name.service.namespace, pod)),
                Host::Hostname(_) | Host::None => None,
            });
            for pod in nameless
                .take(EXAMINED)
                .filter_map(|key| self.facts.get(Kind::Pod, &key).some())
            {
                notes.extend(self.naming(&Member::running(pod), Some(&name.service.name)));
            }
        }
        notes
            .into_iter()
            .map(|note| note.with(Effect::Note))
            .collect()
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

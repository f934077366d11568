//! Which name a pod has, or was meant to have.

use super::facts::Found;
use super::member::{Member, Workload};
use super::name::{ServiceName, nearest};
use super::report::{Cause, Code, Effect, Object};
use super::world::{Kind, Query};
use super::{Findings, Inquiry};
use crate::k8s::objects::{self, Key, ServiceKind};

impl Inquiry<'_> {
    pub(super) fn of_pod(&self, key: &Key) -> Findings {
        let nameless = |causes| Findings {
            name: format!("pod/{}", key.name),
            causes,
            ..Findings::default()
        };
        let (members, absent) = self.meant(&key.name, &Key::new(&key.namespace, ""));
        let Some(member) = members.into_iter().next() else {
            return nameless(self.no_such_pod(key).into_iter().collect());
        };
        let selecting = self.selecting_service(&member);
        let Some(service) = member.subdomain.clone().or(selecting.clone()) else {
            let problem = "no Service selects the pod, and it names none as its subdomain";
            let fix = "create a Service with clusterIP: None and a selector that matches the pod";
            let mut causes = vec![
                Cause::new(Code::ServiceMissing, problem, fix)
                    .at(member.object(), "metadata.labels"),
            ];
            causes.extend(self.naming(&member, None));
            causes.extend(absent.into_iter().chain(self.health(&member, None)));
            return nameless(causes);
        };
        let service = Key::new(&key.namespace, &service);
        let wants_a_name = member.hostname.is_some()
            || member.subdomain.is_some()
            || member.workload == Workload::IndexedJob;
        let host = if wants_a_name {
            member.hostname.clone()
        } else {
            member.host_under(&service.name, self.settings.pod_names)
        };
        let name = ServiceName::host(host.as_deref().unwrap_or(&key.name), &service);
        let mut findings = self.of_service_name(&name, false);

        let resolves = !findings.answers.is_empty();
        let effect = if resolves {
            Effect::Note
        } else {
            Effect::Fails
        };
        // Others with the same hostname may keep the name alive while this pod is out of it.
        let mut own = self.health(&member, self.facts.service(&service).some().as_ref());
        own.extend(
            self.naming(&member, Some(&service.name))
                .into_iter()
                .filter(|_| wants_a_name || resolves),
        );
        if let (Found::No, Some(other)) = (self.facts.service(&service), selecting) {
            own.extend(self.naming(&member, Some(&other)));
        }
        // The person didn't choose this name, so it is no fault of theirs.
        findings
            .causes
            .retain(|cause| cause.code != Code::DeploymentPodName);
        findings
            .causes
            .extend(own.into_iter().map(|cause| cause.with(effect)));
        findings
    }

    /// A Service that selects the pod, by preference a headless one.
    fn selecting_service(&self, member: &Member) -> Option<String> {
        let names_one = |subdomain: &String| {
            self.facts
                .service(&Key::new(&member.key.namespace, subdomain))
                .some()
                .is_some()
        };
        if member.subdomain.as_ref().is_some_and(names_one) {
            return member.subdomain.clone();
        }
        let services = self
            .facts
            .list::<objects::Service>(&Query::within(Kind::Service, &member.key.namespace))?;
        let selecting = services.into_iter().filter(|service| {
            service.kind != ServiceKind::ExternalName
                && !service.selector.is_empty()
                && member.labels.includes(&service.selector)
        });
        let best = selecting.min_by_key(|service| service.kind != ServiceKind::Headless)?;
        Some(best.key.name.into())
    }

    fn no_such_pod(&self, key: &Key) -> Option<Cause> {
        if !matches!(
            self.facts.get::<serde_json::Value>(Kind::Pod, key),
            Found::No
        ) {
            return None;
        }
        let here = self.facts.keys(&Query::within(Kind::Pod, &key.namespace));
        let fix = if let Some(other) = self
            .facts
            .keys(&Query::all(Kind::Pod).named(&key.name))
            .first()
        {
            format!("did you mean pod/{other}?")
        } else if let Some(right) = nearest(&key.name, here.iter().map(|key| key.name.as_str())) {
            format!("did you mean pod/{right}?")
        } else {
            "check its name and namespace".to_owned()
        };
        Some(
            Cause::new(Code::PodMissing, "there is no such pod", fix)
                .at(Object::new("Pod", key), "metadata.name"),
        )
    }
}

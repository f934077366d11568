//! Why `<host>.<service>.<namespace>.svc` has no address: finds the pod that was meant, and checks it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::Inquiry;
use super::facts::{Found, Service};
use super::health::absent_index;
use super::member::{Member, Workload, key_of};
use super::name::{ServiceName, nearest, numbered, undashed};
use super::naming::unselected;
use super::report::{Cause, Code, Object, some_of};
use super::world::{Kind, Query};
use crate::k8s::objects::{Host, Key};
use crate::zone::dashed;

/// Of many pods with the same faults, this many are enough to show them.
pub const EXAMINED: usize = 5;

impl Inquiry<'_> {
    pub(super) fn host_causes(
        &self,
        host: &str,
        key: &Key,
        service: Option<&Service>,
    ) -> Vec<Cause> {
        let (members, mut causes) = self.meant(host, key);
        if members.is_empty() {
            match service.and_then(|_| self.unready_endpoint(host, key)) {
                Some(cause) => causes.push(cause),
                None => causes.extend(self.unknown_host(host, key, service)),
            }
        }
        for member in members.iter().take(EXAMINED) {
            let misnamed = self.misnamed(member, host, key);
            let no_field_helps = misnamed
                .as_ref()
                .is_some_and(|cause| cause.code == Code::DeploymentPodName);
            let named_so = member
                .host_under(&key.name, self.settings.pod_names)
                .as_deref()
                == Some(host);
            if !named_so {
                causes.extend(misnamed);
                if !no_field_helps {
                    causes.extend(self.naming(member, Some(&key.name)));
                }
            }
            causes.extend(service.and_then(|service| unselected(member, service)));
            causes.extend(self.health(member, service));
        }
        causes
    }

    /// The pods that `host` may stand for, and why they don't exist if they don't.
    pub(super) fn meant(&self, host: &str, service: &Key) -> (Vec<Member>, Vec<Cause>) {
        let namespace = service.namespace.as_str();
        let by_name = self.facts.get::<Pod>(Kind::Pod, &Key::new(namespace, host));
        if let Found::Yes(pod) = by_name {
            return (vec![Member::running(pod)], Vec::new());
        }
        let sees_pods = matches!(by_name, Found::No);
        let mut pods = Query::within(Kind::Pod, namespace);
        let mut indexed_job = None;
        if let Some((owner, number)) = numbered(host).filter(|_| undashed(host).is_none()) {
            let owner = Key::new(namespace, owner);
            if let Found::Yes(set) = self.facts.get::<StatefulSet>(Kind::StatefulSet, &owner) {
                let absent = if sees_pods {
                    self.absent_ordinal(&set, number)
                } else {
                    Vec::new()
                };
                return (vec![Member::of_stateful_set(&set, host)], absent);
            }
            let job = self.facts.get::<Job>(Kind::Job, &owner).some();
            if let Some(job) = job.filter(is_indexed) {
                pods = pods.selecting(format!("job-name={}", owner.name));
                indexed_job = Some((job, number));
            }
        }
        let address = undashed(host);
        let pods = self
            .facts
            .list(&pods)
            .into_iter()
            .flatten()
            .map(Member::running);
        let mut members: Vec<_> = pods
            .filter(|member| {
                member.hostname.as_deref() == Some(host)
                    || address.is_some_and(|address| member.addresses().contains(&address))
            })
            .collect();
        // Others may use the same hostname under Services of their own.
        let belongs = |member: &Member| member.subdomain.as_deref() == Some(&service.name);
        if members.iter().any(belongs) {
            members.retain(belongs);
        }
        match indexed_job {
            Some((job, index)) if members.is_empty() => {
                let absent = sees_pods.then(|| absent_index(&job, index));
                (
                    vec![Member::of_job(&job, host)],
                    absent.into_iter().collect(),
                )
            }
            _ => (members, Vec::new()),
        }
    }

    /// Hand-written slices have endpoints that no pod stands behind.
    fn unready_endpoint(&self, host: &str, service: &Key) -> Option<Cause> {
        let slices = self
            .facts
            .list::<EndpointSlice>(&Query::slices_of(service))?;
        slices.iter().find_map(|slice| {
            let index = slice.endpoints.iter().position(|endpoint| {
                let named = match &endpoint.hostname {
                    Some(hostname) => hostname == host,
                    None => undashed(host)
                        .is_some_and(|address| endpoint.addresses.contains(&address.to_string())),
                };
                named
                    && endpoint
                        .conditions
                        .as_ref()
                        .is_some_and(|conditions| conditions.ready == Some(false))
            })?;
            let cause = Cause::new(
                Code::NotReady,
                format!("the endpoint {host} is marked as not ready"),
                "set ready to true, once it is",
            );
            Some(cause.at(
                Object::new("EndpointSlice", &key_of(&slice.metadata)),
                format!("endpoints[{index}].conditions.ready"),
            ))
        })
    }

    fn unknown_host(&self, host: &str, key: &Key, service: Option<&Service>) -> Vec<Cause> {
        let domain = &self.settings.domain;
        let slices = service
            .and_then(|_| self.facts.slices(key))
            .unwrap_or_default();
        let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        let mut hosts: Vec<_> = endpoints
            .map(|endpoint| match &endpoint.host {
                Host::Hostname(name) => name.to_string(),
                Host::Pod(name) if self.settings.pod_names => name.to_string(),
                Host::Pod(_) | Host::None => dashed(endpoint.address).into(),
            })
            .collect();
        hosts.sort();
        hosts.dedup();
        let pods = self
            .facts
            .list::<Pod>(&Query::within(Kind::Pod, &key.namespace));
        let sees_pods = pods.is_some();
        let members: Vec<_> = pods.into_iter().flatten().map(Member::running).collect();

        let elsewhere = self.facts.keys(&Query::all(Kind::Pod).named(host));
        if let Some(pod) = elsewhere
            .first()
            .filter(|_| service.is_some() && hosts.is_empty())
        {
            let problem = format!(
                "the Service is in namespace {}, but pod {host} is in {}",
                key.namespace, pod.namespace
            );
            let fix = format!(
                "create the Service in namespace {}: it selects pods of its own namespace only",
                pod.namespace
            );
            let object = Object::new("Service", key);
            let recreate = format!("{object}, as an object can't change its namespace");
            return vec![
                Cause::new(Code::ServiceElsewhere, problem, fix)
                    .at(object, "metadata.namespace")
                    .recreating(recreate),
            ];
        }
        let stable = members
            .iter()
            .filter(|member| member.workload != Workload::Deployment);
        let known = hosts
            .iter()
            .map(String::as_str)
            .chain(stable.filter_map(|member| member.hostname.as_deref()));
        // Another ordinal is one edit away too, but is a different pod and no slip.
        let stem = |name| numbered(name).map(|(stem, _)| stem);
        let known = known.filter(|name| stem(name).is_none() || stem(name) != stem(host));
        if let Some(right) = nearest(host, known).filter(|_| undashed(host).is_none()) {
            let fix = format!(
                "did you mean {}?",
                ServiceName::host(right, key).whole(domain)
            );
            return vec![Cause::new(
                Code::NearMiss,
                format!("no pod is named {host:?}"),
                fix,
            )];
        }
        if service.is_none() && !sees_pods {
            return Vec::new();
        }
        let problem = if sees_pods {
            format!(
                "no pod in namespace {} has the name, hostname or address {host:?}",
                key.namespace
            )
        } else {
            format!("no ready endpoint is named {host:?}")
        };
        let fix = if hosts.is_empty() {
            "create the pod".to_owned()
        } else {
            format!(
                "create the pod, or use one of the Service's hosts: {}",
                some_of(&hosts)
            )
        };
        let object = Object::new("Pod", &Key::new(&key.namespace, host));
        vec![Cause::new(Code::PodMissing, problem, fix).at(object, "metadata.name")]
    }
}

fn is_indexed(job: &Job) -> bool {
    job.spec
        .as_ref()
        .is_some_and(|spec| spec.completion_mode.as_deref() == Some("Indexed"))
}

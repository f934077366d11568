//! Works out which of the cluster's names was meant by one that resolves nowhere.

use super::Inquiry;
use super::facts::Found;
use super::name::{Part, ServiceName};
use super::report::{Cause, Code};
use super::world::{Kind, Query};
use crate::k8s::objects::Key;

impl Inquiry<'_> {
    /// The name that was meant, if any, and the faults in how it was spelt.
    pub(super) fn respell(
        &self,
        asked: &str,
        namespace: &str,
    ) -> (Option<ServiceName>, Vec<Cause>) {
        let domain = self.settings.domain.as_str();
        let labels: Vec<_> = asked.split('.').collect();
        let mut faults = Vec::new();
        let svc = (2..labels.len())
            .rev()
            .find(|&index| labels[index] == "svc");
        let own_domain = labels
            .len()
            .checked_sub(domain.split('.').count())
            .filter(|&at| labels[at..].join(".") == domain);
        let (meant, given_domain) = if let Some(svc) = svc {
            (
                self.qualified(&labels[..svc], &mut faults),
                &labels[svc + 1..],
            )
        } else if let Some(at) = own_domain {
            let mut head = &labels[..at];
            // Something else may stand in the place of `svc`.
            if let [rest @ .., last] = head
                && rest.len() >= 2
                && matches!(*last, "srv" | "scv" | "svcs" | "service")
                && !self.has_namespace(last)
            {
                head = rest;
            }
            faults.push((
                Code::SvcLabelMissing,
                format!("the label \"svc\" is missing before {domain}"),
            ));
            (self.relative(head, namespace, &mut faults), &[][..])
        } else if let Some(at) = self.foreign_domain(&labels) {
            faults.push((
                Code::SvcLabelMissing,
                "the label \"svc\" is missing after the namespace".to_owned(),
            ));
            (ServiceName::from_labels(&labels[..at]), &labels[at..])
        } else {
            (self.relative(&labels, namespace, &mut faults), &[][..])
        };
        let given_domain = given_domain.join(".");
        if !given_domain.is_empty() && given_domain != domain {
            let assumed = if self.settings.domain_assumed {
                " (assumed; if it isn't, give --cluster-domain)"
            } else {
                ""
            };
            faults.push((
                Code::WrongDomain,
                format!("the cluster's domain is {domain}{assumed}, not {given_domain}"),
            ));
        }
        let Some(meant) = meant else {
            let fix = format!("use [<host>.]<service>.<namespace>.svc.{domain}");
            let problem = "the name has none of the shapes that the cluster's names have";
            return (None, vec![Cause::new(Code::NotAClusterName, problem, fix)]);
        };
        let fix = format!("use {}", meant.whole(&self.settings.domain));
        let causes = faults
            .into_iter()
            .map(|(code, problem)| Cause::new(code, problem, fix.clone()));
        (Some(meant), causes.collect())
    }

    /// Reads labels that may or may not end in a namespace.
    fn relative(
        &self,
        labels: &[&str],
        namespace: &str,
        faults: &mut Vec<(Code, String)>,
    ) -> Option<ServiceName> {
        let local = [labels, &[namespace]].concat();
        let (Some(near), Some(far)) = (
            ServiceName::from_labels(&local),
            ServiceName::from_labels(labels),
        ) else {
            return if ServiceName::from_labels(&local).is_some() {
                self.qualified(&local, faults)
            } else {
                self.qualified(labels, faults)
            };
        };
        // `a.b` is host `a` of Service `b`, or Service `a` of namespace `b`.
        let is_far = self.facts.service(&near.service).some().is_none()
            && self.has_namespace(&far.service.namespace);
        let has_pod = || matches!(&near.part, Part::Host(host) if !self.meant(host, &near.service).0.is_empty());
        if is_far && (far.service.namespace == namespace || !has_pod()) {
            self.qualified(labels, faults)
        } else {
            Some(near)
        }
    }

    /// Reads labels that end in a namespace. A pod's name may stand where the Service's belongs.
    fn qualified(&self, labels: &[&str], faults: &mut Vec<(Code, String)>) -> Option<ServiceName> {
        let name = ServiceName::from_labels(labels)?;
        let key = &name.service;
        if name.part == Part::Whole && matches!(self.facts.service(key), Found::No) {
            let (members, _) = self.meant(&key.name, key);
            if let Some((host, service)) = members
                .into_iter()
                .find_map(|member| member.hostname.zip(member.subdomain))
            {
                faults.push((
                    Code::ServiceLabelMissing,
                    format!(
                        "{} is a pod, whose name needs its Service's after it",
                        key.name
                    ),
                ));
                return Some(ServiceName::host(
                    &host,
                    &Key::new(&key.namespace, &service),
                ));
            }
        }
        Some(name)
    }

    /// Where a domain starts that directly follows an existing Service and its namespace.
    fn foreign_domain(&self, labels: &[&str]) -> Option<usize> {
        (2..labels.len().min(5)).rev().find(|&at| {
            let name = ServiceName::from_labels(&labels[..at]);
            name.is_some_and(|name| self.facts.service(&name.service).some().is_some())
        })
    }

    pub(super) fn has_namespace(&self, name: &str) -> bool {
        match self.facts.namespace(name) {
            Found::Yes(_) => true,
            Found::No => false,
            Found::Unknown => !self
                .facts
                .keys(&Query::within(Kind::Service, name))
                .is_empty(),
        }
    }
}

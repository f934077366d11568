//! Works out which of the cluster's names was meant by one that resolves nowhere.

use k8s_openapi::api::core::v1 as core;

use super::diagnosis::{Cause, Code};
use super::facts::{Facts, Found};
use super::host::pods_meant_by;
use super::name::{Prefix, ServiceName};
use super::world::Selection;
use crate::k8s::objects::Key;

/// The name that was meant, if any, and the faults in how it was spelt.
pub fn intended_name(
    facts: &Facts,
    asked: &str,
    namespace: &str,
) -> (Option<ServiceName>, Vec<Cause>) {
    let domain = facts.settings.domain.as_str();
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
            read_qualified(facts, &labels[..svc], &mut faults),
            &labels[svc + 1..],
        )
    } else if let Some(at) = own_domain {
        let mut head = &labels[..at];
        // `svc` may be misspelt rather than missing.
        if let [rest @ .., last] = head
            && rest.len() >= 2
            && matches!(*last, "srv" | "scv" | "svcs" | "service")
            && !has_namespace(facts, last)
        {
            head = rest;
        }
        let problem = format!("the label \"svc\" is missing before {domain}");
        faults.push((Code::SvcLabelMissing, problem));
        (read_relative(facts, head, namespace, &mut faults), &[][..])
    } else if let Some(at) = foreign_domain(facts, &labels) {
        let problem = "the label \"svc\" is missing after the namespace";
        faults.push((Code::SvcLabelMissing, problem.to_owned()));
        (ServiceName::from_labels(&labels[..at]), &labels[at..])
    } else {
        (
            read_relative(facts, &labels, namespace, &mut faults),
            &[][..],
        )
    };
    let given_domain = given_domain.join(".");
    if !given_domain.is_empty() && given_domain != domain {
        let assumed = if facts.settings.domain_assumed {
            " (assumed; if it isn't, give --cluster-domain)"
        } else {
            ""
        };
        let problem = format!("the cluster's domain is {domain}{assumed}, not {given_domain}");
        faults.push((Code::WrongDomain, problem));
    }
    let Some(meant) = meant else {
        let fix = format!("use [<host>.]<service>.<namespace>.svc.{domain}");
        let problem = "the name has none of the shapes that the cluster's names have";
        return (None, vec![Cause::new(Code::NotAClusterName, problem, fix)]);
    };
    let fix = format!("use {}", meant.fqdn(&facts.settings.domain));
    let causes = faults
        .into_iter()
        .map(|(code, problem)| Cause::new(code, problem, fix.clone()));
    (Some(meant), causes.collect())
}

/// Reads labels that may or may not end in a namespace.
fn read_relative(
    facts: &Facts,
    labels: &[&str],
    namespace: &str,
    faults: &mut Vec<(Code, String)>,
) -> Option<ServiceName> {
    let local = [labels, &[namespace]].concat();
    let (Some(in_own_namespace), Some(in_named_namespace)) = (
        ServiceName::from_labels(&local),
        ServiceName::from_labels(labels),
    ) else {
        return if ServiceName::from_labels(&local).is_some() {
            read_qualified(facts, &local, faults)
        } else {
            read_qualified(facts, labels, faults)
        };
    };
    // `a.b` is host `a` of Service `b`, or Service `a` of namespace `b`.
    let names_namespace = facts.service(&in_own_namespace.service).some().is_none()
        && has_namespace(facts, &in_named_namespace.service.namespace);
    let has_pod = || matches!(&in_own_namespace.prefix, Prefix::Host(host) if !pods_meant_by(facts, host, &in_own_namespace.service).0.is_empty());
    if names_namespace && (in_named_namespace.service.namespace == namespace || !has_pod()) {
        read_qualified(facts, labels, faults)
    } else {
        Some(in_own_namespace)
    }
}

/// Reads labels that end in a namespace. A pod's name may stand where the Service's belongs.
fn read_qualified(
    facts: &Facts,
    labels: &[&str],
    faults: &mut Vec<(Code, String)>,
) -> Option<ServiceName> {
    let name = ServiceName::from_labels(labels)?;
    let key = &name.service;
    if name.prefix != Prefix::None || !matches!(facts.service(key), Found::No) {
        return Some(name);
    }
    let mut views = pods_meant_by(facts, &key.name, key).0.into_iter();
    let Some((host, service)) = views.find_map(|view| view.hostname.zip(view.subdomain)) else {
        return Some(name);
    };
    let problem = format!("{} is a pod, so its Service's name must follow", key.name);
    faults.push((Code::ServiceLabelMissing, problem));
    Some(ServiceName::host(
        &host,
        &Key::new(&key.namespace, &service),
    ))
}

/// Where a domain starts that directly follows an existing Service and its namespace.
fn foreign_domain(facts: &Facts, labels: &[&str]) -> Option<usize> {
    (2..labels.len().min(5)).rev().find(|&at| {
        let name = ServiceName::from_labels(&labels[..at]);
        name.is_some_and(|name| facts.service(&name.service).some().is_some())
    })
}

/// Without the right to read namespaces, one exists if it has a Service.
fn has_namespace(facts: &Facts, name: &str) -> bool {
    match facts.namespace(name) {
        Found::Yes(_) => true,
        Found::No => false,
        Found::Unknown => !facts
            .keys(&Selection::within::<core::Service>(name))
            .is_empty(),
    }
}

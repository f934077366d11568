//! What may surprise in the records of a name that resolves.

use k8s_openapi::api::core::v1::Pod;

use super::diagnosis::{Cause, Code, Effect};
use super::facts::{Facts, Service};
use super::host::MAX_EXAMINED;
use super::name::{Prefix, ServiceName};
use super::naming::naming_causes;
use super::pod_view::PodView;
use super::service::selected_pods;
use crate::k8s::objects::{Host, Key, ServiceKind};

/// The notes on `name`. `shows_hosts` says that its records name the pods, as SRV records do.
pub fn notes(facts: &Facts, name: &ServiceName, shows_hosts: bool) -> Vec<Cause> {
    let Some(service) = facts.service(&name.service).some() else {
        return Vec::new();
    };
    let slices = facts.slices(&name.service).unwrap_or_default();
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let mut notes = Vec::new();
    if let Prefix::Host(host) = &name.prefix {
        let named = endpoints.filter(|it| matches!(&it.host, Host::Hostname(name) if name == host));
        let (v4, v6): (Vec<_>, Vec<_>) = named.partition(|endpoint| endpoint.address.is_ipv4());
        if let count @ 2.. = v4.len().max(v6.len()) {
            notes.push(shared_hostname(facts, &service, host, count));
        }
    } else if shows_hosts && service.slim.kind == ServiceKind::Headless {
        let nameless = endpoints.filter_map(|endpoint| match &endpoint.host {
            Host::Pod(pod) => Some(Key::new(&name.service.namespace, pod)),
            Host::Hostname(_) | Host::None => None,
        });
        let examined = nameless.take(MAX_EXAMINED);
        for view in examined.filter_map(|key| facts.get::<Pod>(&key).some().map(PodView::existing))
        {
            notes.extend(naming_causes(facts, &view, Some(&name.service.name)));
        }
    }
    notes.into_iter().map(|it| it.with(Effect::Note)).collect()
}

fn shared_hostname(facts: &Facts, service: &Service, host: &str, count: usize) -> Cause {
    let problem =
        format!("{count} endpoints have the hostname {host:?}, so it has all their addresses");
    let fix = "for a name for each pod, use a StatefulSet or an indexed Job";
    let cause = Cause::new(Code::SharedHostname, problem, fix);
    let selects = !service.slim.selector.is_empty();
    let views = selects.then(|| selected_pods(facts, service)).flatten();
    let mut views = views.into_iter().flatten();
    match views.find(|view| view.hostname.as_deref() == Some(host)) {
        Some(view) => Cause {
            recreate: None,
            ..view.at_spec(cause, "hostname")
        },
        None => cause.at(service.object(), "endpoints[].hostname"),
    }
}

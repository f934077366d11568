//! What may surprise in the records of a name that resolves.

use super::Inquiry;
use super::host::EXAMINED;
use super::member::Member;
use super::name::{Part, ServiceName};
use super::report::{Cause, Code, Effect};
use super::world::Kind;
use crate::k8s::objects::{Host, Key, ServiceKind};

impl Inquiry<'_> {
    /// `shows_hosts` says that the records name the pods, as SRV records do.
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

//! Follows a name along the search path, and compares what the objects say with the cluster's DNS.

use std::net::IpAddr;

use super::facts::Found;
use super::name::{Part, ServiceName, reversed};
use super::passing::passed;
use super::records::Resolution;
use super::report::{Answer, Cause, Code, Effect, Miss, some_of};
use super::world::{Heard, Type};
use super::{Findings, Inquiry};
use crate::k8s::objects::ServiceKind;

impl Inquiry<'_> {
    /// `candidates` are the whole names that a resolver makes of `asked`.
    pub(super) fn of_name(
        &self,
        asked: &str,
        namespace: &str,
        candidates: &[String],
        srv: bool,
    ) -> Findings {
        let domain = &self.settings.domain;
        if let Some(address) = reversed(asked) {
            return self.of_address(asked, address);
        }
        let misses = |count: usize| {
            let miss = |name: &String| Miss {
                name: name.clone(),
                by: self.denier(name),
            };
            candidates[..count].iter().map(miss).collect()
        };
        let names: Vec<_> = candidates
            .iter()
            .map(|name| ServiceName::parse(name, domain))
            .collect();
        let resolves = |name: &ServiceName| !self.resolve(name, types(name, srv)).is_empty();
        for (index, name) in names.iter().enumerate() {
            if let Some(name) = name.as_ref().filter(|name| resolves(name)) {
                return Findings {
                    search: misses(index),
                    ..self.of_service_name(name, srv)
                };
            }
        }
        for (index, whole) in candidates.iter().enumerate() {
            let objects_tell = match &names[index] {
                Some(name) => match self.facts.service(&name.service) {
                    Found::Yes(_) => self.facts.slices(&name.service).is_some(),
                    Found::No => true,
                    Found::Unknown => false,
                },
                None => domain.contains(whole) && whole != asked,
            };
            let r#type = if srv || asked.starts_with('_') {
                Type::Srv
            } else {
                Type::A
            };
            if !objects_tell && let Some(findings) = self.on_hearsay(whole, r#type) {
                return Findings {
                    search: misses(index),
                    ..findings
                };
            }
        }

        let search = if candidates.len() > 1 {
            misses(candidates.len())
        } else {
            Vec::new()
        };
        Findings {
            search,
            ..self.of_unresolved(asked, namespace, candidates, srv)
        }
    }

    fn of_unresolved(
        &self,
        asked: &str,
        namespace: &str,
        candidates: &[String],
        srv: bool,
    ) -> Findings {
        let domain = &self.settings.domain;
        let (meant, mut causes) = self.respell(asked, namespace);
        let Some(meant) = meant else {
            // Only the cluster's DNS can rule out a name that no Service would give.
            let beyond_services =
                !domain.contains(asked) || asked.ends_with(&format!(".pod.{domain}"));
            if beyond_services && self.facts.ask(asked, Type::A).is_none() {
                causes.clear();
            }
            return Findings {
                name: asked.to_owned(),
                causes,
                ..Findings::default()
            };
        };
        let whole = meant.whole(domain);
        if self.resolve(&meant, types(&meant, srv)).is_empty() {
            causes.extend(self.of_service_name(&meant, srv).causes);
        }
        let has_no_trace = causes
            .iter()
            .all(|cause| matches!(cause.code, Code::ServiceMissing | Code::NamespaceMissing));
        if has_no_trace
            && asked.contains('.')
            && !domain.contains(asked)
            && self.facts.ask(asked, Type::A).is_none()
        {
            self.facts.could_not_check(
                format!("whether {asked} exists outside the cluster"),
                "only the cluster's DNS can tell",
            );
        }
        if !candidates.contains(&whole) && causes.iter().all(|cause| !cause.fix.ends_with(&whole)) {
            let problem = "the search path doesn't lead to this name: the name ends in a dot, or the pod's path lacks the cluster's suffixes";
            causes.insert(
                0,
                Cause::new(Code::NotOnSearchPath, problem, format!("use {whole}")),
            );
        }
        Findings {
            name: whole,
            causes,
            ..Findings::default()
        }
    }

    fn of_address(&self, asked: &str, address: IpAddr) -> Findings {
        let resolution = self.resolve_reverse(asked, address);
        let found = resolution.map(|resolution| self.compared(asked, vec![resolution]));
        found
            .or_else(|| self.on_hearsay(asked, Type::Ptr))
            .unwrap_or_else(|| {
                let problem = format!("{address} is not a ready endpoint of any Service");
                let cause = Cause::new(
                    Code::NoEndpoints,
                    problem,
                    "ask about its pod, with pod/NAME",
                );
                // The zone lacks the names of cluster IPs and of their endpoints, so it can't rule one out.
                let causes = self
                    .facts
                    .ask(asked, Type::Ptr)
                    .map(|_| cause)
                    .into_iter()
                    .collect();
                Findings {
                    name: asked.to_owned(),
                    causes,
                    ..Findings::default()
                }
            })
    }

    pub(super) fn of_service_name(&self, name: &ServiceName, srv: bool) -> Findings {
        let whole = name.whole(&self.settings.domain);
        let types = types(name, srv);
        let resolutions = self.resolve(name, types);
        if !resolutions.is_empty() {
            let mut findings = self.compared(&whole, resolutions);
            findings
                .causes
                .extend(self.notes(name, types == [Type::Srv]));
            return findings;
        }
        let mut causes = self.causes(name);
        if let Some(heard) = self
            .facts
            .ask(&whole, types[0])
            .filter(|heard| !heard.records.is_empty())
        {
            causes.push(disagreement(types[0], &heard).with(Effect::Note));
        }
        Findings {
            name: whole,
            causes,
            ..Findings::default()
        }
    }

    fn compared(&self, whole: &str, resolutions: Vec<Resolution>) -> Findings {
        let mut findings = Findings {
            name: whole.to_owned(),
            ..Findings::default()
        };
        let service = ServiceName::parse(whole, &self.settings.domain)
            .and_then(|name| self.facts.service(&name.service).some());
        let is_alias =
            service.is_some_and(|service| service.slim.kind == ServiceKind::ExternalName);
        for (mut answer, cause) in resolutions {
            answer.cluster_dns = self.facts.ask(whole, answer.r#type);
            let differing = answer
                .cluster_dns
                .as_ref()
                .filter(|heard| !is_alias && !agree(&answer, heard));
            findings
                .causes
                .extend(differing.map(|heard| disagreement(answer.r#type, heard)));
            findings.causes.extend(cause);
            findings.answers.push(answer);
        }
        findings
    }

    /// For a name of which the objects say nothing, the cluster's DNS has the last word.
    fn on_hearsay(&self, whole: &str, r#type: Type) -> Option<Findings> {
        let heard = self
            .facts
            .ask_in_passing(whole, r#type)
            .filter(|heard| !heard.records.is_empty())?;
        let problem =
            "the name has no record among the headless Services and cluster IPs that could be read";
        let (mut answer, cause) = passed(
            r#type,
            None,
            Cause::new(Code::NeverAnswered, problem, "none is needed"),
        );
        answer.cluster_dns = Some(heard);
        Some(Findings {
            name: whole.to_owned(),
            answers: vec![answer],
            causes: cause.into_iter().collect(),
            ..Findings::default()
        })
    }
}

fn types(name: &ServiceName, srv: bool) -> &'static [Type] {
    match name.part {
        Part::Port { .. } => &[Type::Srv],
        Part::Whole if srv => &[Type::Srv],
        Part::Whole | Part::Host(_) => &[Type::A, Type::Aaaa],
    }
}

fn agree(answer: &Answer, heard: &Heard) -> bool {
    !heard.nxdomain
        && if answer.partial {
            heard.records.is_superset(&answer.records)
        } else {
            heard.records == answer.records
        }
}

fn disagreement(r#type: Type, heard: &Heard) -> Cause {
    let said = match (heard.nxdomain, heard.records.is_empty()) {
        (true, _) => "NXDOMAIN".to_owned(),
        (false, true) => format!("that there is no {type} record"),
        (false, false) => format!("{type} {}", some_of(&heard.records)),
    };
    let wait = heard
        .ttl
        .map_or("a moment".to_owned(), |ttl| format!("{ttl} s"));
    let fix = format!(
        "it may be cached: ask again in {wait}. If it lasts, look for rewrite, hosts or a long cache in the Corefile"
    );
    Cause::new(
        Code::DnsDisagrees,
        format!("the cluster's DNS says {said}, which the objects don't bear out"),
        fix,
    )
}

//! Whether the kernel gives an answer, and if not, why it passes the query.

use std::collections::BTreeSet;

use super::Inquiry;
use super::facts::Service;
use super::records::{Resolution, zone};
use super::report::{Answer, Cause, Code, Effect, Server};
use super::world::{Kind, Query, Type};
use crate::k8s::objects;
use crate::zone::{Domain, Level, MAX_V4, MAX_V6, Record, Stem};

/// The largest reply to a client without EDNS, such as glibc and musl, and to any client.
const PLAIN_LIMIT: usize = 512;
const EDNS_LIMIT: usize = 1232;

impl Inquiry<'_> {
    /// Who replies to a query for a name that doesn't exist.
    pub(super) fn denier(&self, whole: &str) -> Server {
        let stem = whole
            .parse()
            .ok()
            .and_then(|name| self.settings.domain.stem_of(&name));
        let denied = stem.is_some_and(|stem| {
            let service = stem
                .split_service()
                .and_then(|(key, _)| self.facts.service(&key).some());
            let services = service.into_iter().map(|service| service.slim).collect();
            zone(self.settings.rules(), services, Vec::new()).denies(&stem)
        });
        if denied {
            Server::Kernel
        } else {
            Server::ClusterDns
        }
    }

    /// Decides who gives `record`, which the kernel holds from the level `needed` on.
    pub(super) fn judge(
        &self,
        whole: &str,
        r#type: Type,
        record: &Record,
        needed: Level,
        obstacle: Option<Cause>,
    ) -> Resolution {
        let domain = &self.settings.domain;
        let (records, size) = contents(record, r#type, domain);
        let size = 12 + whole.len() + 2 + 4 + size;
        let partial = match r#type {
            Type::A => records.len() > MAX_V4,
            Type::Aaaa => records.len() > MAX_V6,
            Type::Srv | Type::Ptr => false,
        };
        let level = self.settings.level;
        let cause = if obstacle.is_some() {
            obstacle
        } else if self.settings.rules().always_passes(whole) {
            Some(
                Cause::new(
                    Code::AlwaysPass,
                    "--always-pass covers the name",
                    "take it off that list",
                )
                .flag("--always-pass"),
            )
        } else if size > PLAIN_LIMIT {
            Some(too_large(
                r#type,
                Some(size).filter(|size| *size <= EDNS_LIMIT && !partial),
            ))
        } else if level < needed {
            let problem = format!("at --answer {level}, the kernel leaves this {type} query alone");
            Some(
                Cause::new(
                    Code::AboveLevel,
                    problem,
                    format!("run the agent with --answer {needed}"),
                )
                .flag("--answer"),
            )
        } else {
            None
        };
        let by = if cause.is_some() {
            Server::ClusterDns
        } else {
            Server::Kernel
        };
        let answer = Answer {
            r#type,
            records,
            partial,
            by,
            cluster_dns: None,
        };
        (answer, cause.map(|cause| cause.with(Effect::Passes)))
    }

    pub(super) fn unwatched(&self, service: &Service) -> Option<Cause> {
        let key = &service.slim.key;
        let cause =
            |problem: String| Cause::new(Code::NotWatched, problem, "widen that flag of the agent");
        let watched = &self.settings.agent_namespaces;
        if !watched.is_empty() && !watched.iter().any(|name| *name == key.namespace) {
            return Some(
                cause(format!("the agent's --namespace is {}", watched.join(",")))
                    .flag("--namespace"),
            );
        }
        let selector = self.settings.agent_selector.clone()?;
        let query = Query::within(Kind::Service, &key.namespace)
            .named(&key.name)
            .selecting(selector.clone());
        let selected = self.facts.list::<objects::Service>(&query)?;
        selected.is_empty().then(|| {
            cause(format!("the agent's --selector is {selector}"))
                .at(service.object(), "metadata.labels")
        })
    }
}

/// An answer of the cluster's DNS, whose `records` may not be known.
pub fn passed(r#type: Type, records: Option<BTreeSet<String>>, cause: Cause) -> Resolution {
    let partial = records.is_none();
    let answer = Answer {
        r#type,
        records: records.unwrap_or_default(),
        partial,
        by: Server::ClusterDns,
        cluster_dns: None,
    };
    (answer, Some(cause.with(Effect::Passes)))
}

/// `size` is given if a client with EDNS could take the reply.
pub fn too_large(r#type: Type, size: Option<usize>) -> Cause {
    let problem = match size {
        Some(size) => format!(
            "the {type} reply takes {size} bytes, so the kernel sends it only to clients that use EDNS; glibc and musl by default don't"
        ),
        None => format!(
            "the {type} reply takes more than {EDNS_LIMIT} bytes, and the kernel never truncates"
        ),
    };
    Cause::new(
        Code::TooManyAddresses,
        problem,
        "ask for single pods by name, or spread them over several Services",
    )
}

/// The records of one type, as in a zone file, and the bytes that they add to a reply.
fn contents(record: &Record, r#type: Type, domain: &Domain) -> (BTreeSet<String>, usize) {
    const FIXED: usize = 12;
    let wire = |stem: &Stem| domain.qualify(stem).len() + 2;
    let sized: Vec<(String, usize)> = match (record, r#type) {
        (Record::Addresses { v4, .. }, Type::A) => {
            v4.iter().map(|address| (address.to_string(), 4)).collect()
        }
        (Record::Addresses { v6, .. }, Type::Aaaa) => {
            v6.iter().map(|address| (address.to_string(), 16)).collect()
        }
        (Record::Srv { targets, .. }, Type::Srv) => targets
            .iter()
            .map(|srv| {
                (
                    format!(
                        "0 {} {} {}.",
                        srv.weight,
                        srv.port,
                        domain.qualify(&srv.target)
                    ),
                    6 + wire(&srv.target),
                )
            })
            .collect(),
        (Record::Ptr(targets), Type::Ptr) => targets
            .iter()
            .map(|stem| (format!("{}.", domain.qualify(stem)), wire(stem)))
            .collect(),
        _ => Vec::new(),
    };
    let extra = match record {
        Record::Srv { extra, .. } => extra
            .iter()
            .map(|(_, address)| FIXED + if address.is_ipv4() { 4 } else { 16 })
            .sum(),
        _ => 0,
    };
    let size = extra + sized.iter().map(|(_, size)| FIXED + size).sum::<usize>();
    (sized.into_iter().map(|(text, _)| text).collect(), size)
}

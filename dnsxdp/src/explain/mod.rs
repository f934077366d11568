//! Says what a name resolves to and who answers it, or every reason why it doesn't resolve.
//!
//! The diagnosis does no I/O of its own: it reads plain objects from a [`World`].

mod client;
mod facts;
mod health;
mod host;
mod member;
mod name;
mod naming;
mod notes;
mod passing;
mod pod;
mod port;
mod records;
mod report;
mod search;
mod service;
mod spelling;
mod world;

use std::net::IpAddr;

use anyhow::{Result, bail};

use client::SearchPath;
use facts::{Facts, Found};
use member::Member;
pub use name::{PodName, Subject};
pub use report::{Answer, Cause, Code, Effect, Miss, Report, Server, Unchecked, Verdict};
pub use world::{Heard, Kind, Query, Type, World};

use crate::k8s::objects::Key;
use crate::policy::Clients;
use crate::zone::{Domain, Level, Rules};

pub struct Question {
    pub subject: Subject,
    /// Where a short name or a pod is looked for.
    pub namespace: String,
    /// The pod that asks.
    pub from: Option<PodName>,
    /// Ask for SRV records instead of addresses.
    pub srv: bool,
}

/// How the cluster's DNS and the agent are set up.
pub struct Settings {
    pub domain: Domain,
    /// The domain was neither given nor learned.
    pub domain_assumed: bool,
    pub pod_names: bool,
    pub level: Level,
    pub always_pass: Vec<Domain>,
    pub clients: Clients,
    /// The agent's `--namespace`; empty for all.
    pub agent_namespaces: Vec<String>,
    pub agent_selector: Option<String>,
    pub dns_service: Key,
    pub dns_addresses: Vec<IpAddr>,
}

impl Settings {
    fn is_partial(&self) -> bool {
        !self.agent_namespaces.is_empty() || self.agent_selector.is_some()
    }

    fn rules(&self) -> Rules {
        Rules {
            level: self.level,
            domain: self.domain.clone(),
            pod_names: Some(self.pod_names),
            partial: self.is_partial(),
            always_pass: self.always_pass.clone(),
        }
    }
}

/// One diagnosis under way. Each file of this module adds the checks on one subject.
struct Inquiry<'a> {
    facts: Facts<'a>,
    settings: &'a Settings,
}

#[derive(Default)]
struct Findings {
    name: String,
    search: Vec<Miss>,
    /// Empty unless the name resolves.
    answers: Vec<Answer>,
    causes: Vec<Cause>,
}

pub fn diagnose(question: &Question, settings: &Settings, world: &dyn World) -> Result<Report> {
    let inquiry = Inquiry {
        facts: Facts::new(world),
        settings,
    };
    let client = match question
        .from
        .as_ref()
        .map(|from| from.key(&question.namespace))
    {
        None => None,
        Some(key) => match inquiry.facts.get(Kind::Pod, &key) {
            Found::Yes(pod) => Some(Member::running(pod)),
            Found::No => bail!("--from names the pod {key}, which doesn't exist"),
            Found::Unknown => None,
        },
    };
    let mut findings = match &question.subject {
        Subject::Pod(pod) => inquiry.of_pod(&pod.key(&question.namespace)),
        Subject::Name { name, absolute } => {
            let (namespace, path) = match &client {
                Some(client) => (
                    client.key.namespace.as_str(),
                    SearchPath::of(client, &settings.domain),
                ),
                None => (
                    question.namespace.as_str(),
                    SearchPath::usual(&question.namespace, &settings.domain),
                ),
            };
            // Without a client, a whole name stands for itself.
            let whole = question.from.is_none() && settings.domain.contains(name.as_str());
            let candidates = path.candidates(name.as_str(), *absolute || whole);
            inquiry.of_name(name.as_str(), namespace, &candidates, question.srv)
        }
    };
    let obstacles = client
        .map(|client| inquiry.client_causes(&client))
        .unwrap_or_default();
    if !obstacles.is_empty() {
        findings
            .answers
            .iter_mut()
            .for_each(|answer| answer.by = Server::ClusterDns);
        findings
            .search
            .iter_mut()
            .for_each(|miss| miss.by = Server::ClusterDns);
        findings.causes.extend(obstacles);
    }
    Ok(inquiry.conclude(&question.subject, findings))
}

impl Inquiry<'_> {
    fn conclude(&self, subject: &Subject, findings: Findings) -> Report {
        // Pods of one workload share their faults, and A and AAAA their reasons to pass.
        let mut causes: Vec<Cause> = Vec::new();
        for cause in findings.causes {
            let same = |known: &Cause| {
                (known.code, &known.object, &known.field, &known.fix)
                    == (cause.code, &cause.object, &cause.field, &cause.fix)
            };
            if !causes.iter().any(same) {
                causes.push(cause);
            }
        }
        causes.sort_by_key(|cause| cause.effect);
        let fails =
            |cause: &Cause| cause.effect == Effect::Fails && cause.code != Code::DnsDisagrees;
        let verdict = if causes.iter().any(fails) {
            Verdict::Fails
        } else if causes.iter().any(|cause| cause.code == Code::DnsDisagrees) {
            Verdict::Disagrees
        } else if findings.answers.is_empty() {
            Verdict::Unknown
        } else {
            Verdict::Resolves
        };
        let unchecked = self.facts.unchecked().into_iter();
        Report {
            asked: subject.to_string(),
            name: findings.name,
            verdict,
            level: self.settings.level.to_string(),
            search: findings.search,
            answers: findings.answers,
            causes,
            unchecked: unchecked
                .map(|(what, why)| Unchecked { what, why })
                .collect(),
        }
    }
}

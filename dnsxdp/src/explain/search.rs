//! Follows a name along the search path, and compares what the objects say with the cluster's DNS.

use std::net::IpAddr;

use hickory_proto::rr::RecordType;

use super::diagnosis::{Answer, Cause, Code, Draft, Effect, Miss, some_of};
use super::facts::Facts;
use super::name::{Prefix, ServiceName};
use super::notes::notes;
use super::pod_record::diagnose_pod_record;
use super::records::{Resolution, passed, resolve, resolve_reverse, who_denies, with_cache};
use super::service::service_causes;
use super::spelling::intended_name;
use super::world::DnsReply;
use crate::k8s::objects::ServiceKind;
use crate::zone::address_of_reverse;

/// Diagnoses a name as a program gives it. A resolver tries the `candidates` for it, in order.
pub fn diagnose_name(
    facts: &Facts,
    asked: &str,
    namespace: &str,
    candidates: &[String],
    srv: bool,
) -> Draft {
    let domain = &facts.settings.domain;
    if let Some(address) = address_of_reverse(asked) {
        return diagnose_address(facts, asked, address);
    }
    let from_objects = |(index, fqdn): (usize, &String)| {
        let name = ServiceName::parse(fqdn, domain)?;
        let resolves = !resolve(facts, &name, types(&name, srv)).is_empty();
        resolves.then(|| (index, diagnose_service_name(facts, &name, srv)))
    };
    let from_cluster_dns = |(index, fqdn): (usize, &String)| {
        let kinds: &[_] = if srv || asked.starts_with('_') {
            &[RecordType::SRV]
        } else {
            &[RecordType::A, RecordType::AAAA]
        };
        let draft = (kinds.iter()).find_map(|kind| from_cluster_dns_alone(facts, fqdn, *kind))?;
        Some((index, draft))
    };
    let each = || candidates.iter().enumerate();
    let found = each().find_map(from_objects);
    let (misses, mut draft) = found
        .or_else(|| each().find_map(from_cluster_dns))
        .unwrap_or_else(|| {
            let draft = diagnose_unresolved(facts, asked, namespace, candidates, srv);
            // A single candidate is the name itself, and no search.
            (
                if candidates.len() > 1 {
                    candidates.len()
                } else {
                    0
                },
                draft,
            )
        });
    for name in candidates[..misses].iter().cloned() {
        let by = who_denies(facts, &name);
        draft.search.push(Miss { name, by });
    }
    draft
}

/// Diagnoses the name that was most likely meant by one that resolves nowhere.
fn diagnose_unresolved(
    facts: &Facts,
    asked: &str,
    namespace: &str,
    candidates: &[String],
    srv: bool,
) -> Draft {
    let domain = &facts.settings.domain;
    if let Some(draft) = diagnose_pod_record(facts, asked) {
        return draft;
    }
    let (meant, mut causes) = intended_name(facts, asked, namespace);
    let Some(meant) = meant else {
        // Only the cluster's DNS can rule out a name that no Service would give.
        let beyond_services = !domain.contains(asked);
        if beyond_services && facts.ask(asked, RecordType::A).is_none() {
            causes.clear();
        }
        return Draft::new(asked, causes);
    };
    let fqdn = meant.fqdn(domain);
    if resolve(facts, &meant, types(&meant, srv)).is_empty() {
        causes.extend(diagnose_service_name(facts, &meant, srv).causes);
    }
    // If nothing in the cluster resembles the name, it may be one from outside.
    let missing =
        |cause: &Cause| matches!(cause.code, Code::ServiceMissing | Code::NamespaceMissing);
    let maybe_outside = causes.iter().all(missing)
        && asked.contains('.')
        && !domain.contains(asked)
        && !asked.split('.').any(|label| label == "svc");
    let lacks_namespace = causes.iter().any(|it| it.code == Code::NamespaceMissing);
    let unasked = maybe_outside && facts.ask(asked, RecordType::A).is_none();
    if unasked {
        let what = format!("whether {asked} exists outside the cluster");
        facts.could_not_check(what, "only the cluster's DNS can tell");
    }
    if maybe_outside && (lacks_namespace || looks_public(asked)) {
        let problem = "the cluster's DNS finds no such name, inside the cluster or outside";
        let fix = "check the spelling, and the servers that the Corefile forwards to";
        let unknown = (!unasked).then(|| Cause::new(Code::UnknownName, problem, fix));
        // Any last label may be a top-level domain, so a missing namespace is only one reading.
        let readings = causes.into_iter().filter(|_| !looks_public(asked));
        let readings = readings.map(|cause| Cause {
            problem: format!("if a name in the cluster is meant, {}", cause.problem),
            ..cause.with(Effect::Note)
        });
        return Draft::new(asked, unknown.into_iter().chain(readings).collect());
    }
    if !candidates.contains(&fqdn) && causes.iter().all(|cause| !cause.fix.ends_with(&fqdn)) {
        let problem = "the search path doesn't lead to this name: the name ends in a dot, or the \
                       pod's path lacks the cluster's suffixes";
        let fix = format!("use {fqdn}");
        causes.insert(0, Cause::new(Code::NotOnSearchPath, problem, fix));
    }
    Draft::new(fqdn, causes)
}

/// Whether the last label is a top-level domain rather than a namespace or a Service.
fn looks_public(name: &str) -> bool {
    const USUAL: [&str; 9] = [
        "com", "org", "net", "edu", "gov", "io", "cloud", "internal", "test",
    ];
    let labels: Vec<_> = name.split('.').collect();
    match labels[..] {
        [.., last] if USUAL.contains(&last) => true,
        [_, _, .., country] => country.len() == 2,
        _ => false,
    }
}

/// Diagnoses the reverse name `asked` of `address`.
fn diagnose_address(facts: &Facts, asked: &str, address: IpAddr) -> Draft {
    if let Some(resolution) = resolve_reverse(facts, asked) {
        return compare_with_cluster_dns(facts, asked, vec![resolution]);
    }
    from_cluster_dns_alone(facts, asked, RecordType::PTR).unwrap_or_else(|| {
        let problem = format!("{address} is not a ready endpoint of any Service");
        let fix = "ask about its pod, with pod/NAME";
        let cause = Cause::new(Code::NoEndpoints, problem, fix);
        // The zone lacks the PTR of cluster IPs and their endpoints, so only CoreDNS can rule it out.
        let confirmed = facts.ask(asked, RecordType::PTR).map(|_| cause);
        Draft::new(asked, Vec::from_iter(confirmed))
    })
}

/// Gives the answers for a name under a Service, or every reason why it has none.
pub fn diagnose_service_name(facts: &Facts, name: &ServiceName, srv: bool) -> Draft {
    let fqdn = name.fqdn(&facts.settings.domain);
    let types = types(name, srv);
    let resolutions = resolve(facts, name, types);
    if !resolutions.is_empty() {
        let mut draft = compare_with_cluster_dns(facts, &fqdn, resolutions);
        let shows_hosts = types == [RecordType::SRV];
        draft.causes.extend(notes(facts, name, shows_hosts));
        return draft;
    }
    let mut causes = service_causes(facts, name);
    if let Some(reply) = facts.ask(&fqdn, types[0]).filter(has_records) {
        causes.push(disagreement(types[0], &reply).with(Effect::Note));
    }
    Draft::new(fqdn, causes)
}

/// Adds what the cluster's DNS says now to each answer, and a cause where it differs.
fn compare_with_cluster_dns(facts: &Facts, fqdn: &str, resolutions: Vec<Resolution>) -> Draft {
    let mut draft = Draft::new(fqdn, Vec::new());
    let service = ServiceName::parse(fqdn, &facts.settings.domain)
        .and_then(|name| facts.service(&name.service).some());
    let is_alias = service.is_some_and(|service| service.slim.kind == ServiceKind::ExternalName);
    for resolution in resolutions {
        let (mut answer, cause) = with_cache(facts, fqdn, resolution);
        answer.cluster_dns = facts.ask(fqdn, answer.r#type);
        if let Some(reply) = &answer.cluster_dns
            && !is_alias
            && !agree(&answer, reply)
        {
            draft.causes.push(disagreement(answer.r#type, reply));
        }
        draft.causes.extend(cause);
        draft.answers.push(answer);
    }
    draft
}

/// The answer of the cluster's DNS, for a name of which the objects say nothing.
fn from_cluster_dns_alone(facts: &Facts, fqdn: &str, kind: RecordType) -> Option<Draft> {
    let reply = facts.ask_quietly(fqdn, kind).filter(has_records)?;
    let problem =
        "the name has no record among the headless Services and cluster IPs that could be read";
    let cause = Cause::new(Code::NeverAnswered, problem, "none is needed");
    let (mut answer, cause) = with_cache(facts, fqdn, passed(kind, None, cause));
    answer.cluster_dns = Some(reply);
    Some(Draft {
        answers: vec![answer],
        ..Draft::new(fqdn, Vec::from_iter(cause))
    })
}

fn types(name: &ServiceName, srv: bool) -> &'static [RecordType] {
    match name.prefix {
        Prefix::Port { .. } => &[RecordType::SRV],
        Prefix::None if srv => &[RecordType::SRV],
        Prefix::None | Prefix::Host(_) => &[RecordType::A, RecordType::AAAA],
    }
}

fn has_records(reply: &DnsReply) -> bool {
    !reply.records.is_empty()
}

fn agree(answer: &Answer, reply: &DnsReply) -> bool {
    let (ours, theirs) = (&answer.records, &reply.records);
    !reply.nxdomain && (ours == theirs || (answer.partial && ours.is_subset(theirs)))
}

fn disagreement(kind: RecordType, reply: &DnsReply) -> Cause {
    let said = match (reply.nxdomain, reply.records.is_empty()) {
        (true, _) => "NXDOMAIN".to_owned(),
        (false, true) => format!("that there is no {kind} record"),
        (false, false) => format!("{kind} {}", some_of(&reply.records)),
    };
    let wait = reply
        .ttl
        .map_or("a moment".to_owned(), |ttl| format!("{ttl} s"));
    let fix = format!(
        "that reply may be cached: ask again in {wait}. If it lasts, look for rewrite, hosts or a \
         long cache in the Corefile"
    );
    let problem = format!("the cluster's DNS says {said}, which the objects don't give");
    Cause::new(Code::DnsDisagrees, problem, fix)
}

//! What a name resolves to and who answers it, from the same zone and judge as the agent's.

use std::collections::BTreeSet;

use dnsxdp_ebpf::layout::MAX_REPLY;
use hickory_proto::rr::RecordType;
use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};

use super::diagnosis::{Answer, Cause, Code, Effect, Object, Server};
use super::facts::{Facts, Service};
use super::installed::Setting;
use super::name::{Prefix, ServiceName};
use super::service::not_headless;
use super::world::Selection;
use crate::k8s::objects::{self, EndpointSlice, Key, ServiceKind};
use crate::zone::{Domain, Level, Question, Reply, Rules, Zone};

/// An answer, and why the kernel doesn't give it.
pub type Resolution = (Answer, Option<Cause>);

/// The whole name, if it resolves. Only such a name may be suggested.
pub fn if_resolving(facts: &Facts, name: &ServiceName) -> Option<String> {
    let kinds: &[_] = match name.prefix {
        Prefix::Port { .. } => &[RecordType::SRV],
        Prefix::None | Prefix::Host(_) => &[RecordType::A, RecordType::AAAA],
    };
    (!resolve(facts, name, kinds).is_empty()).then(|| name.fqdn(&facts.settings.domain))
}

/// The answers to queries of these types; none if the name has no such record.
pub fn resolve(facts: &Facts, name: &ServiceName, kinds: &[RecordType]) -> Vec<Resolution> {
    let resolve = |kind: &RecordType| resolve_one(facts, name, *kind);
    let all: Vec<_> = kinds.iter().filter_map(resolve).collect();
    let has_records = |(answer, _): &Resolution| answer.partial || !answer.records.is_empty();
    if all.iter().any(has_records) {
        all
    } else {
        Vec::new()
    }
}

fn resolve_one(facts: &Facts, name: &ServiceName, kind: RecordType) -> Option<Resolution> {
    let service = facts.service(&name.service).some()?;
    let domain = &facts.settings.domain;
    let never = |records, problem: &str, field| {
        let cause = Cause::new(Code::NeverAnswered, problem, "none is needed");
        Some(passed(kind, records, cause.at(service.object(), field)))
    };
    match (&service.slim.kind, &name.prefix) {
        (ServiceKind::ExternalName, Prefix::None) => {
            let target = service.external_name.as_deref().unwrap_or_default();
            let problem =
                format!("the name is an alias of {target}, which the cluster's DNS looks up");
            never(None, &problem, "spec.externalName")
        }
        (ServiceKind::ExternalName, _) => None,
        (ServiceKind::ClusterIp(addresses), Prefix::None) if addresses.is_empty() => {
            let problem = "the API server has yet to assign the Service's address";
            never(None, problem, "spec.clusterIP")
        }
        (ServiceKind::ClusterIp(_), Prefix::None | Prefix::Port { .. })
            if kind == RecordType::SRV =>
        {
            let records = cluster_ip_srv(&service, name, domain);
            let problem = "the kernel gives SRV records of headless Services only";
            never(Some(records), problem, "spec.clusterIP")
        }
        (ServiceKind::ClusterIp(_), Prefix::None) => {
            let zone = full_zone(facts, vec![service.slim.clone()], Vec::new());
            judged(facts, zone, &name.fqdn(domain), kind, || {
                unwatched(facts, &service)
            })
        }
        _ => from_endpoints(facts, name, &service, kind),
    }
}

fn from_endpoints(
    facts: &Facts,
    name: &ServiceName,
    service: &Service,
    kind: RecordType,
) -> Option<Resolution> {
    let mut slices = facts.slices(&name.service)?;
    let unpredictable = slices.iter().find(|slice| slice.doubtful).map(|slice| {
        let problem = "the slice has an address in an unusual spelling, a name for an address, \
                       or a field that can't be read";
        let fix = "write the slice's addresses in their standard form";
        Cause::new(Code::NeverAnswered, problem, fix)
            .at(Object::new("EndpointSlice", &slice.key), "endpoints")
    });
    // CoreDNS gives pods' names under any Service, and from any slice.
    let mut headless = service.slim.clone();
    headless.kind = ServiceKind::Headless;
    for slice in &mut slices {
        slice.doubtful = false;
    }
    let zone = |slices| full_zone(facts, vec![headless.clone()], slices);
    let fqdn = name.fqdn(&facts.settings.domain);
    let obstacle = || {
        let cause = (service.slim.kind != ServiceKind::Headless).then(|| not_headless(service));
        cause
            .or(unpredictable)
            .or_else(|| unwatched(facts, service))
            .or_else(|| let_go(facts, |gone| gone.name == name.service.name))
    };
    let (answer, cause) =
        judged(facts, zone(slices.clone()), &fqdn, kind, obstacle).or_else(|| {
            // The zone drops an SRV record that fits no reply, so see if one endpoint alone has any.
            let has_record = |mut slice: EndpointSlice| {
                slice.endpoints.truncate(1);
                zone(vec![slice]).reply(&fqdn, kind).is_some()
            };
            (kind == RecordType::SRV && slices.into_iter().any(has_record))
                .then(|| passed(kind, None, too_large(kind, None)))
        })?;
    let located = |cause: Cause| match cause.code {
        Code::TooManyAddresses => cause.at(service.object(), "endpoints"),
        _ => cause,
    };
    Some((answer, cause.map(located)))
}

/// The PTR records of a reverse name. Any slice of the cluster may hold its address.
pub fn resolve_reverse(facts: &Facts, fqdn: &str) -> Option<Resolution> {
    let services = facts.list(&Selection::all::<core::Service>())?;
    let slices = facts.list(&Selection::all::<discovery::EndpointSlice>())?;
    let problem = "an agent that watches only some Services gives no PTR records";
    let [namespace, selector] =
        [Setting::NAMESPACE, Setting::SELECTOR].map(|it| facts.settings.installation.name(it));
    let fix = format!("clear {namespace} and {selector}");
    let cause = Cause::new(Code::NotWatched, problem, fix);
    let zone = full_zone(facts, services, slices);
    judged(facts, zone, fqdn, RecordType::PTR, || {
        let partial = facts.settings.rules().partial.then_some(cause);
        partial.or_else(|| let_go(facts, |_| true))
    })
}

/// Who replies to a query for a name that doesn't exist.
pub fn who_denies(facts: &Facts, fqdn: &str) -> Server {
    let zone = zone_around(facts, fqdn, facts.settings.rules());
    if zone
        .judge(&Question::plain(fqdn, RecordType::A))
        .is_answer()
    {
        Server::Kernel
    } else {
        Server::ClusterDns
    }
}

/// Adds what the cache does for a name of which only the cluster's DNS has the answer.
pub fn with_cache(facts: &Facts, fqdn: &str, (mut answer, cause): Resolution) -> Resolution {
    let rules = Rules {
        level: Level::All,
        ..facts.settings.rules()
    };
    let cached = |cause: &Cause| {
        matches!(cause.code, Code::NeverAnswered | Code::NotHeadless)
            && zone_around(facts, fqdn, rules).may_cache(fqdn)
    };
    let cause = match cause {
        Some(mut cause) if cached(&cause) => {
            if facts.settings.level == Level::All {
                answer.by = Server::Kernel;
                (cause.code, cause.effect) = (Code::Cached, Effect::Note);
                cause.problem += "; once the name recurs, the kernel serves the reply of the \
                                  cluster's DNS for its TTL, unless that leads to a headless Service";
            } else if cause.code == Code::NeverAnswered {
                cause.fix += "; to keep the reply in the kernel, ";
                cause.fix += &facts.settings.raise_level(Level::All);
            }
            Some(cause)
        }
        other => other,
    };
    (answer, cause)
}

/// A zone with only the Service that `fqdn` lies under, if that exists.
fn zone_around(facts: &Facts, fqdn: &str, rules: Rules) -> Zone {
    let stem = facts.settings.domain.stem_of(fqdn);
    let key = stem.and_then(|stem| Some(stem.split_service()?.0));
    let service = key.and_then(|key| Some(facts.service(&key).some()?.slim));
    Zone::new(rules, Vec::from_iter(service), Vec::new())
}

/// The zone of an agent whose flags hold nothing back.
fn full_zone(facts: &Facts, services: Vec<objects::Service>, slices: Vec<EndpointSlice>) -> Zone {
    let rules = Rules {
        level: Level::Cluster,
        partial: false,
        always_pass: Vec::new(),
        ..facts.settings.rules()
    };
    Zone::new(rules, services, slices)
}

/// The answer that a [`full_zone`] has, and who gives it to a client without EDNS. `obstacle` finds
/// a reason to pass that the zone doesn't show.
fn judged(
    facts: &Facts,
    mut zone: Zone,
    fqdn: &str,
    kind: RecordType,
    obstacle: impl FnOnce() -> Option<Cause>,
) -> Option<Resolution> {
    let reply = zone.reply(fqdn, kind).filter(|reply| !reply.nxdomain)?;
    let cause =
        obstacle().or_else(|| why_passed(facts, &mut zone, &Question::plain(fqdn, kind), &reply));
    let answer = Answer {
        r#type: kind,
        partial: reply.cut_short,
        records: reply.records.into_iter().collect(),
        by: cause
            .as_ref()
            .map_or(Server::Kernel, |_| Server::ClusterDns),
        cluster_dns: None,
    };
    Some((answer, cause.map(|cause| cause.with(Effect::Passes))))
}

/// Why the agent's flags, or the size of `reply`, make the kernel pass `question`.
fn why_passed(facts: &Facts, zone: &mut Zone, question: &Question, reply: &Reply) -> Option<Cause> {
    let (rules, kind) = (facts.settings.rules(), question.kind);
    if rules.always_passes(question.name) {
        let problem = "--always-pass covers the name";
        let list = facts.settings.installation.name(Setting::ALWAYS_PASS);
        let fix = format!("take the name out of {list}");
        return Some(Cause::new(Code::AlwaysPass, problem, fix).flag("--always-pass"));
    }
    let answers_at = |level: &Level| {
        zone.set_rules(Rules {
            level: *level,
            ..rules.clone()
        });
        zone.judge(question).is_answer()
    };
    let levels = [rules.level, Level::Headless, Level::Cluster];
    let Some(needed) = levels.into_iter().find(answers_at) else {
        let edns = Question::with_edns(question.name, kind);
        return Some(too_large(
            kind,
            reply.fits(&edns).then(|| reply.size(&edns)),
        ));
    };
    let level = rules.level;
    let problem = format!("at --answer {level}, the kernel leaves this {kind} query alone");
    let fix = facts.settings.raise_level(needed);
    (needed != level).then(|| Cause::new(Code::AboveLevel, problem, fix).flag("--answer"))
}

/// Why the agent's `--namespace` or `--selector` leaves `service` out.
fn unwatched(facts: &Facts, service: &Service) -> Option<Cause> {
    let key = &service.slim.key;
    let cause = |problem, setting| {
        let fix = format!("widen {}", facts.settings.installation.name(setting));
        Cause::new(Code::NotWatched, problem, fix)
    };
    let watched = &facts.settings.agent_namespaces;
    if !watched.is_empty() && !watched.iter().any(|name| *name == key.namespace) {
        let problem = format!("the agent's --namespace is {}", watched.join(","));
        return Some(cause(problem, Setting::NAMESPACE).flag("--namespace"));
    }
    let selector = facts.settings.agent_selector.clone()?;
    let problem = format!("the agent's --selector is {selector}");
    let selection = Selection::one::<core::Service>(key).labelled(selector);
    let selected = facts.list::<objects::Service>(&selection)?;
    selected
        .is_empty()
        .then(|| cause(problem, Setting::SELECTOR).at(service.object(), "metadata.labels"))
}

/// The cause for the first Service that the agent has let go, of those that `matter`.
fn let_go(facts: &Facts, matter: impl Fn(&Key) -> bool) -> Option<Cause> {
    let gone = facts.settings.let_go.iter().find(|gone| matter(gone))?;
    let problem = format!(
        "the changes to Service {gone} exceed --churn-limit, so the agent has let go of it, of \
         Services with the same name, and of PTR records"
    );
    let limit = facts.settings.installation.name(Setting::CHURN_LIMIT);
    let fix = format!("wait until the Service is quiet, or raise {limit}");
    Some(Cause::new(Code::LetGo, problem, fix).flag("--churn-limit"))
}

/// An answer of the cluster's DNS, whose `records` may not be known.
pub fn passed(kind: RecordType, records: Option<BTreeSet<String>>, cause: Cause) -> Resolution {
    let answer = Answer {
        r#type: kind,
        partial: records.is_none(),
        records: records.unwrap_or_default(),
        by: Server::ClusterDns,
        cluster_dns: None,
    };
    (answer, Some(cause.with(Effect::Passes)))
}

/// The cause for a reply that needs EDNS and has this `size`, or that fits no client.
fn too_large(kind: RecordType, size: Option<usize>) -> Cause {
    let problem = match size {
        Some(size) => format!(
            "the {kind} reply takes {size} bytes, so the kernel sends it only to clients that use \
             EDNS; glibc and musl by default don't"
        ),
        None => format!(
            "the {kind} reply takes more than {MAX_REPLY} bytes, and the kernel never truncates"
        ),
    };
    let fix = "ask for single pods by name, or spread them over several Services";
    Cause::new(Code::TooManyAddresses, problem, fix)
}

/// The SRV records of a ClusterIP Service. The zone lacks them, so only the cache can give them.
fn cluster_ip_srv(service: &Service, name: &ServiceName, domain: &Domain) -> BTreeSet<String> {
    let ports = service.slim.ports.iter().filter(|port| match &name.prefix {
        Prefix::Port { name, protocol } => port.name == name && port.protocol.as_str() == protocol,
        Prefix::None | Prefix::Host(_) => true,
    });
    let weight = (100 / (ports.clone().count() * service.slim.cluster_ips().len()).max(1)).max(1);
    let target = format!(
        "{}.{}.svc.{domain}.",
        name.service.name, name.service.namespace
    );
    ports
        .map(|port| format!("0 {weight} {} {target}", port.port))
        .collect()
}

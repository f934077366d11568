//! What a name resolves to and who answers it, both read from the same zone as the agent's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::Inquiry;
use super::facts::Service;
use super::name::{Part, ServiceName};
use super::report::{Answer, Cause, Code, Effect, Server};
use super::service::not_headless;
use super::world::{Kind, Query, Type};
use crate::objects::{self, Change, EndpointSlice, ServiceKind};
use crate::zone::{Domain, Level, MAX_V4, MAX_V6, Owner, Record, Rules, Stem, Zone};

/// The largest reply to a client without EDNS, such as glibc and musl, and to any client.
const PLAIN_LIMIT: usize = 512;
const EDNS_LIMIT: usize = 1232;

/// An answer, and why the kernel doesn't give it.
pub type Resolution = (Answer, Option<Cause>);

impl Inquiry<'_> {
    /// The answers to queries of these types; none if the name has no such record.
    pub(super) fn resolve(&self, name: &ServiceName, types: &[Type]) -> Vec<Resolution> {
        let resolve = |r#type: &Type| self.resolve_one(name, *r#type);
        let all: Vec<_> = types.iter().filter_map(resolve).collect();
        let exists = all
            .iter()
            .any(|(answer, _)| answer.partial || !answer.records.is_empty());
        if exists { all } else { Vec::new() }
    }

    fn resolve_one(&self, name: &ServiceName, r#type: Type) -> Option<Resolution> {
        let service = self.facts.service(&name.service).some()?;
        let whole = name.whole(&self.settings.domain);
        let stem: Stem = name.stem().parse().ok()?;
        let owner = if r#type == Type::Srv {
            Owner::Srv(stem)
        } else {
            Owner::Addresses(stem)
        };
        let never = |problem: &str| Cause::new(Code::NeverAnswered, problem, "none is needed");
        match (&service.slim.kind, &name.part) {
            (ServiceKind::ExternalName, Part::Whole) => {
                let target = service.external_name.as_deref().unwrap_or_default();
                let cause = never(&format!(
                    "the name is an alias of {target}, which the cluster's DNS looks up"
                ));
                Some(passed(
                    r#type,
                    None,
                    cause.at(service.object(), "spec.externalName"),
                ))
            }
            (ServiceKind::ExternalName, _) => None,
            (ServiceKind::ClusterIp(addresses), Part::Whole) if addresses.is_empty() => {
                let cause = never("the API server has yet to assign the Service's address");
                Some(passed(
                    r#type,
                    None,
                    cause.at(service.object(), "spec.clusterIP"),
                ))
            }
            (ServiceKind::ClusterIp(_), Part::Whole | Part::Port { .. }) if r#type == Type::Srv => {
                let cause = never("the kernel gives SRV records of headless Services only");
                let records = cluster_ip_srv(&service, &name.part, &self.settings.domain);
                Some(passed(
                    r#type,
                    Some(records),
                    cause.at(service.object(), "spec.clusterIP"),
                ))
            }
            (ServiceKind::ClusterIp(_), Part::Whole) => {
                let record = self
                    .widest(vec![service.slim.clone()], Vec::new())
                    .lookup(&owner)?;
                Some(self.judge(
                    &whole,
                    r#type,
                    &record,
                    Level::Cluster,
                    self.unwatched(&service),
                ))
            }
            _ => self.of_endpoints(name, &service, r#type, &owner),
        }
    }

    fn of_endpoints(
        &self,
        name: &ServiceName,
        service: &Service,
        r#type: Type,
        owner: &Owner,
    ) -> Option<Resolution> {
        let mut slices = self.facts.slices(&name.service)?;
        let doubtful = slices.iter().find(|slice| slice.doubtful).map(|slice| {
            let problem = "the slice has an address in an unusual spelling, a name for an address, or a field that can't be read";
            let object = super::report::Object::new("EndpointSlice", &slice.key);
            Cause::new(Code::NeverAnswered, problem, "write its addresses in their standard form").at(object, "endpoints")
        });
        // CoreDNS gives pods' names under any Service, and has no doubts.
        let headless = objects::Service {
            kind: ServiceKind::Headless,
            ..service.slim.clone()
        };
        for slice in &mut slices {
            slice.doubtful = false;
        }
        let Some(record) = self
            .widest(vec![headless.clone()], slices.clone())
            .lookup(owner)
        else {
            // The zone holds no SRV record that can't fit a reply, so see if a part of it has one.
            let has_some = slices
                .into_iter()
                .filter(|_| r#type == Type::Srv)
                .any(|mut slice| {
                    slice.endpoints.truncate(1);
                    self.widest(vec![headless.clone()], vec![slice])
                        .lookup(owner)
                        .is_some()
                });
            return has_some.then(|| {
                passed(
                    r#type,
                    None,
                    too_large(r#type, None).at(service.object(), "endpoints"),
                )
            });
        };
        let obstacle = (service.slim.kind != ServiceKind::Headless).then(|| not_headless(service));
        let obstacle = obstacle.or(doubtful).or_else(|| self.unwatched(service));
        let has_v4 = matches!(&record, Record::Addresses { v4, .. } if !v4.is_empty());
        let pod_a = matches!(name.part, Part::Host(_)) && r#type == Type::A && has_v4;
        let level = if pod_a { Level::PodA } else { Level::Headless };
        let (answer, cause) = self.judge(
            &name.whole(&self.settings.domain),
            r#type,
            &record,
            level,
            obstacle,
        );
        let located = |cause: Cause| match cause.code {
            Code::TooManyAddresses => cause.at(service.object(), "endpoints"),
            _ => cause,
        };
        Some((answer, cause.map(located)))
    }

    /// The PTR of an address. Any slice of the cluster may hold it.
    pub(super) fn resolve_reverse(&self, whole: &str, address: IpAddr) -> Option<Resolution> {
        let services = self.facts.list(&Query::all(Kind::Service))?;
        let slices = self.facts.list(&Query::all(Kind::EndpointSlice))?;
        let record = self.widest(services, slices).lookup(&Owner::Ptr(address))?;
        let partial = self.settings.is_partial().then(|| {
            let problem = "an agent that watches only some Services gives no PTR records";
            Cause::new(
                Code::NotWatched,
                problem,
                "run it without --namespace and --selector",
            )
        });
        Some(self.judge(whole, Type::Ptr, &record, Level::Headless, partial))
    }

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
    fn judge(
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

    fn unwatched(&self, service: &Service) -> Option<Cause> {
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

    /// A zone that holds all that it can.
    fn widest(&self, services: Vec<objects::Service>, slices: Vec<EndpointSlice>) -> Zone {
        let rules = Rules {
            level: Level::Cluster,
            partial: false,
            always_pass: Vec::new(),
            ..self.settings.rules()
        };
        zone(rules, services, slices)
    }
}

fn zone(rules: Rules, services: Vec<objects::Service>, slices: Vec<EndpointSlice>) -> Zone {
    let mut zone = Zone::default();
    zone.apply_services(Change::Replace(services), &mut Vec::new());
    zone.apply_slices(Change::Replace(slices), &mut Vec::new());
    zone.set_rules(rules);
    zone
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
fn too_large(r#type: Type, size: Option<usize>) -> Cause {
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
pub fn contents(record: &Record, r#type: Type, domain: &Domain) -> (BTreeSet<String>, usize) {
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

/// The zone leaves these out, since the kernel never gives them.
fn cluster_ip_srv(service: &Service, part: &Part, domain: &Domain) -> BTreeSet<String> {
    let ports = service.slim.ports.iter().filter(|port| match part {
        Part::Port { name, protocol } => port.name == name && port.protocol.as_str() == protocol,
        Part::Whole | Part::Host(_) => true,
    });
    let weight = (100 / (ports.clone().count() * service.slim.cluster_ips().len()).max(1)).max(1);
    let target = ServiceName {
        part: Part::Whole,
        service: service.slim.key.clone(),
    }
    .whole(domain);
    ports
        .map(|port| format!("0 {weight} {} {target}.", port.port))
        .collect()
}

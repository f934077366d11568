//! What a name resolves to, read from the same zone as the agent's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::Inquiry;
use super::facts::Service;
use super::name::{Part, ServiceName};
use super::passing::{passed, too_large};
use super::report::{Answer, Cause, Code, Object};
use super::service::not_headless;
use super::world::{Kind, Query, Type};
use crate::k8s::objects::{self, Change, EndpointSlice, ServiceKind};
use crate::zone::{Domain, Level, Record, RecordKey, Rules, Stem, Zone};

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
            RecordKey::Srv(stem)
        } else {
            RecordKey::Addresses(stem)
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
        owner: &RecordKey,
    ) -> Option<Resolution> {
        let mut slices = self.facts.slices(&name.service)?;
        let doubtful = slices.iter().find(|slice| slice.doubtful).map(|slice| {
            let problem = "the slice has an address in an unusual spelling, a name for an address, or a field that can't be read";
            let object = Object::new("EndpointSlice", &slice.key);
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
        let record = self
            .widest(services, slices)
            .lookup(&RecordKey::Ptr(address))?;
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

pub fn zone(rules: Rules, services: Vec<objects::Service>, slices: Vec<EndpointSlice>) -> Zone {
    let mut zone = Zone::default();
    zone.apply_services(Change::Replace(services), &mut Vec::new());
    zone.apply_slices(Change::Replace(slices), &mut Vec::new());
    zone.set_rules(rules);
    zone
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

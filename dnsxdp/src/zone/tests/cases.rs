//! The shared table of cases, against the zone alone.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use hickory_proto::rr::Name;
use serde::Deserialize;
use serde_json::Value;

use super::{build, rules};
use crate::k8s::objects::{EndpointSlice, Service};
use crate::zone::{Domain, Level, MAX_V4, Record, RecordKey, Zone};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases");

fn load(level: Level) -> Zone {
    let (mut services, mut slices) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(CASES).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "yaml") {
            continue;
        }
        let text = fs::read_to_string(path).unwrap();
        for object in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
            if object["kind"] == "Service" {
                services.push(Service::deserialize(object).unwrap());
            } else {
                slices.push(EndpointSlice::deserialize(object).unwrap());
            }
        }
    }
    build(rules(level), services, slices)
}

/// The status and data that the kernel gives, size limits aside, or nothing if it passes.
fn answer(zone: &Zone, level: Level, name: &str, kind: &str) -> Option<(&'static str, String)> {
    let domain = Domain::cluster_local();
    let stem = || domain.stem_of(&name.parse().unwrap());
    let owner = match kind {
        "A" => RecordKey::Addresses(stem()?),
        "AAAA" if level > Level::PodA => RecordKey::Addresses(stem()?),
        "SRV" => RecordKey::Srv(stem()?),
        "PTR" => {
            let name = Name::from_ascii(format!("{name}.")).unwrap();
            RecordKey::Ptr(name.parse_arpa_name().unwrap().addr())
        }
        _ => return None,
    };
    let text = |address: IpAddr| address.to_string();
    let mut data: Vec<String> = match zone.lookup(&owner) {
        None => return zone.denies(&stem()?).then(|| ("NXDOMAIN", "-".into())),
        Some(Record::Addresses { v4, .. }) if kind == "A" && v4.len() > MAX_V4 => return None,
        Some(Record::Addresses { v4, .. }) if kind == "A" => {
            v4.into_iter().map(|v4| text(v4.into())).collect()
        }
        Some(Record::Addresses { v6, .. }) => v6.into_iter().map(|v6| text(v6.into())).collect(),
        Some(Record::Srv { targets, .. }) => targets
            .iter()
            .map(|srv| format!("0 {} {} {}.{domain}.", srv.weight, srv.port, srv.target))
            .collect(),
        Some(Record::Ptr(targets)) => targets.iter().map(|to| format!("{to}.{domain}.")).collect(),
        Some(Record::Service) => unreachable!(),
    };
    data.sort();
    Some(match data.as_slice() {
        [] => ("NODATA", "-".into()),
        _ => ("NOERROR", data.join(",")),
    })
}

#[test]
fn every_case_holds_at_every_level() {
    let table = fs::read_to_string(Path::new(CASES).join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 80);
    for level in [Level::PodA, Level::Headless, Level::Cluster] {
        let zone = load(level);
        super::records(&zone);
        for row in table.lines().skip(1) {
            let fields: Vec<_> = row.split('\t').collect();
            let [_, name, kind, limit, from, status, data] = fields[..] else {
                panic!("{row}");
            };
            let found = answer(&zone, level, name, kind);
            let expected = Some((status, data.to_owned()));
            let right = match from {
                // Only the kernel knows the client's limit.
                "never" if limit == "512" => continue,
                "never" => found.is_none(),
                "either" => found.is_none() || found == expected,
                _ if level < serde_json::from_value::<Level>(from.into()).unwrap() => {
                    found.is_none()
                }
                _ => found == expected,
            };
            assert!(right, "at {level}: {row}\nfound {found:?}");
        }
    }
}

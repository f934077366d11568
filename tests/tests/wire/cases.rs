//! Every row of `expected.tsv`, at every level, over both IP versions.

use std::fs;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::frames::{judge_payload, raw_query, with_edns};
use dnsxdp_tests::{
    Hook, Marker, Message, RecordType, Resolver, ResponseCode, given, scenarios, tools,
};

use crate::bed::Bed;

const LEVELS: [&str; 3] = ["pod-a", "headless", "cluster"];

scenarios! {
    {
        native_xdp: given(Hook::NativeXdp),
        generic_xdp: given(Hook::GenericXdp),
        tc: given(Hook::Tc),
    }
    every_case_holds_at_pod_a,
    every_case_holds_at_headless,
    every_case_holds_at_cluster,
}

fn every_case_holds_at_pod_a(hook: Hook) -> Result<()> {
    check_all(hook, 0)
}

fn every_case_holds_at_headless(hook: Hook) -> Result<()> {
    check_all(hook, 1)
}

fn every_case_holds_at_cluster(hook: Hook) -> Result<()> {
    check_all(hook, 2)
}

/// `level` is an index into [`LEVELS`].
fn check_all(hook: Hook, level: usize) -> Result<()> {
    let table = fs::read_to_string(tools::cases().join("expected.tsv"))?;
    let rows: Vec<_> = table.lines().skip(1).collect();
    assert!(rows.len() > 70);
    let mut failures = Vec::new();
    let bed = Bed::start(hook, &["--answer", LEVELS[level]])?;
    // Without offload, the client's kernel verifies each reply's checksum.
    for offload in [true, false] {
        bed.client.set_offload(offload)?;
        for (family, dns) in [("IPv4", bed.client.dns()), ("IPv6", bed.client.dns6())] {
            for row in &rows {
                if let Err(error) = check(&bed, &dns, level, row) {
                    failures.push(format!("{family}, offload {offload}: {row:.90}: {error:#}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn check(bed: &Bed, dns: &Resolver, level: usize, row: &str) -> Result<()> {
    let fields: Vec<_> = row.split('\t').collect();
    let [_, name, kind, limit, answered_from, status, data] = fields[..].try_into()?;
    let mut query = raw_query(
        name.split('.').map(str::as_bytes),
        kind.parse::<RecordType>()?.into(),
    );
    if limit != "512" {
        query = with_edns(query, limit.parse()?, &[]);
    }
    let reply = dns.exchange(&query)?;
    let due = LEVELS
        .iter()
        .position(|from| *from == answered_from)
        .is_some_and(|from| level >= from);

    if Marker::sent(&Message::from_vec(&reply)?) {
        ensure!(
            bed.marker.take_datagrams() == [query],
            "it changed on its way"
        );
        ensure!(!due, "it was passed");
        return Ok(());
    }
    ensure!(due || answered_from == "either", "it was answered");
    let reply = judge_payload(&query, &reply)?;
    let got = match (reply.metadata.response_code, reply.answers.len()) {
        (ResponseCode::NoError, 0) => "NODATA",
        (ResponseCode::NoError, _) => "NOERROR",
        (ResponseCode::NXDomain, 0) => "NXDOMAIN",
        _ => "neither",
    };
    ensure!(got == status, "the status is {got}");
    ensure!(
        reply.all_sections().all(|record| record.ttl == 30),
        "a TTL is wrong"
    );
    if reply.answers.is_empty() {
        let soa = reply.authorities.first().context("no SOA")?.to_string();
        let start = "cluster.local. 30 IN SOA ns.dns.cluster.local. hostmaster.cluster.local. ";
        ensure!(
            soa.starts_with(start) && soa.ends_with(" 7200 1800 86400 30"),
            "{soa}"
        );
        return Ok(());
    }
    let mut records: Vec<_> = reply
        .answers
        .iter()
        .map(|record| record.data.to_string())
        .collect();
    records.sort();
    ensure!(records.join(",") == data, "the records are {records:?}");
    Ok(())
}

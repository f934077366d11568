//! The shortcut leaves any doubt to the full path, so a fault in it could show only as slowness.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use aya::maps::PerCpuArray;
use dnsxdp::kernel::{Kernel, Outcome, Role, Roles};
use dnsxdp::zone::{Level, Record, RecordKey};
use dnsxdp_ebpf::responder::Scratch;
use dnsxdp_tests::RecordType::{A, AAAA};
use dnsxdp_tests::dns::addresses;
use dnsxdp_tests::frames::{Envelope, with_edns};
use dnsxdp_tests::{DNS_V4, DNS_V6};

use crate::model::{Model, WEB};
use crate::{ENTRIES, Entry, admit, ask, ask_counted, config, frame, outcome, query, run, start};

/// Whether the full path has run since the last call. Nothing else writes the scratch memory.
fn full_path_has_run(kernel: &mut Kernel) -> Result<bool> {
    const CLEAR: [u8; size_of::<Scratch>()] = [0; _];
    let map = kernel.programs.ebpf.map_mut("scratch").context("no map")?;
    let mut map = PerCpuArray::try_from(map)?;
    let cpus = map.get(&0, 0)?;
    map.set(0, vec![CLEAR; cpus.len()].try_into()?, 0)?;
    Ok(cpus.iter().any(|memory| *memory != CLEAR))
}

#[test]
fn the_usual_queries_take_the_shortcut_at_every_length() -> Result<()> {
    let mut kernel = start(&config(Level::Cluster))?;
    let mut to_a_pod = Envelope::IPV4;
    to_a_pod.destination = "10.244.0.5:53".parse()?;
    let served = [DNS_V4.into(), DNS_V6.into(), to_a_pod.destination.ip()];
    let served = BTreeMap::from(served.map(|address| (address, Roles::PodsAndUplinks)));
    kernel.control.set_dns_addresses(&served)?;

    for (len, role) in (1..=54).zip([Role::Pod, Role::Uplink].into_iter().cycle()) {
        admit(&mut kernel, role, 1500)?;
        let (known, unknown) = ("k".repeat(len.into()), "u".repeat(len.into()));
        let address = Ipv4Addr::new(10, 255, 255, len);
        let record = Record::Addresses {
            v4: vec![address],
            v6: vec![],
        };
        let owner = RecordKey::Addresses(known.parse()?);
        kernel.records.set(&owner, Some(&record))?;

        for (stem, kind, due, expected) in [
            (&known, A, Outcome::Records, &[IpAddr::V4(address)][..]),
            (&known, AAAA, Outcome::NoData, &[]),
            (&unknown, A, Outcome::NxDomain, &[]),
        ] {
            let plain = query(&format!("{stem}.cluster.local"), kind);
            let edns = with_edns(plain.clone(), 1232, &[]);
            let frames = [
                Envelope::IPV4.around(&plain),
                Envelope::IPV4.around(&edns),
                to_a_pod.around(&plain),
            ];
            for (frame, entry) in frames
                .iter()
                .flat_map(|it| ENTRIES.map(|entry| (it, entry)))
            {
                let (outcome, reply) = ask_counted(&mut kernel, entry, frame)?;
                assert_eq!(outcome, Some(due), "{stem} {kind} {entry:?}");
                assert_eq!(addresses(&reply.context("no reply")?), expected);
                assert!(!full_path_has_run(&mut kernel)?, "{stem} {kind} {entry:?}");
            }
        }
    }

    let capitals = outcome(&mut kernel, &frame("k.Cluster.local", A))?;
    assert_eq!(capitals, Some(Outcome::Records));
    assert!(full_path_has_run(&mut kernel)?);
    Ok(())
}

#[test]
fn nearly_all_names_take_the_shortcut_after_the_fast_table_has_grown() -> Result<()> {
    const NAMES: u32 = 10_500;
    let mut kernel = start(&config(Level::PodA))?;
    let stem = |number| format!("pod-{number}.a.b.svc");
    for number in 0..NAMES {
        let record = Record::Addresses {
            v4: vec![(0x0a00_0000 + number).into()],
            v6: vec![],
        };
        let owner = RecordKey::Addresses(stem(number).parse()?);
        kernel.records.set(&owner, Some(&record))?;
    }
    let (mut slow, mut reply) = (0, [0; 256]);
    for number in 0..NAMES {
        let query = frame(&format!("{}.cluster.local", stem(number)), A);
        assert!(run(&mut kernel.programs, Entry::Xdp, &query, &mut reply)?.is_some());
        slow += u32::from(full_path_has_run(&mut kernel)?);
    }
    assert!(slow < NAMES / 500, "{slow}");
    Ok(())
}

#[test]
fn a_usual_query_with_any_one_bit_flipped_passes_or_is_rightly_answered() -> Result<()> {
    let model = Model::new();
    let mut kernel = model.start(Level::Cluster)?;
    let flips = |bytes: Vec<u8>| {
        (0..bytes.len() * 8).map(move |bit| {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            flipped
        })
    };
    let mut answered = 0;
    for (name, kind) in [(WEB, A), (WEB, AAAA), ("a.no.such.svc.cluster.local", A)] {
        for message in [query(name, kind), with_edns(query(name, kind), 512, &[])] {
            let damaged = flips(Envelope::IPV4.around(&message));
            let checksummed = flips(message).map(|it| Envelope::IPV4.around(&it));
            for frame in damaged.chain(checksummed) {
                for entry in ENTRIES {
                    let reply = ask(&mut kernel, entry, &frame);
                    if let Some(reply) = reply.with_context(|| format!("{frame:02x?}"))? {
                        model.check(&reply)?;
                        answered += 1;
                    }
                }
            }
        }
    }
    // Some flips leave a valid query, such as those in the id.
    assert!(answered > 1000, "{answered}");
    Ok(())
}

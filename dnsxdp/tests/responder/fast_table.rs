//! The fast table leaves any doubt to the hash maps, so a fault in it could show only as slowness.

use std::mem::offset_of;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use aya::maps::PerCpuArray;
use dnsxdp::kernel::{Inspector, Kernel};
use dnsxdp::zone::{Level, Record, RecordKey, ReplyStyle};
use dnsxdp_ebpf::responder::{CpuMemory, Query};
use dnsxdp_tests::Bpffs;
use dnsxdp_tests::RecordType::{A, AAAA};
use dnsxdp_tests::dns::addresses;
use dnsxdp_tests::frames::{Envelope, with_edns};

use crate::model::{Model, WEB, name_of_length, name_with};
use crate::{
    ENTRIES, Entry, TTL, ask, config, empty_fast_table, frame, outcome, query, run, start,
};

/// Whether the hash maps were consulted since the last call. Nothing else writes the working memory
/// past its query.
fn left_the_fast_table(kernel: &mut Kernel) -> Result<bool> {
    const START: usize = offset_of!(CpuMemory, query) + size_of::<Query>();
    const CLEAR: [u8; size_of::<CpuMemory>()] = [0; _];
    let map = kernel.programs.ebpf.map_mut("scratch").context("no map")?;
    let mut map = PerCpuArray::try_from(map)?;
    let cpus = map.get(&0, 0)?;
    map.set(0, vec![CLEAR; cpus.len()].try_into()?, 0)?;
    Ok(cpus.iter().any(|memory| memory[START..] != CLEAR[START..]))
}

#[test]
fn names_of_every_length_are_answered_from_the_fast_table_however_they_are_asked() -> Result<()> {
    for domain in ["c", "cluster.local", "k8s.prod.example.com"] {
        let mut kernel = start(&config(Level::Cluster))?;
        (kernel.records).configure(&domain.parse()?, &ReplyStyle::coredns(TTL))?;
        for len in 1..253 - domain.len() {
            let letter = |at| {
                if at % 50 == 49 && at + 1 < len {
                    '.'
                } else {
                    'k'
                }
            };
            let stem: String = (0..len).map(letter).collect();
            let v4: Vec<_> = (0..=len % 3)
                .map(|host| Ipv4Addr::from_bits(0x0a00_0001 << host))
                .collect();
            let record = Record::Addresses {
                v4: v4.clone(),
                v6: vec![],
            };
            (kernel.records).set(&RecordKey::Addresses(stem.parse()?), Some(&record))?;

            let name = format!("{stem}.{domain}");
            for (kind, expected) in [(A, &v4[..]), (AAAA, &[])] {
                let plain = query(&name, kind);
                let with = |options| with_edns(plain.clone(), 1232, options);
                let frames = [
                    Envelope::IPV4.around(&plain),
                    Envelope::IPV4.around(&query(&name.to_uppercase(), kind)),
                    Envelope::IPV4.around(&with(&[])),
                    Envelope::IPV6.around(&with(&[(10, b"a cookie")])),
                    Envelope::IPV4.around(&with(&[(12, &[0; 37])])),
                ];
                for (frame, entry) in frames.iter().zip(ENTRIES.into_iter().cycle().skip(len)) {
                    let reply = ask(&mut kernel, entry, frame)?;
                    let reply = reply.with_context(|| format!("{name} {kind} passes"))?;
                    assert_eq!(addresses(&reply), expected, "{name} {kind}");
                }
            }
            assert!(!left_the_fast_table(&mut kernel)?, "{name}");
        }
        outcome(&mut kernel, &frame(&format!("absent.{domain}"), A))?;
        assert!(left_the_fast_table(&mut kernel)?);
    }
    Ok(())
}

#[test]
fn nearly_all_names_are_in_the_fast_table_after_it_has_grown() -> Result<()> {
    const NAMES: u32 = 20_000;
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
        slow += u32::from(left_the_fast_table(&mut kernel)?);
    }
    assert!(slow < NAMES / 500, "{slow}");
    Ok(())
}

#[test]
fn a_name_that_the_fast_table_lacks_gets_the_same_answers_from_the_hash_maps() -> Result<()> {
    let (model, bpffs) = (Model::new(), Bpffs::new()?);
    let mut kernel = model.start(Level::Cluster)?;
    kernel.pins.pin(&bpffs.path())?;
    empty_fast_table(&Inspector::open(&bpffs.path())?)?;
    for name in [
        WEB.into(),
        name_with(4, 1),
        name_with(28, 16),
        name_of_length(253),
    ] {
        for (kind, entry) in [A, AAAA]
            .into_iter()
            .flat_map(|it| ENTRIES.map(|entry| (it, entry)))
        {
            let asked = Envelope::IPV4.around(&with_edns(query(&name, kind), 1232, &[]));
            model.check(&ask(&mut kernel, entry, &asked)?.context(name.clone())?)?;
            assert!(left_the_fast_table(&mut kernel)?, "{name}");
        }
    }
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

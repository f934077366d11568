//! Any packet is either passed unchanged or rightly answered.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use dnsxdp::zone::Level;
use dnsxdp_tests::frames::{Envelope, with_edns};
use dnsxdp_tests::{RecordType, seed, soak};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::model::Model;
use crate::{ENTRIES, ask, query};

#[derive(Clone, Debug)]
enum Damage {
    Set(Index, u8),
    Flip(Index, u8),
    Insert(Index, u8),
    Remove(Index),
    Cut(Index),
}

impl Damage {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let len = bytes.len();
        match self {
            _ if len == 0 => {}
            Self::Set(at, byte) => bytes[at.index(len)] = *byte,
            Self::Flip(at, bit) => bytes[at.index(len)] ^= 1 << bit,
            Self::Insert(at, byte) => bytes.insert(at.index(len + 1), *byte),
            Self::Remove(at) => drop(bytes.remove(at.index(len))),
            Self::Cut(at) => bytes.truncate(at.index(len)),
        }
    }
}

fn damage() -> impl Strategy<Value = Vec<Damage>> {
    let byte = || prop_oneof![any::<u8>(), select(&b"\0\x01\x03\x3f\x40\x7f\xc0._-"[..])];
    let one = prop_oneof![
        3 => (any::<Index>(), byte()).prop_map(|(at, byte)| Damage::Set(at, byte)),
        3 => (any::<Index>(), 0..8u8).prop_map(|(at, bit)| Damage::Flip(at, bit)),
        1 => (any::<Index>(), byte()).prop_map(|(at, byte)| Damage::Insert(at, byte)),
        1 => any::<Index>().prop_map(Damage::Remove),
        1 => any::<Index>().prop_map(Damage::Cut),
    ];
    prop_oneof![Just(vec![]), vec(one, 1..3)]
}

/// A question that has an answer, in any envelope and case, and whether the answer is sure to fit.
fn question(model: &Model) -> impl Strategy<Value = (Vec<u8>, bool)> + use<> {
    let known = model
        .expected
        .iter()
        .map(|((name, kind), (answers, _))| (name.clone(), *kind, answers.len() < 6));
    let (long, short): (Vec<_>, Vec<_>) = known.partition(|(name, ..)| name.starts_with('x'));
    let denied = ("[a-z_]{1,9}(\\.[a-z]{1,20}){1,3}\\.q(\\.svc)?\\.cluster\\.local")
        .prop_map(|name| (name, RecordType::A, true));
    let option = (select(&[3u16, 10, 12][..]), vec(any::<u8>(), 0..20));
    let edns = prop::option::of((any::<u16>(), vec(option, 0..4)));
    let asked = prop_oneof![select(long), select(short), denied];
    // The shortcut takes only lower case.
    let capitals = prop_oneof![Just(0), any::<u64>()];
    (asked, capitals, any::<[u8; 2]>(), edns).prop_map(
        |((name, kind, fits), capitals, id, edns)| {
            let case = |(at, c): (usize, char)| {
                if capitals >> (at % 64) & 1 == 1 {
                    c.to_ascii_uppercase()
                } else {
                    c
                }
            };
            let mut query = query(&name.char_indices().map(case).collect::<String>(), kind);
            query[..2].copy_from_slice(&id);
            if let Some((size, options)) = edns {
                let options: Vec<_> = options
                    .iter()
                    .map(|(code, data)| (*code, &data[..]))
                    .collect();
                query = with_edns(query, size, &options);
            }
            (query, fits)
        },
    )
}

fn envelope() -> impl Strategy<Value = Envelope> {
    (any::<bool>(), prop::option::of(0..4096u16), 1..=u16::MAX).prop_map(|(ipv6, vlan, port)| {
        let mut envelope = if ipv6 { Envelope::IPV6 } else { Envelope::IPV4 };
        envelope.source.set_port(port);
        Envelope { vlan, ..envelope }
    })
}

#[test]
fn soak_any_packet_is_passed_unchanged_or_rightly_answered() -> Result<()> {
    let model = Model::new();
    let kernel = RefCell::new(model.start(Level::Cluster)?);
    let check = |((mut query, fits), envelope, inner, outer): (
        (Vec<u8>, bool),
        Envelope,
        Vec<Damage>,
        Vec<Damage>,
    )| {
        for damage in &inner {
            damage.apply(&mut query);
        }
        let mut frame = envelope.around(&query);
        for damage in &outer {
            damage.apply(&mut frame);
        }
        // The kernel refuses a test packet without room for its IP header.
        frame.resize(frame.len().max(60), 0);
        for entry in ENTRIES {
            match ask(&mut kernel.borrow_mut(), entry, &frame)? {
                Some(reply) => model.check(&reply)?,
                None => ensure!(
                    !fits || !inner.is_empty() || !outer.is_empty(),
                    "it was passed"
                ),
            }
        }
        Ok(())
    };
    let mut runner = TestRunner::new(Config {
        cases: if soak() { 1_000_000 } else { 10_000 },
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        ..Config::default()
    });
    let packets = (question(&model), envelope(), damage(), damage());
    let result = runner.run(&packets, |packet| {
        check(packet).map_err(|error| TestCaseError::fail(format!("{error:#}")))
    });
    result.map_err(|error| anyhow::anyhow!("{error}"))
}

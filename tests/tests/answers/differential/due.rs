//! Which questions the kernel must answer.

use dnsxdp_tests::RecordType::{A, AAAA, PTR, SRV};
use dnsxdp_tests::objects::Kind;
use dnsxdp_tests::{Message, ResponseCode};
use hickory_proto::rr::{Name, RData, Record};

use super::question::{Question, reverse};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    PodA,
    Headless,
    Cluster,
    /// With `--deny deduced`, under which a name is denied from its first query on.
    Deducing,
}

/// The lowest level that must answer, going by the documented rules and by CoreDNS's reply.
pub fn due_from(world: &World, question: &Question, reply: &Message) -> Option<Level> {
    if !question.plain || reply.metadata.truncation || most_bytes(question, reply) > question.limit
    {
        return None;
    }
    let exists = reply.metadata.response_code == ResponseCode::NoError;
    let has_records = !reply.answers.is_empty();
    // A pod's name with a dot can't be asked for, and the kernel doesn't point at it either.
    let plain_targets = || {
        reply.answers.iter().filter_map(target).all(|name| {
            let name = name.to_lowercase().to_ascii();
            matches!(name.split('.').collect::<Vec<_>>()[..],
                [_, service, namespace, "svc", "cluster", "local", ""]
                    if world.kind(namespace, service) == Some(&Kind::Headless))
        })
    };
    if question.kind == PTR {
        // CoreDNS also takes other spellings, such as `00` for `0`.
        let address = reply.queries[0].name().parse_arpa_name().ok()?.addr();
        return (question.name == reverse(address) && has_records && plain_targets())
            .then_some(Level::Headless);
    }

    let labels: Vec<_> = question
        .name
        .strip_suffix(".cluster.local")?
        .split('.')
        .collect();
    let denial = matches!(question.kind, A | AAAA | SRV).then_some(Level::Deducing);
    let (before, kind) = match labels[..] {
        // CoreDNS's own name, and the two Services that the world lacks.
        ["ns", "dns", ..] | [.., "kubernetes" | "kube-dns", _, "svc"] => return None,
        [ref before @ .., service, namespace, "svc"] => match world.kind(namespace, service) {
            Some(kind) => (before, kind),
            None => return denial,
        },
        [.., "svc" | "pod"] => return None,
        [.., last] if last.starts_with("dns") => return None,
        _ => return denial,
    };
    let is_port = |port: &str, protocol: &str| {
        port.len() > 1 && port.starts_with('_') && matches!(protocol, "_tcp" | "_udp" | "_sctp")
    };
    match (kind, before, question.kind) {
        _ if !exists => None,
        (Kind::ClusterIp(_), [], A | AAAA) => Some(Level::Cluster),
        (Kind::Headless, [_], A) if has_records => Some(Level::PodA),
        (Kind::Headless, [] | [_], A | AAAA) => Some(Level::Headless),
        (Kind::Headless, [], SRV) if has_records && plain_targets() => Some(Level::Headless),
        (Kind::Headless, [port, protocol], SRV)
            if is_port(port, protocol) && has_records && plain_targets() =>
        {
            Some(Level::Headless)
        }
        _ => None,
    }
}

fn target(record: &Record) -> Option<&Name> {
    match &record.data {
        RData::SRV(srv) => Some(&srv.target),
        RData::PTR(ptr) => Some(&ptr.0),
        _ => None,
    }
}

/// The reply's size if only the answers' owners and the SOA are compressed.
fn most_bytes(question: &Question, reply: &Message) -> usize {
    let wire = |name: &Name| name.len() + 1;
    let data = |record: &Record| match &record.data {
        RData::A(_) => 4,
        RData::AAAA(_) => 16,
        RData::SOA(_) => 42,
        _ => 6 + target(record).map_or(0, wire),
    };
    let answers = reply
        .answers
        .iter()
        .chain(&reply.authorities)
        .map(|r| 12 + data(r));
    let additionals = reply
        .additionals
        .iter()
        .map(|r| wire(&r.name) + 10 + data(r));
    question.bytes.len() + answers.chain(additionals).sum::<usize>()
}

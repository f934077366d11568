//! What counts as the same reply.

use dnsxdp_tests::Message;
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use hickory_proto::rr::{RData, Record};

/// Decodes a reply of CoreDNS. Its echo of EDNS padding points into a receive buffer that the next
/// query may overwrite, so the zeros that were sent are put back.
pub fn decode_reference(bytes: &[u8]) -> anyhow::Result<Message> {
    let mut reply = Message::from_vec(bytes)?;
    if let Some(edns) = &mut reply.edns {
        for option in &mut edns.options_mut().options {
            if let (EdnsCode::Padding, EdnsOption::Unknown(_, padding)) = option {
                padding.fill(0);
            }
        }
    }
    Ok(reply)
}

/// Replies must be equal apart from order, compression and the SOA's serial. The question and the
/// answers' owners must have the same letter case too.
pub fn same(ours: &Message, theirs: &Message) -> bool {
    let asked = theirs.queries[0].name();
    ours.metadata == theirs.metadata
        && ours.queries == theirs.queries
        && ours.queries[0].name().eq_case(asked)
        && (ours.answers.iter()).all(|record| record.name != *asked || record.name.eq_case(asked))
        && ours.edns == theirs.edns
        && same_records(&ours.answers, &theirs.answers)
        && same_records(&ours.authorities, &theirs.authorities)
        && same_records(&ours.additionals, &theirs.additionals)
}

fn same_records(ours: &[Record], theirs: &[Record]) -> bool {
    let mut left: Vec<_> = theirs.iter().collect();
    let all_found = ours.iter().all(|record| {
        let found = left.iter().position(|other| same_record(record, other));
        found.map(|index| left.swap_remove(index)).is_some()
    });
    all_found && left.is_empty()
}

fn same_record(ours: &Record, theirs: &Record) -> bool {
    let same_data = match (&ours.data, &theirs.data) {
        (RData::SOA(ours), RData::SOA(theirs)) => {
            let mut ours = ours.clone();
            ours.serial = theirs.serial;
            ours == *theirs
        }
        (ours, theirs) => ours == theirs,
    };
    same_data
        && (ours.ttl, ours.dns_class, &ours.name) == (theirs.ttl, theirs.dns_class, &theirs.name)
}

/// Like [`same`], but each of our TTLs may have been counted down.
pub fn same_but_older(ours: &Message, theirs: &Message) -> bool {
    let with_ttl = |reply: &Message, ttl| {
        let mut reply = reply.clone();
        let sections = [
            &mut reply.answers,
            &mut reply.authorities,
            &mut reply.additionals,
        ];
        sections.into_iter().flatten().for_each(|it| it.ttl = ttl);
        reply
    };
    let lowest = theirs.all_sections().map(|record| record.ttl).min();
    ours.all_sections()
        .all(|record| record.ttl > 0 && Some(record.ttl) <= lowest)
        && same(&with_ttl(ours, 0), &with_ttl(theirs, 0))
}

//! Reads records back out of the maps.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use dnsxdp_ebpf::layout::{
    self, Addresses, Answer, CacheUse, Entry, EntryKey, LargeAnswer, LargeRecord, Pointer,
    Prebuilt, answer_key,
};
use dnsxdp_ebpf::responder::{RECORD_HEADER, TYPE_PTR, TYPE_SRV};
use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use super::inspector::Inspector;
use crate::kernel::encode;
use crate::kernel::fast_table::FastTable;
use crate::kernel::pins::FAST_TABLE;
use crate::kernel::tables::{Table, Value};

/// The records of one name and type, and the element that holds them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordSet {
    /// Without a final dot.
    pub name: String,
    pub kind: RecordType,
    pub ttl: u32,
    /// Each record's data as in a zone file. Empty if the name has addresses of the other family
    /// only.
    pub data: Vec<String>,
    pub map: &'static str,
    pub key: u64,
    pub source: Source,
}

/// Whether the fast table, which the responder tries first, holds a record set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It doesn't, or holds another.
    Table,
    /// It holds the same as `records`.
    Both,
    /// It holds this, and `records` another or none. That is a fault, if it lasts.
    FastTable,
}

/// A reply of the cluster's DNS that the responder serves from `cache`.
pub struct CachedReply {
    /// Without a final dot.
    pub name: String,
    pub kind: RecordType,
    /// With the TTLs that a client would get now.
    pub reply: Message,
    pub left: Duration,
}

/// The maps as they were pinned when it was opened. The agent replaces a map that is full, so open it
/// anew for each look.
pub struct Contents<'a> {
    inspector: &'a Inspector,
    small: Table<layout::Record>,
    large: Table<LargeRecord>,
    pointers: Table<Pointer>,
    answers: Table<Answer>,
    large_answers: Table<LargeAnswer>,
    fast: FastTable,
}

impl<'a> Contents<'a> {
    pub fn open(inspector: &'a Inspector) -> Result<Self> {
        Ok(Self {
            inspector,
            small: open(inspector)?,
            large: open(inspector)?,
            pointers: open(inspector)?,
            answers: open(inspector)?,
            large_answers: open(inspector)?,
            fast: inspector.fast_table()?,
        })
    }

    /// Every record set, ordered so that the names under one Service stand together.
    pub fn all(&self) -> Result<Vec<RecordSet>> {
        let mut sets = Vec::new();
        let entries = self
            .fast
            .all()
            .filter(|it| it.0.kind() == EntryKey::ADDRESSES);
        let mut entries: HashMap<_, _> = entries
            .map(|(_, entry)| (self.fast.seed.hash(entry.name()), entry))
            .collect();
        let mut keys = self.small.keys()?;
        keys.extend(entries.keys());
        for key in keys {
            let mut own = self.addresses(key)?;
            if let Some(entry) = entries.remove(&key) {
                self.add_entry(&mut own, key, &entry);
                // The name may have changed since its entry was read.
                if own.iter().any(|set| set.source == Source::FastTable) {
                    own = self.of(&encode::dotted(entry.name()))?;
                    own.retain(|set| set.kind.is_ip_addr());
                }
            }
            sets.extend(own);
        }
        for key in self.large_answers.keys()? {
            sets.extend(self.large_answers.prebuilt(key)?);
        }
        for key in self.pointers.keys()? {
            sets.extend(self.pointers.prebuilt(key)?);
        }
        for key in self.answers.keys()? {
            sets.extend(self.answers.prebuilt(key)?);
        }
        sets.sort_by(|a, b| a.name.rsplit('.').cmp(b.name.rsplit('.')));
        Ok(sets)
    }

    /// The record sets of `name`, which is fully qualified and in lower case.
    pub fn of(&self, name: &str) -> Result<Vec<RecordSet>> {
        let key = self.inspector.key(name);
        let mut sets = self.addresses(key)?;
        if let Some((_, entry)) = self.fast.find(EntryKey::new(key, EntryKey::ADDRESSES)) {
            self.add_entry(&mut sets, key, &entry);
        }
        sets.extend(self.pointers.prebuilt(key)?);
        for kind in [TYPE_SRV, TYPE_PTR] {
            sets.extend(self.answers.prebuilt(answer_key(key, kind))?);
            sets.extend(self.large_answers.prebuilt(answer_key(key, kind))?);
        }
        // Another name may have the same hash.
        sets.retain(|set| set.name == name);
        Ok(sets)
    }

    /// The number of entries in `services`. That map holds only hashes, so it has no names to list.
    pub fn services(&self) -> Result<usize> {
        Ok(open::<u8>(self.inspector)?.keys()?.len())
    }

    /// The cached replies that are in force: those that have not expired and, of the denials, those
    /// of names whose Service doesn't exist. They are ordered like [`all`](Self::all).
    pub fn cached(&self) -> Result<Vec<CachedReply>> {
        let services = open::<u8>(self.inspector)?;
        let mut replies = Vec::new();
        let entries = self.fast.all();
        for cached in entries.filter_map(|(key, entry)| self.inspector.cached(key, &entry)) {
            let seconds = cached.left.as_millis().div_ceil(1000).try_into()?;
            let (Some(reply), Some(query)) = (cached.entry.message(seconds), cached.entry.query())
            else {
                continue;
            };
            let name = query.name().to_ascii().trim_end_matches('.').to_owned();
            let has_service = services.get(cached.service)?.is_some();
            let overruled = cached.entry.usage() == CacheUse::Denial && has_service;
            if !overruled && !cached.left.is_zero() {
                let (kind, left) = (query.query_type(), cached.left);
                replies.push(CachedReply {
                    name,
                    kind,
                    reply,
                    left,
                });
            }
        }
        replies.sort_by(|a, b| {
            a.name
                .rsplit('.')
                .cmp(b.name.rsplit('.'))
                .then(a.kind.cmp(&b.kind))
        });
        Ok(replies)
    }

    /// Adds what an entry of the fast table says to what `records` holds under the same key.
    fn add_entry(&self, sets: &mut Vec<RecordSet>, key: u64, entry: &Entry) {
        let name = &*encode::dotted(entry.name());
        let families = [
            (RecordType::A, addresses_in::<4>(entry.records(0))),
            (RecordType::AAAA, addresses_in::<16>(entry.records(1))),
        ];
        for (kind, data) in families {
            let is_same =
                |set: &&mut RecordSet| (&*set.name, set.kind, &set.data) == (name, kind, &data);
            match sets.iter_mut().find(is_same) {
                Some(set) => set.source = Source::Both,
                None => sets.push(RecordSet {
                    name: name.to_owned(),
                    kind,
                    ttl: self.inspector.ttl(),
                    data,
                    map: FAST_TABLE,
                    key,
                    source: Source::FastTable,
                }),
            }
        }
    }

    fn addresses(&self, key: u64) -> Result<Vec<RecordSet>> {
        let ttl = self.inspector.ttl();
        Ok(match self.small.get(key)? {
            Some(record) if record.shape.large == 0 => families(&record, ttl, key),
            Some(_) => self
                .large
                .get(key)?
                .map(|record| families(&record, ttl, key))
                .unwrap_or_default(),
            None => Vec::new(),
        })
    }
}

/// The addresses of `N` bytes that end each of these records.
fn addresses_in<const N: usize>(records: &[u8]) -> Vec<String>
where
    IpAddr: From<[u8; N]>,
{
    let addresses = records
        .chunks(RECORD_HEADER + N)
        .filter_map(<[u8]>::last_chunk);
    addresses.map(|it| IpAddr::from(*it).to_string()).collect()
}

fn open<V: Value>(inspector: &Inspector) -> Result<Table<V>> {
    inspector.table(V::TABLE).map(Table)
}

impl<const NAME: usize, const BODY: usize> Table<Prebuilt<NAME, BODY>>
where
    Prebuilt<NAME, BODY>: Value,
{
    /// A body's compression pointers lead into the question, so it is decoded within a whole message.
    fn prebuilt(&self, key: u64) -> Result<Option<RecordSet>> {
        let Some(record) = self.get(key)? else {
            return Ok(None);
        };
        let (name, map) = (text(&record.name), Prebuilt::<NAME, BODY>::TABLE);
        let header = [0, 0, 0x80, 0, 0, 1, 0, record.shape.answers, 0, 0, 0, 0];
        let bytes = [
            &header[..],
            &encode::name(&name),
            &[0, 0, 0, 1],
            &record.body,
        ]
        .concat();
        let message =
            Message::from_vec(&bytes).with_context(|| format!("decoding {name:?} in `{map}`"))?;
        Ok(message.answers.first().map(|first| RecordSet {
            name,
            kind: first.record_type(),
            ttl: first.ttl,
            data: message
                .answers
                .iter()
                .map(|answer| answer.data.to_string())
                .collect(),
            map,
            key,
            source: Source::Table,
        }))
    }
}

fn families<const NAME: usize, const V4: usize, const V6: usize>(
    record: &Addresses<NAME, V4, V6>,
    ttl: u32,
    key: u64,
) -> Vec<RecordSet>
where
    Addresses<NAME, V4, V6>: Value,
{
    let set = |kind, data| RecordSet {
        name: text(&record.name),
        kind,
        ttl,
        data,
        map: Addresses::<NAME, V4, V6>::TABLE,
        key,
        source: Source::Table,
    };
    let v4 = record.ipv4.iter().take(record.shape.ipv4_count.into());
    let v6 = record.ipv6.iter().take(record.shape.ipv6_count.into());
    let v4 = v4.map(|octets| Ipv4Addr::from(*octets).to_string());
    let v6 = v6.map(|octets| Ipv6Addr::from(*octets).to_string());
    vec![
        set(RecordType::A, v4.collect()),
        set(RecordType::AAAA, v6.collect()),
    ]
}

fn text(name: &[i8]) -> String {
    let bytes = name.iter().take_while(|byte| **byte != 0);
    bytes.map(|byte| char::from(byte.cast_unsigned())).collect()
}

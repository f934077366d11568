//! Reads records back out of the maps.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail};
use aya::Pod;
use aya::maps::{HashMap, MapData, MapError};
use dnsxdp_ebpf::layout::{self, Addresses, Answer, LargeRecord, Pointer, Prebuilt, answer_key};
use dnsxdp_ebpf::responder::{TYPE_PTR, TYPE_SRV};
use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use super::{Inspector, encode};
use crate::zone::{MAX_V4, MAX_V6};

/// The records of one name and type, and the element that holds them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordSet {
    /// Without a final dot.
    pub name: String,
    pub kind: RecordType,
    pub ttl: u32,
    /// As in a zone file. Empty if the name has addresses of the other family only.
    pub data: Vec<String>,
    /// There are more addresses than any reply takes, so the query passes.
    pub overflows: bool,
    pub map: &'static str,
    pub key: u64,
}

pub struct Contents<'a> {
    inspector: &'a Inspector,
    small: Table<layout::Record>,
    large: Table<LargeRecord>,
    pointers: Table<Pointer>,
    answers: Table<Answer>,
}

impl<'a> Contents<'a> {
    pub fn open(inspector: &'a Inspector) -> Result<Self> {
        Ok(Self {
            inspector,
            small: Table::open(inspector, "records")?,
            large: Table::open(inspector, "large_records")?,
            pointers: Table::open(inspector, "pointers")?,
            answers: Table::open(inspector, "answers")?,
        })
    }

    /// Ordered so that the names under one Service stand together.
    pub fn all(&self) -> Result<Vec<RecordSet>> {
        let mut sets = Vec::new();
        for key in self.small.keys()? {
            sets.extend(self.addresses(key)?);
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

    /// The sets of a whole name in lower case.
    pub fn of(&self, name: &str, domain: &str) -> Result<Vec<RecordSet>> {
        let stem = |suffix| name.strip_suffix(suffix)?.strip_suffix('.');
        let Some(stem) = stem(domain).or(stem("arpa")) else {
            return Ok(Vec::new());
        };
        let key = self.inspector.key(stem);
        let mut sets = self.addresses(key)?;
        sets.extend(self.pointers.prebuilt(key)?);
        for kind in [TYPE_SRV, TYPE_PTR] {
            sets.extend(self.answers.prebuilt(answer_key(key, kind))?);
        }
        // Another name may have the same hash.
        sets.retain(|set| set.name == name);
        Ok(sets)
    }

    /// The size of the set of names under which nothing is denied. It holds only their hashes.
    pub fn services(&self) -> Result<usize> {
        Ok(Table::<u8>::open(self.inspector, "services")?.keys()?.len())
    }

    fn addresses(&self, key: u64) -> Result<Vec<RecordSet>> {
        let ttl = self.inspector.ttl();
        Ok(match self.small.get(key)? {
            Some(record) if record.shape.large == 0 => families(&record, ttl, self.small.name, key),
            Some(_) => self
                .large
                .get(key)?
                .map(|record| families(&record, ttl, self.large.name, key))
                .unwrap_or_default(),
            None => Vec::new(),
        })
    }
}

struct Table<V> {
    name: &'static str,
    map: HashMap<MapData, u64, V>,
}

impl<V: Pod + PartialEq> Table<V> {
    fn open(inspector: &Inspector, name: &'static str) -> Result<Self> {
        Ok(Self {
            name,
            map: inspector.table(name)?,
        })
    }

    /// A set, since the kernel starts over when the key that the walk stands on is deleted.
    fn keys(&self) -> Result<BTreeSet<u64>> {
        self.map
            .keys()
            .collect::<Result<_, _>>()
            .with_context(|| format!("listing `{}`", self.name))
    }

    /// An element can be reused while it is being copied, so this reads until two copies agree.
    fn get(&self, key: u64) -> Result<Option<V>> {
        let read = || match self.map.get(&key, 0) {
            Err(MapError::KeyNotFound) => Ok(None),
            value => value
                .map(Some)
                .with_context(|| format!("reading `{}`", self.name)),
        };
        for _ in 0..100 {
            let value = read()?;
            if value == read()? {
                return Ok(value);
            }
        }
        bail!("an element of `{}` changes too fast to be read", self.name)
    }
}

impl<const NAME: usize, const BODY: usize> Table<Prebuilt<NAME, BODY>>
where
    Prebuilt<NAME, BODY>: Pod,
{
    /// The body points into its question, so it is decoded as part of a whole message.
    fn prebuilt(&self, key: u64) -> Result<Option<RecordSet>> {
        let Some(record) = self.get(key)? else {
            return Ok(None);
        };
        let name = text(&record.name);
        let header = [0, 0, 0x80, 0, 0, 1, 0, record.shape.answers, 0, 0, 0, 0];
        let bytes = [
            &header[..],
            &encode::name(&name),
            &[0, 0, 0, 1],
            &record.body,
        ]
        .concat();
        let message = Message::from_vec(&bytes)
            .with_context(|| format!("decoding {name:?} in `{}`", self.name))?;
        Ok(message.answers.first().map(|first| RecordSet {
            name,
            kind: first.record_type(),
            ttl: first.ttl,
            data: message
                .answers
                .iter()
                .map(|answer| answer.data.to_string())
                .collect(),
            overflows: false,
            map: self.name,
            key,
        }))
    }
}

fn families<const NAME: usize, const V4: usize, const V6: usize>(
    record: &Addresses<NAME, V4, V6>,
    ttl: u32,
    map: &'static str,
    key: u64,
) -> Vec<RecordSet> {
    let set = |kind, data| RecordSet {
        name: text(&record.name),
        kind,
        ttl,
        data,
        overflows: false,
        map,
        key,
    };
    let v4 = record.ipv4.iter().take(record.shape.ipv4_count.into());
    let v6 = record.ipv6.iter().take(record.shape.ipv6_count.into());
    vec![
        RecordSet {
            overflows: usize::from(record.shape.ipv4_count) > MAX_V4,
            ..set(
                RecordType::A,
                v4.map(|octets| Ipv4Addr::from(*octets).to_string())
                    .collect(),
            )
        },
        RecordSet {
            overflows: usize::from(record.shape.ipv6_count) > MAX_V6,
            ..set(
                RecordType::AAAA,
                v6.map(|octets| Ipv6Addr::from(*octets).to_string())
                    .collect(),
            )
        },
    ]
}

fn text(name: &[i8]) -> String {
    let bytes = name.iter().take_while(|byte| **byte != 0);
    bytes.map(|byte| char::from(byte.cast_unsigned())).collect()
}

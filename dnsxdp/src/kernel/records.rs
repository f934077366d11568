//! Keeps the maps of records equal to the zone.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, Result};
use dnsxdp_ebpf::layout::{self, Answer, Head, LargeRecord, Name, Pointer, Slot, Suffix};
use dnsxdp_ebpf::responder::{TYPE_PTR, TYPE_SRV};

use super::encode::{self, Body};
use super::front::{Front, slot_stem};
use super::mapping::{Mapping, setting};
use super::services::Services;
use super::table::Table;
use crate::zone::{Domain, Record, RecordKey, Zone, reverse_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Names with addresses.
    pub records: usize,
    pub capacity: usize,
    /// Records of any kind that found no room.
    pub left_out: usize,
}

/// An error from any method means that an outdated record may be left, so the agent must end.
pub struct Records {
    pub(super) settings: Arc<Mapping>,
    pub(super) seed: u64,
    pub(super) domain: Domain,
    pub(super) ttl: u32,
    pub(super) front: Front,
    pub(super) small: Table<layout::Record>,
    pub(super) large: Table<LargeRecord>,
    pub(super) pointers: Table<Pointer>,
    pub(super) answers: Table<Answer>,
    pub(super) services: Services,
}

impl Records {
    /// Records hold both, so [`resync`](Self::resync) afterwards. The domain may change only while
    /// there is no lease.
    pub fn configure(&mut self, domain: &Domain, ttl: u32) -> Result<()> {
        let suffix = Suffix::new(&encode::name(domain.as_str()));
        let suffix = suffix.context("the cluster's domain is longer than 126 characters")?;
        self.settings
            .set_flag(layout::flag::ODD_DOMAIN, suffix.is_odd());
        self.settings.write(setting!(domain), &suffix);
        // A lower TTL is never wrong.
        let ttl = ttl.min(u16::MAX.into());
        self.settings.set(setting!(ttl), ttl.into());
        (self.domain, self.ttl) = (domain.clone(), ttl);
        Ok(())
    }

    /// The kernel then denies names, but only while the set of Services is complete.
    pub fn allow_denials(&mut self, allowed: bool) {
        self.services.allow_denials(allowed);
    }

    pub fn denies(&self) -> bool {
        self.services.denies()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            records: self.small.len(),
            capacity: self.small.capacity(),
            left_out: self.small.left_out().len()
                + self.large.left_out().len()
                + self.pointers.left_out().len()
                + self.answers.left_out().len()
                + self.services.table.left_out().len(),
        }
    }

    /// The hash that an owner is filed under.
    pub fn key(&self, owner: &RecordKey) -> u64 {
        let hash = |stem: &str| layout::key(self.seed, &encode::labels(stem));
        match owner {
            RecordKey::Service(stem) | RecordKey::Addresses(stem) | RecordKey::Srv(stem) => {
                hash(stem.as_str())
            }
            RecordKey::Ptr(address) => hash(without_arpa(&reverse_name(*address))),
        }
    }

    /// Gives `owner` this record, or none.
    pub fn set(&mut self, owner: &RecordKey, record: Option<&Record>) -> Result<()> {
        self.set_under(self.key(owner), owner, record)
    }

    /// Makes the maps hold the zone and nothing else. A name that stays is served throughout.
    pub fn resync(&mut self, zone: &Zone) -> Result<()> {
        let was_empty = self.small.len() + self.services.table.len() == 0
            && self.pointers.len() + self.answers.len() + self.usage().left_out == 0;
        let mut kept: [Vec<u64>; 4] = Default::default();
        let [services, addresses, pointers, answers] = &mut kept;
        self.set_each(zone, |_, owner, key| {
            match owner {
                _ if was_empty => {}
                RecordKey::Service(_) => services.push(key),
                RecordKey::Addresses(_) => addresses.push(key),
                RecordKey::Srv(_) => answers.push(layout::answer_key(key, TYPE_SRV)),
                RecordKey::Ptr(_) => {
                    pointers.push(key);
                    answers.push(layout::answer_key(key, TYPE_PTR));
                }
            }
            true
        })?;
        if was_empty {
            return Ok(());
        }
        for keys in &mut kept {
            keys.sort_unstable();
        }
        let [services, addresses, pointers, answers] = &kept;
        for key in self.small.retain(addresses)? {
            self.front.remove(key);
        }
        self.large.retain(addresses)?;
        self.pointers.retain(pointers)?;
        self.answers.retain(answers)?;
        self.services.retain(services)
    }

    /// Whether room has returned for something that was left out.
    pub fn can_heal(&self) -> bool {
        self.small.can_heal()
            || self.large.can_heal()
            || self.pointers.can_heal()
            || self.answers.can_heal()
            || self.services.table.can_heal()
    }

    /// Tries again what was left out.
    pub fn heal(&mut self, zone: &Zone) -> Result<()> {
        self.set_each(zone, |maps, owner, key| {
            let lacks_answer = |kind| maps.answers.wants(layout::answer_key(key, kind));
            match owner {
                RecordKey::Service(_) => maps.services.table.wants(key),
                RecordKey::Addresses(_) => maps.small.wants(key) || maps.large.wants(key),
                RecordKey::Srv(_) => lacks_answer(TYPE_SRV),
                RecordKey::Ptr(_) => maps.pointers.wants(key) || lacks_answer(TYPE_PTR),
            }
        })
    }

    fn set_each(
        &mut self,
        zone: &Zone,
        mut choose: impl FnMut(&Self, &RecordKey, u64) -> bool,
    ) -> Result<()> {
        let mut result = Ok(());
        zone.for_each(|owner, record| {
            let key = self.key(&owner);
            if result.is_ok() && choose(self, &owner, key) {
                result = self.set_under(key, &owner, Some(&record));
            }
        });
        result
    }

    fn set_under(&mut self, key: u64, owner: &RecordKey, record: Option<&Record>) -> Result<()> {
        let full = owner.name(&self.domain);
        let stem = match owner {
            RecordKey::Service(stem) | RecordKey::Addresses(stem) | RecordKey::Srv(stem) => {
                stem.as_str()
            }
            RecordKey::Ptr(_) => without_arpa(&full),
        };
        let name = Name { full: &full, stem };
        match (owner, record) {
            (RecordKey::Service(stem), Some(_)) => {
                self.services.insert(key, stem);
                Ok(())
            }
            (RecordKey::Service(stem), None) => self.services.remove(key, stem),
            (RecordKey::Addresses(_), Some(Record::Addresses { v4, v6 })) => {
                self.set_addresses(key, name, v4, v6)
            }
            (RecordKey::Addresses(_), _) => {
                self.front.remove(key);
                self.small.remove(key)?;
                self.large.remove(key)
            }
            (RecordKey::Srv(_), Some(Record::Srv { targets, extra })) => {
                let body = Body::srv(&full, targets, extra, &self.domain, self.ttl);
                self.set_answer(key, TYPE_SRV, name, body)
            }
            (RecordKey::Srv(_), _) => self.set_answer(key, TYPE_SRV, name, None),
            (RecordKey::Ptr(_), Some(Record::Ptr(targets))) => {
                self.set_pointer(key, name, Body::ptr(targets, &self.domain, self.ttl))
            }
            (RecordKey::Ptr(_), _) => self.set_pointer(key, name, None),
        }
    }

    fn set_addresses(
        &mut self,
        key: u64,
        name: Name,
        v4: &[Ipv4Addr],
        v6: &[Ipv6Addr],
    ) -> Result<()> {
        let v4: Vec<_> = v4.iter().map(Ipv4Addr::octets).collect();
        let v6: Vec<_> = v6.iter().map(Ipv6Addr::octets).collect();
        let record = layout::Record::new(name, &v4, &v6);
        let is_large = record.shape.large != 0;
        // The responder goes from the small record to the large one, so that one is written first.
        if is_large {
            self.large.set(key, &LargeRecord::new(name, &v4, &v6))?;
        }
        let stored = self.small.set(key, &record)?;
        if !is_large || !stored {
            self.large.remove(key)?;
        }
        match (&v4[..], slot_stem(&encode::labels(name.stem))) {
            (&[address], Some(stem)) if stored => {
                let Head(head) = Head::new(key, address, !v6.is_empty());
                self.front.set(key, &Slot { head, stem });
            }
            _ => self.front.remove(key),
        }
        Ok(())
    }

    fn set_pointer(&mut self, key: u64, name: Name, body: Option<Body>) -> Result<()> {
        let small = body
            .as_ref()
            .and_then(|body| Pointer::new(name, body.answers, 0, &body.bytes));
        if let Some(pointer) = small {
            self.pointers.set(key, &pointer)?;
            return self.set_answer(key, TYPE_PTR, name, None);
        }
        self.set_answer(key, TYPE_PTR, name, body)?;
        self.pointers.remove(key)
    }

    /// An answer that fits no reply is the same as none.
    fn set_answer(&mut self, key: u64, kind: u16, name: Name, body: Option<Body>) -> Result<()> {
        let key = layout::answer_key(key, kind);
        match body.and_then(|body| Answer::new(name, body.answers, body.additional, &body.bytes)) {
            Some(answer) => self.answers.set(key, &answer).map(drop),
            None => self.answers.remove(key),
        }
    }
}

fn without_arpa(name: &str) -> &str {
    name.strip_suffix(".arpa").unwrap_or(name)
}

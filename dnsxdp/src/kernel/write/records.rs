//! Keeps the maps of records equal to the zone.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use dnsxdp_ebpf::layout::{
    self, Answer, Entry, EntryKey, LargeAnswer, LargeRecord, Name, Pointer, Suffix, flag, type_bit,
};
use dnsxdp_ebpf::responder::{TYPE_PTR, TYPE_SRV};
use hickory_proto::rr::RecordType;

use super::fast_table::SharedTable;
use super::services::Services;
use super::table::{Occupancy, Supply, TableWriter};
use crate::k8s::objects::Key;
use crate::kernel::encode::{self, Body};
use crate::kernel::mapping::{Mapping, setting};
use crate::kernel::memory::Budget;
use crate::kernel::status_map::Usage;
use crate::zone::{Domain, Record, RecordKey, ReplyStyle, Stem, Zone};

/// What the audit keeps the responder from serving.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restrictions {
    /// Services whose records of one type pass.
    pub set_aside: BTreeSet<(Key, RecordType)>,
    /// Types whose records all pass. They are still reported, so that the audit can go on.
    pub paused: BTreeSet<RecordType>,
}

/// The writer of the zone's tables and the fast table. An error from any method means that an outdated
/// record may be left in the kernel, so the agent must exit.
pub struct Records {
    settings: Arc<Mapping>,
    domain: Domain,
    ttl: u32,
    fast: SharedTable,
    small: TableWriter<layout::Record>,
    large: TableWriter<LargeRecord>,
    pointers: TableWriter<Pointer>,
    answers: TableWriter<Answer>,
    large_answers: TableWriter<LargeAnswer>,
    services: Services,
    budget: Budget,
    set_aside: BTreeSet<(Key, RecordType)>,
}

impl Records {
    pub(in crate::kernel) fn new(
        ebpf: &mut Ebpf,
        settings: Arc<Mapping>,
        fast: SharedTable,
        supply: &Supply,
    ) -> Result<Self> {
        Ok(Self {
            domain: Domain::cluster_local(),
            ttl: 0,
            fast,
            small: TableWriter::take(ebpf, supply)?,
            large: TableWriter::take(ebpf, supply)?,
            pointers: TableWriter::take(ebpf, supply)?,
            answers: TableWriter::take(ebpf, supply)?,
            large_answers: TableWriter::take(ebpf, supply)?,
            // All denials depend on every Service being there.
            services: Services::new(
                settings.clone(),
                TableWriter::take(ebpf, supply)?.essential(),
            ),
            budget: supply.budget.clone(),
            set_aside: BTreeSet::new(),
            settings,
        })
    }

    fn tables(&self) -> impl Iterator<Item = &Occupancy> {
        [
            &self.small.occupancy,
            &self.large.occupancy,
            &self.pointers.occupancy,
            &self.answers.occupancy,
            &self.large_answers.occupancy,
            &self.services.table.occupancy,
        ]
        .into_iter()
    }

    /// Sets the domain and the style. Stored records contain the domain and the TTL, so [`resync`](Self::resync)
    /// afterwards. The domain may change only while there is no lease.
    pub fn configure(&mut self, domain: &Domain, style: &ReplyStyle) -> Result<()> {
        let suffix = Suffix::new(&encode::name(domain.as_str()));
        let suffix = suffix.context("the cluster's domain is longer than 126 characters")?;
        self.settings.write(setting!(domain), &suffix);
        // The responder reads 16 bits of a TTL, and a lower TTL is never wrong.
        let [ttl, negative_ttl] = [style.ttl, style.negative_ttl].map(|it| it.min(u16::MAX.into()));
        self.settings.set(setting!(ttl), ttl.into());
        self.settings
            .set(setting!(negative_ttl), negative_ttl.into());
        self.settings
            .write(setting!(soa_timers), &layout::soa_timers(style.soa_timers));
        let flags = layout::reply_flags(style.authoritative, style.recursion_available);
        self.settings.set(setting!(reply_flags), flags);
        (self.domain, self.ttl) = (domain.clone(), ttl);
        Ok(())
    }

    /// Lets the responder answer NXDOMAIN, which it does only while no Service is left out.
    pub fn allow_denials(&mut self, allowed: bool) {
        self.services.allow_denials(allowed);
    }

    /// Limits denials to those that the cache holds.
    pub fn confirm_denials(&mut self, confirm: bool) {
        self.settings.set_flag(flag::CONFIRM, confirm);
    }

    /// Rewrites the records of the Services for which `new` differs from the present restrictions.
    pub fn restrict(&mut self, new: &Restrictions, zone: &Zone) -> Result<()> {
        use RecordType::{A, AAAA, PTR, SRV};
        let old = std::mem::replace(&mut self.set_aside, new.set_aside.clone());
        for (service, _) in old.symmetric_difference(&new.set_aside) {
            for key in zone.keys_of(service) {
                self.set(&key, zone.lookup(&key).as_ref())?;
            }
        }
        for kind in [A, AAAA, SRV, PTR] {
            (self.settings).set_flag(flag::paused(kind.into()), new.paused.contains(&kind));
        }
        Ok(())
    }

    fn is_set_aside(&self, stem: &Stem, kind: RecordType) -> bool {
        let listed = |(service, _)| self.set_aside.contains(&(service, kind));
        !self.set_aside.is_empty() && stem.split_service().is_some_and(listed)
    }

    pub fn denies(&self) -> bool {
        self.services.denies()
    }

    pub fn usage(&self) -> Usage {
        let short = self.tables().filter(|table| !table.left_out.is_empty());
        Usage {
            records: self.small.occupancy.len,
            capacity: self.small.occupancy.capacity,
            left_out: self.tables().map(|table| table.left_out.len()).sum(),
            shortage: short.map(|table| table.shortage).max(),
        }
    }

    /// The map key of `owner`: the hash of its name.
    pub fn key(&self, owner: &RecordKey) -> u64 {
        self.settings.hash(&owner.name(&self.domain))
    }

    /// Gives `owner` this record, or none.
    pub fn set(&mut self, owner: &RecordKey, record: Option<&Record>) -> Result<()> {
        let name = owner.name(&self.domain);
        self.set_under(self.settings.hash(&name), &name, owner, record)
    }

    /// Makes the maps hold the zone and nothing else. A name that stays is served throughout.
    pub fn resync(&mut self, zone: &Zone) -> Result<()> {
        let was_empty = self
            .tables()
            .all(|it| it.len == 0 && it.left_out.is_empty());
        let size = zone.size();
        self.small.expected = size;
        self.pointers.expected = size;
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
            self.set_fast(key, None);
        }
        self.large.retain(addresses)?;
        self.pointers.retain(pointers)?;
        self.answers.retain(answers)?;
        self.large_answers.retain(answers)?;
        self.services.retain(services)
    }

    /// Measures the memory in use, and leaves records out if it has come too near the limit. Those
    /// that are asked for least go first.
    pub fn fit_memory(&mut self) -> Result<()> {
        let mut excess = self.budget.excess();
        self.pointers.evict(&mut excess)?;
        self.large_answers.evict(&mut excess)?;
        self.answers.evict(&mut excess)?;
        for key in self.small.evict(&mut excess)? {
            self.set_fast(key, None);
            self.large.remove(key)?;
        }
        Ok(())
    }

    /// Whether a table that had to leave a record out has room again.
    pub fn can_heal(&self) -> bool {
        self.tables().any(Occupancy::can_retry)
    }

    /// Writes the records that were left out for lack of room.
    pub fn heal(&mut self, zone: &Zone) -> Result<()> {
        self.set_each(zone, |maps, owner, key| {
            let lacks_answer = |kind| {
                let key = layout::answer_key(key, kind);
                maps.answers.should_retry(key) || maps.large_answers.should_retry(key)
            };
            match owner {
                RecordKey::Service(_) => maps.services.table.should_retry(key),
                RecordKey::Addresses(_) => {
                    maps.small.should_retry(key) || maps.large.should_retry(key)
                }
                RecordKey::Srv(_) => lacks_answer(TYPE_SRV),
                RecordKey::Ptr(_) => maps.pointers.should_retry(key) || lacks_answer(TYPE_PTR),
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
            let name = owner.name(&self.domain);
            let key = self.settings.hash(&name);
            if result.is_ok() && choose(self, &owner, key) {
                result = self.set_under(key, &name, &owner, Some(&record));
            }
        });
        result
    }

    fn set_under(
        &mut self,
        key: u64,
        full: &str,
        owner: &RecordKey,
        record: Option<&Record>,
    ) -> Result<()> {
        let stem = match owner {
            RecordKey::Service(stem) | RecordKey::Addresses(stem) | RecordKey::Srv(stem) => {
                stem.as_str()
            }
            RecordKey::Ptr(_) => full.strip_suffix(".arpa").unwrap_or(full),
        };
        let name = Name { full, stem };
        match (owner, record) {
            (RecordKey::Service(stem), Some(_)) => {
                self.services.insert(key, stem);
                Ok(())
            }
            (RecordKey::Service(stem), None) => self.services.remove(key, stem),
            (RecordKey::Addresses(stem), Some(Record::Addresses { v4, v6 })) => {
                let kinds = [RecordType::A, RecordType::AAAA].into_iter();
                let aside = kinds.filter(|kind| self.is_set_aside(stem, *kind));
                let aside = aside.map(|kind| type_bit(kind.into())).sum();
                self.set_addresses(key, name, v4, v6, aside)
            }
            (RecordKey::Addresses(_), _) => {
                self.set_fast(key, None);
                self.small.remove(key)?;
                self.large.remove(key)
            }
            (RecordKey::Srv(stem), Some(Record::Srv { targets, extra }))
                if !self.is_set_aside(stem, RecordType::SRV) =>
            {
                let body = Body::srv(full, targets, extra, &self.domain, self.ttl);
                self.set_answer(key, TYPE_SRV, name, body.as_ref())
            }
            (RecordKey::Srv(_), _) => self.set_answer(key, TYPE_SRV, name, None),
            (RecordKey::Ptr(_), Some(Record::Ptr(targets)))
                if !targets
                    .iter()
                    .any(|it| self.is_set_aside(it, RecordType::PTR)) =>
            {
                self.set_pointer(
                    key,
                    name,
                    Body::ptr(targets, &self.domain, self.ttl).as_ref(),
                )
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
        set_aside: u16,
    ) -> Result<()> {
        let v4: Vec<_> = v4.iter().map(Ipv4Addr::octets).collect();
        let v6: Vec<_> = v6.iter().map(Ipv6Addr::octets).collect();
        let record = layout::Record::new(name, &v4, &v6, set_aside);
        let is_large = record.shape.large != 0;
        // The responder follows the small record to the large one, so the large one is written first.
        if is_large {
            self.large
                .set(key, &LargeRecord::new(name, &v4, &v6, set_aside))?;
        }
        let stored = self.small.set(key, &record)?;
        if !is_large || !stored {
            self.large.remove(key)?;
        }
        // The fast table has no way to say that one type is set aside.
        let entry = (stored && set_aside == 0)
            .then(|| Entry::of_addresses(&encode::name(name.full), &v4, &v6, self.ttl));
        self.set_fast(key, entry.as_ref());
        Ok(())
    }

    /// A name that finds no room in the fast table is answered from `records`.
    fn set_fast(&self, key: u64, entry: Option<&Entry>) {
        (self.fast.lock()).set(EntryKey::new(key, EntryKey::ADDRESSES), entry);
    }

    fn set_pointer(&mut self, key: u64, name: Name, body: Option<&Body>) -> Result<()> {
        let small = body.and_then(|body| Pointer::new(name, body.answers, 0, &body.bytes));
        if let Some(pointer) = small {
            self.pointers.set(key, &pointer)?;
            return self.set_answer(key, TYPE_PTR, name, None);
        }
        self.set_answer(key, TYPE_PTR, name, body)?;
        self.pointers.remove(key)
    }

    /// A body that is too long for any reply is removed, so its queries pass.
    fn set_answer(&mut self, key: u64, kind: u16, name: Name, body: Option<&Body>) -> Result<()> {
        let key = layout::answer_key(key, kind);
        let parts = body.map(|it| (it.answers, it.additional, &it.bytes));
        let small = parts.and_then(|(a, b, bytes)| Answer::new(name, a, b, bytes));
        let large = (parts.filter(|_| small.is_none()))
            .and_then(|(a, b, bytes)| LargeAnswer::new(name, a, b, bytes));
        // The responder tries `answers` first, so in this order it finds one of them throughout.
        if let Some(large) = &large {
            self.large_answers.set(key, large)?;
        }
        match &small {
            Some(small) => _ = self.answers.set(key, small)?,
            None => self.answers.remove(key)?,
        }
        if large.is_none() {
            self.large_answers.remove(key)?;
        }
        Ok(())
    }
}

//! Which replies of the cluster's DNS the kernel may serve, and for how long. Pure functions.

use std::time::Duration;

use dnsxdp_ebpf::layout::CacheUse;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::k8s::objects::Key;
use crate::kernel::{CacheEntry, Ttls};
use crate::upstream::check::{Check, Verdict, name_text, own_soa};
use crate::upstream::client::Lookup;
use crate::zone::{RecordKey, Stem, Zone, address_of_reverse, dashed, is_cached_type};

/// How long a name passes unreported after SERVFAIL or the like, which may soon be mended.
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// What the rules need besides the reply.
pub struct Terms<'a> {
    pub zone: &'a Zone,
    pub max_stale: Duration,
    /// The TTL that the cluster's DNS gives its own denials, before a cache counts it down.
    pub negative_ttl: u32,
    /// A watch has failed, so the zone may lack Services.
    pub zone_in_doubt: bool,
}

#[derive(Debug)]
pub struct Kept {
    pub entry: CacheEntry,
    pub lifetime: Duration,
    /// The cluster's DNS didn't say NXDOMAIN for a name that deduction would deny. The entry must
    /// outlast its expiry, to go on keeping deduction off that name.
    pub spares: bool,
}

impl Terms<'_> {
    /// Whether some reply to `lookup` could be kept, so that asking is worth a query.
    pub fn may_keep(&self, lookup: &Lookup) -> bool {
        self.is_deniable(lookup) || self.may_keep_reply(lookup)
    }

    /// `None` if the name can't have an entry at all.
    pub fn keep(&self, lookup: &Lookup, reply: &Message) -> Option<Kept> {
        let status = reply.metadata.response_code;
        let spares = self.is_deniable(lookup) && status != ResponseCode::NXDomain;
        let definite = matches!(status, ResponseCode::NoError | ResponseCode::NXDomain);
        let servable = self.servable(lookup, reply);
        let (entry, lifetime) = match servable.filter(|_| definite && !reply.metadata.truncation) {
            Some(servable) => servable,
            None if definite => (CacheEntry::pass(&lookup.query().ok()?)?, self.max_stale),
            None => (CacheEntry::pass(&lookup.query().ok()?)?, AFTER_FAILURE),
        };
        Some(Kept {
            entry,
            lifetime: lifetime.min(self.max_stale),
            spares,
        })
    }

    /// Whether `reply` is the very denial that the kernel would give by deduction.
    pub fn is_deduced(&self, lookup: &Lookup, reply: &Message) -> bool {
        let denial = self
            .zone
            .reply(&lookup.name, lookup.kind)
            .is_some_and(|it| it.nxdomain);
        let (rules, stem) = (self.zone.rules(), self.stem_of(&lookup.name));
        let check = rules
            .zip(stem)
            .map(|(it, stem)| Check::of_denial(&stem, lookup.kind, &it.domain));
        denial && check.is_some_and(|check| check.judge(reply) == Verdict::Agreed)
    }

    /// The record whose change makes a reply to `lookup` outdated.
    pub fn scope(&self, lookup: &Lookup) -> Option<RecordKey> {
        let service = || Stem::under(&self.service_of(&lookup.name)?, &[]);
        let address = || address_of_reverse(&lookup.name).map(RecordKey::Ptr);
        service().map(RecordKey::Service).or_else(address)
    }

    fn servable(&self, lookup: &Lookup, reply: &Message) -> Option<(CacheEntry, Duration)> {
        let query = lookup.query().ok()?;
        let usage = if reply.answers.is_empty() && self.is_deniable(lookup) {
            CacheUse::Denial
        } else if self.may_keep_reply(lookup) && self.outlasts_pods(lookup, reply) {
            CacheUse::Reply
        } else {
            return None;
        };
        let domain = &self.zone.rules()?.domain;
        if usage == CacheUse::Denial && own_soa(reply, domain).is_some() {
            // The kubernetes plugin's denial holds until a Service appears, and the kernel sees to
            // that. So it is served as if fresh from the plugin, whatever its TTL.
            let mut reply = reply.clone();
            reply
                .authorities
                .iter_mut()
                .for_each(|soa| soa.ttl = self.negative_ttl);
            let entry = CacheEntry::reply(&query, &reply, usage, Ttls::AsGiven)?;
            return Some((entry, self.max_stale));
        }
        let seconds = lowest_ttl(lookup, reply).filter(|ttl| *ttl > 0)?;
        let entry = CacheEntry::reply(&query, reply, usage, Ttls::CountDown)?;
        Some((entry, Duration::from_secs(seconds.into())))
    }

    /// Whether no Service can own the name, and the type is one that holds data.
    fn is_deniable(&self, lookup: &Lookup) -> bool {
        // Higher numbers are for transfers and the like, or would upset the responder's comparison.
        let plain = (1..96).contains(&u16::from(lookup.kind));
        let stem = self.stem_of(&lookup.name);
        plain
            && !matches!(lookup.kind, RecordType::OPT | RecordType::PTR)
            && stem.is_some_and(|stem| self.zone.denies(&stem))
    }

    fn may_keep_reply(&self, lookup: &Lookup) -> bool {
        is_cached_type(lookup.kind) && self.may_mention(&lookup.name)
    }

    fn may_mention(&self, name: &str) -> bool {
        let follows_zone = || self.service_of(name).is_some() || address_of_reverse(name).is_some();
        self.zone.may_cache(name) && !(self.zone_in_doubt && follows_zone())
    }

    /// Whether the reply stays right when pods come and go. A CNAME or a `rewrite` can lead to a
    /// headless Service from any name.
    fn outlasts_pods(&self, lookup: &Lookup, reply: &Message) -> bool {
        let names = || reply.all_sections().flat_map(names_in).map(bare);
        // A name that spells its own address follows no pod.
        let follows_pod = |address| {
            self.zone.is_headless_endpoint(address) && !lookup.name.starts_with(&*dashed(address))
        };
        let mut addresses = reply.all_sections().filter_map(|it| it.data.ip_addr());
        if addresses.any(follows_pod) || !names().all(|name| self.may_mention(&name)) {
            return false;
        }
        if !is_negative(lookup, reply) {
            return true;
        }
        // An endpoint, or the Service that a CNAME leads to, may appear at any moment.
        let service = self.service_of(&lookup.name);
        let mut targets = reply.answers.iter().filter_map(target).map(bare);
        if reply.answers.is_empty() {
            lookup.kind == RecordType::TXT || !service.is_some_and(|it| self.zone.has_service(&it))
        } else {
            !targets.any(|name| self.service_of(&name).is_some())
        }
    }

    fn stem_of(&self, name: &str) -> Option<Stem> {
        self.zone.rules()?.domain.stem_of(name)
    }

    fn service_of(&self, name: &str) -> Option<Key> {
        Some(self.stem_of(name)?.split_service()?.0)
    }
}

fn is_negative(lookup: &Lookup, reply: &Message) -> bool {
    !reply
        .answers
        .iter()
        .any(|it| it.record_type() == lookup.kind)
}

/// `None` for a negative reply without an SOA, which RFC 2308 says not to cache.
fn lowest_ttl(lookup: &Lookup, reply: &Message) -> Option<u32> {
    let minimum = reply
        .authorities
        .iter()
        .find_map(|record| match &record.data {
            RData::SOA(soa) => Some(soa.minimum),
            _ => None,
        });
    let limit = if is_negative(lookup, reply) {
        minimum?
    } else {
        u32::MAX
    };
    // RFC 2181: a TTL with its highest bit set means zero.
    let ttls = reply
        .all_sections()
        .map(|it| if it.ttl >> 31 == 0 { it.ttl } else { 0 });
    ttls.chain([limit]).min()
}

fn target(record: &Record) -> Option<&Name> {
    match &record.data {
        RData::CNAME(name) => Some(&name.0),
        RData::PTR(name) => Some(&name.0),
        RData::SRV(srv) => Some(&srv.target),
        _ => None,
    }
}

fn names_in(record: &Record) -> impl Iterator<Item = &Name> {
    [Some(&record.name), target(record)].into_iter().flatten()
}

fn bare(name: &Name) -> String {
    name_text(name).trim_end_matches('.').to_owned()
}

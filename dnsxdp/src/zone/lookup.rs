//! Reads records out of the zone: one, all, or a sample.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::headless::{Headless, port_owner, target};
use super::record::insert_sorted;
use super::slice::Slice;
use super::{Level, Record, RecordKey, Rules, Stem, Zone};
use crate::k8s::objects::{Endpoint, Key, ServiceKind};

/// More PTR records than this fit no reply, however well their names compress.
const MAX_PTR: usize = 1232 / 14;

impl Zone {
    /// The record that the kernel should hold for `owner`. Without one, its queries pass.
    pub fn lookup(&self, owner: &RecordKey) -> Option<Record> {
        let rules = self.rules.as_ref().filter(|rules| rules.admit(owner))?;
        match owner {
            RecordKey::Service(stem) => self.protects(rules, stem).then_some(Record::Service),
            RecordKey::Addresses(stem) => match stem.split_service()? {
                (_, Some(labels)) if labels.contains('.') => None,
                (key, Some(label)) => self.headless(rules, &key)?.host(label),
                (key, None) => match self.store.services().get(&key)? {
                    ServiceKind::ClusterIp(addresses) if rules.level == Level::Cluster => {
                        Record::of_addresses(addresses.iter().copied())
                    }
                    _ => self.headless(rules, &key)?.addresses(),
                },
            },
            RecordKey::Srv(stem) => {
                let (key, labels) = stem.split_service()?;
                // `_a.b._tcp` has too many labels, and `_._tcp` means any port.
                let plain =
                    |labels: &str| labels.split('.').count() == 2 && !labels.starts_with("_.");
                self.headless(rules, &key)
                    .filter(|_| labels.is_none_or(plain))?
                    .srv(labels)
            }
            RecordKey::Ptr(address) => self.ptr(rules, *address, self.store.holders(*address)),
        }
    }

    /// Visits each record once. The members of the set of Services come first.
    pub fn for_each(&self, mut visit: impl FnMut(RecordKey, Record)) {
        let Some(rules) = &self.rules else { return };
        let services = || self.store.services().keys();
        if rules.level == Level::Cluster {
            let protected: BTreeSet<_> = rules.protected().collect();
            let stems = services().filter_map(|key| Stem::under(key, &[]));
            let unprotected = stems.filter(|stem| !protected.contains(stem));
            for stem in unprotected.chain(protected.iter().cloned()) {
                visit(RecordKey::Service(stem), Record::Service);
            }
        }
        for key in services() {
            for owner in self.shared_owners(rules, key) {
                if let Some(record) = self.lookup(&owner) {
                    visit(owner, record);
                }
            }
            if let Some(service) = self.headless(rules, key) {
                service.for_each_host(&mut visit);
            }
        }
        let mut holders = self.store.all_holders().peekable();
        let mut same = Vec::new();
        while let Some(address) = holders.peek().map(|(_, endpoint)| endpoint.address) {
            while let Some(holder) = holders.next_if(|(_, next)| next.address == address) {
                same.push(holder);
            }
            let owner = RecordKey::Ptr(address);
            if let Some(record) = self.ptr(rules, address, same.drain(..))
                && rules.admit(&owner)
            {
                visit(owner, record);
            }
        }
    }

    /// Up to `count` owners that answer queries, drawn at random. Each Service is as likely as
    /// any other, so that a large one doesn't hide the rest.
    pub fn sample(&self, count: usize, rng: &mut fastrand::Rng) -> Vec<RecordKey> {
        let Some(rules) = &self.rules else {
            return Vec::new();
        };
        let mut services: Vec<_> = self.store.services().keys().collect();
        rng.shuffle(&mut services);
        let owners = services.into_iter().filter_map(|key| {
            let mut owners = self.shared_owners(rules, key);
            if self.store.is_headless(key)
                && let Some(slice) = rng.choice(self.store.slices_of(key).collect::<Vec<_>>())
                && let Some(endpoint) = rng.choice(&slice.endpoints)
            {
                owners.extend(target(rules, key, endpoint).map(RecordKey::Addresses));
                owners.push(RecordKey::Ptr(endpoint.address));
            }
            rng.shuffle(&mut owners);
            owners
                .into_iter()
                .find(|owner| self.lookup(owner).is_some())
        });
        owners.take(count).collect()
    }

    /// The namespace of a Service drawn at random.
    pub fn sample_namespace(&self, rng: &mut fastrand::Rng) -> Option<&str> {
        let key = rng.choice(self.store.services().keys())?;
        Some(&key.namespace)
    }

    /// Whether the kernel answers A, AAAA and SRV queries for this name with NXDOMAIN, provided
    /// that its set of Services is complete and the audit has agreed.
    pub fn denies(&self, stem: &Stem) -> bool {
        let Some(rules) = self.rules.as_ref().filter(|rules| rules.allow_denials()) else {
            return false;
        };
        let deniable = match stem.last_labels(1).as_str() {
            "pod" | "dns" | "dns-version" => false,
            // CoreDNS takes every name that starts with `ns.dns.<domain>` for its own.
            _ if stem.as_str().starts_with("ns.dns.") => false,
            "svc" => stem.split_service().is_some(),
            _ => true,
        };
        deniable && !(1..=3).any(|count| self.protects(rules, &stem.last_labels(count)))
    }

    fn protects(&self, rules: &Rules, stem: &Stem) -> bool {
        let exists = |key| self.store.services().contains_key(&key);
        stem.split_service()
            .is_some_and(|(key, labels)| labels.is_none() && exists(key))
            || rules.protected().any(|protected| protected == *stem)
    }

    fn headless<'a>(&'a self, rules: &'a Rules, key: &'a Key) -> Option<Headless<'a>> {
        if !self.store.is_headless(key) {
            return None;
        }
        let slices: Vec<_> = self.store.slices_of(key).collect();
        let doubtful = slices.iter().any(|slice| slice.is_doubtful(self.naming()));
        (!doubtful).then_some(Headless { rules, key, slices })
    }

    /// The owners that a Service may have apart from those of single endpoints.
    fn shared_owners(&self, rules: &Rules, key: &Key) -> Vec<RecordKey> {
        let Some(own) = Stem::under(key, &[]).filter(|_| rules.level > Level::PodA) else {
            return Vec::new();
        };
        let mut owners = vec![RecordKey::Addresses(own.clone())];
        if self.store.is_headless(key) {
            owners.push(RecordKey::Srv(own));
            let ports = self.store.slices_of(key).flat_map(|slice| &slice.ports);
            owners.extend(ports.filter_map(|port| port_owner(key, port)));
            owners.sort_unstable();
            owners.dedup();
        }
        owners
    }

    /// CoreDNS names a Service with this cluster IP, or else every endpoint with this address.
    fn ptr<'a>(
        &self,
        rules: &Rules,
        address: IpAddr,
        holders: impl Iterator<Item = (&'a Slice, &'a Endpoint)>,
    ) -> Option<Record> {
        if self.store.is_cluster_ip(address) {
            return None;
        }
        let mut targets = Vec::new();
        for (slice, endpoint) in holders {
            let service = slice.service.as_ref()?;
            if slice.is_doubtful(self.naming()) || !self.store.is_headless(service) {
                return None;
            }
            insert_sorted(&mut targets, target(rules, service, endpoint)?);
            if targets.len() > MAX_PTR {
                return None;
            }
        }
        (!targets.is_empty()).then_some(Record::Ptr(targets))
    }
}

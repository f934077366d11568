//! Keeps the kernel's cache filled with what the cluster's DNS says of the names in use.
//!
//! The entries themselves, names included, lie only in the kernel. This holds when each is due.

mod keep;
mod sightings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::time::{Duration, Instant};

use dnsxdp_ebpf::layout::CacheUse;
use hickory_proto::op::Message;

use super::client::Lookup;
use super::queue::{Job, Lane, Purpose};
use crate::kernel::{CacheWriter, EntryKey, Sighting};
use crate::zone::{Level, RecordKey};
pub use keep::Terms;
use sightings::Sightings;

/// After a refresh that got no reply, the next is tried this much later.
const RETRY: Duration = Duration::from_secs(3);

struct Entry {
    expires: Instant,
    /// When to refresh or drop it. `None` for an expired entry that only spares its name.
    due: Option<Instant>,
    /// A name counts as in use if a query has found it within this time.
    patience: Duration,
    /// The interface whose turn its refreshes take.
    interface: u32,
    /// The hash of its [`Terms::scope`].
    scope: Option<NonZero<u32>>,
    spares: bool,
}

pub struct Cache {
    kernel: CacheWriter,
    capacity: usize,
    entries: HashMap<EntryKey, Entry>,
    by_due: BTreeSet<(Instant, EntryKey)>,
    by_scope: BTreeSet<(NonZero<u32>, EntryKey)>,
    scope_hasher: RandomState,
    sightings: Sightings,
    pub evictions: u64,
}

impl Cache {
    pub fn new(kernel: CacheWriter, capacity: usize) -> Self {
        Self {
            kernel,
            capacity,
            entries: HashMap::new(),
            by_due: BTreeSet::new(),
            by_scope: BTreeSet::new(),
            scope_hasher: RandomState::new(),
            sightings: Sightings::new(capacity.max(1000)),
            evictions: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether a sighting calls for asking: the name has come before, and has no current entry.
    pub fn wants(&mut self, sighting: &Sighting, now: Instant) -> bool {
        let key = self.kernel.key(&sighting.name, sighting.kind);
        match self.entries.get(&key) {
            Some(entry) => entry.expires <= now,
            None => self.sightings.recurs(sighting.interface, key.0, now),
        }
    }

    /// Takes the reply to a job.
    pub fn fill(&mut self, job: &Job, reply: &Message, terms: &Terms, now: Instant) {
        let Some(rules) = terms.zone.rules() else {
            return;
        };
        let key = self.kernel.key(&job.lookup.name, job.lookup.kind);
        let Some(kept) = terms.keep(&job.lookup, reply) else {
            return self.remove(key);
        };
        let expires = now + kept.lifetime;
        if self.entries.len() >= self.capacity && !self.entries.contains_key(&key) {
            self.evict();
        }
        // Long replies can use up the kernel's blocks before the entries are all taken.
        if !self.kernel.put(key, &kept.entry, expires) {
            self.unindex(key);
            self.evict();
            if !self.kernel.put(key, &kept.entry, expires) {
                return;
            }
        }
        let scope = terms
            .scope(&job.lookup)
            .filter(|_| rules.level == Level::All);
        let entry = Entry {
            expires,
            // Asked before its expiry, a cache in the cluster's DNS would give only the seconds left
            // of a reply. That doesn't matter for a denial, which is renewed without a gap.
            due: Some(match kept.entry.usage() {
                CacheUse::Denial if kept.lifetime == terms.max_stale => now + kept.lifetime * 5 / 6,
                _ => expires,
            }),
            patience: kept.lifetime * 2,
            interface: job.lane.interface,
            scope: scope.map(|scope| self.hash(&scope)),
            spares: kept.spares,
        };
        self.index(key, entry);
    }

    pub fn forget(&mut self, lookup: &Lookup) {
        self.remove(self.kernel.key(&lookup.name, lookup.kind));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Handles the entry that is due first, and returns its refresh if it is still in use. With
    /// `extension`, as while the cluster's DNS is silent, a denial stays for that much longer.
    pub fn step(&mut self, extension: Option<Duration>, now: Instant) -> Option<Job> {
        let &(_, key) = self.by_due.first()?;
        let (Some(mut entry), Some(cached)) = (self.unindex(key), self.kernel.get(key)) else {
            self.kernel.remove(key);
            return None;
        };
        let usage = cached.entry.usage();
        let in_use = cached.idle.is_some_and(|idle| idle <= entry.patience);
        let mut job = None;
        if let (Some(extension), CacheUse::Denial) = (extension, usage) {
            (entry.expires, entry.due) = (now + extension, Some(now + extension / 2));
            if !self.kernel.put(key, &cached.entry, entry.expires) {
                return None;
            }
        } else if in_use && usage != CacheUse::Pass {
            entry.due = Some(now + RETRY);
            let (interface, purpose) = (entry.interface, Purpose::Cache);
            let lookup = cached.entry.query().map(|query| Lookup::of(&query));
            job = lookup.map(|lookup| Job {
                lane: Lane { interface, purpose },
                lookup,
            });
        } else if entry.expires > now {
            entry.due = Some(entry.expires);
        } else if entry.spares {
            entry.due = None;
        } else {
            // The name's next sighting counts as a second one.
            self.sightings.recurs(entry.interface, key.0, now);
            self.kernel.remove(key);
            return None;
        }
        self.index(key, entry);
        job
    }

    /// Stops serving the replies that depend on a Service or an address that has changed.
    pub fn outdate(&mut self, changed: &[RecordKey], now: Instant) {
        if self.by_scope.is_empty() {
            return;
        }
        let scopes = changed.iter().map(|scope| self.hash(scope));
        let found = scopes.flat_map(|scope| {
            self.by_scope
                .range((scope, EntryKey(0))..=(scope, EntryKey(u64::MAX)))
        });
        let keys: Vec<_> = found.map(|(_, key)| *key).collect();
        for key in keys {
            self.expire(key, now);
        }
    }

    /// Stops serving all replies that depend on any Service or address.
    pub fn outdate_all(&mut self, now: Instant) {
        let keys: Vec<_> = self.by_scope.iter().map(|(_, key)| *key).collect();
        for key in keys {
            self.expire(key, now);
        }
    }

    pub fn clear(&mut self) {
        let keys: Vec<_> = self.entries.keys().copied().collect();
        for key in keys {
            self.remove(key);
        }
    }

    pub fn forget_idle_interfaces(&mut self, now: Instant) {
        self.sightings.forget_idle(now);
    }

    /// An entry that spares its name stays, expired. Any other goes.
    fn expire(&mut self, key: EntryKey, now: Instant) {
        match (self.unindex(key), self.kernel.get(key)) {
            (Some(mut entry), Some(cached)) if entry.spares => {
                (entry.expires, entry.due, entry.scope) = (now, None, None);
                if self.kernel.put(key, &cached.entry, now) {
                    self.index(key, entry);
                }
            }
            _ => self.kernel.remove(key),
        }
    }

    /// Removes the entries that have been out of use the longest. Finding them takes a look at
    /// each entry, so a sixteenth of the cache goes at once.
    fn evict(&mut self) {
        let with_age = |key: &EntryKey| (self.kernel.last_use(*key), *key);
        let mut by_use: Vec<_> = self.entries.keys().map(with_age).collect();
        by_use.sort_unstable();
        for (_, key) in by_use.into_iter().take(self.capacity.div_ceil(16)) {
            self.remove(key);
            self.evictions += 1;
        }
    }

    fn remove(&mut self, key: EntryKey) {
        self.unindex(key);
        self.kernel.remove(key);
    }

    fn index(&mut self, key: EntryKey, entry: Entry) {
        self.unindex(key);
        self.by_due.extend(entry.due.map(|due| (due, key)));
        self.by_scope.extend(entry.scope.map(|scope| (scope, key)));
        self.entries.insert(key, entry);
    }

    fn unindex(&mut self, key: EntryKey) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        if let Some(due) = entry.due {
            self.by_due.remove(&(due, key));
        }
        if let Some(scope) = entry.scope {
            self.by_scope.remove(&(scope, key));
        }
        Some(entry)
    }

    /// Two scopes with one hash only outdate each other's entries.
    fn hash(&self, scope: &RecordKey) -> NonZero<u32> {
        let [hash, _]: [u32; 2] = bytemuck::cast(self.scope_hasher.hash_one(scope));
        NonZero::new(hash).unwrap_or(NonZero::<u32>::MIN)
    }
}

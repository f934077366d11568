//! Compares the kernel's records with the cluster's DNS, and sets aside those that differ for good.
//! A pure state machine, fed with replies, the zone and the time.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use super::check::{Check, Verdict};
use super::client::Lookup;
use crate::k8s::objects::Key;
use crate::zone::{RecordKey, Zone};

/// Added to the TTL: the watch of the cluster's DNS may lag, and its cache keeps nothing for less.
const MARGIN: Duration = Duration::from_secs(5);
/// A type stands down when this many Services are set aside for it, and resumes at half as many.
const MANY: usize = 32;
/// Bounds on what a cluster in which everything differs makes the agent hold and ask.
const MAX_SUSPECTS: usize = 4096;
const MAX_VERSIONS: usize = 64;
const WITNESSES: usize = 3;

/// The types whose replies differ between DNS servers and versions, and so wait for an agreement.
const DOUBTFUL_TYPES: [RecordType; 2] = [RecordType::SRV, RecordType::PTR];

/// A name whose last comparison differed, which a cache in the cluster's DNS may explain.
struct Suspect {
    /// Each answer that the kernel has had since then.
    versions: Vec<Check>,
    /// By this time that cache must hold one of `versions`.
    deadline: Instant,
    due: Instant,
}

/// Why a Service's records of one type are not served.
struct Conviction {
    why: String,
    /// Names that differed. They are asked about until none does.
    witnesses: BTreeSet<String>,
    due: Instant,
}

/// How long to wait, which depends on the flags and on what was learned.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How long a cache in the cluster's DNS may keep an old answer.
    pub lag: Duration,
    /// Between two comparisons of a name that differs.
    pub recheck: Duration,
}

#[derive(Default)]
pub struct Audit {
    suspects: BTreeMap<Lookup, Suspect>,
    convictions: BTreeMap<(Key, RecordType), Conviction>,
    agreed_types: BTreeSet<RecordType>,
    stood_down: BTreeSet<RecordType>,
    pub last_agreement: Option<Instant>,
}

impl Audit {
    /// The comparisons that a report of `name` calls for. A and AAAA are reported as one.
    pub fn lookups(name: &str, kind: RecordType, zone: &Zone) -> Vec<Lookup> {
        let kinds = match kind {
            RecordType::A | RecordType::AAAA => vec![RecordType::A, RecordType::AAAA],
            other => vec![other],
        };
        let lookups = kinds.into_iter().map(|kind| Lookup::new(name, kind));
        lookups.filter(|it| check_of(it, zone).is_some()).collect()
    }

    /// Takes the reply to a comparison. `None` if the record is gone by now.
    pub fn hear(
        &mut self,
        lookup: &Lookup,
        reply: &Message,
        zone: &Zone,
        pace: Pace,
        now: Instant,
    ) -> Option<Verdict> {
        let (check, service) = check_of(lookup, zone)?;
        let verdict = check.judge(reply);
        match &verdict {
            Verdict::Inconclusive(_) => {}
            Verdict::Agreed => {
                self.suspects.remove(lookup);
                self.acquit(&(service, lookup.kind), &lookup.name);
                self.agreed_types.insert(lookup.kind);
                self.last_agreement = Some(now);
            }
            Verdict::Disagreed(why) => self.suspect(check, service, why, reply, pace, now),
        }
        Some(verdict)
    }

    fn suspect(
        &mut self,
        check: Check,
        service: Key,
        why: &str,
        reply: &Message,
        pace: Pace,
        now: Instant,
    ) {
        let lookup = Lookup::new(&check.name, check.kind);
        let subject = (service, check.kind);
        if let Some(conviction) = self.convictions.get_mut(&subject) {
            self.suspects.remove(&lookup);
            if conviction.witnesses.len() < WITNESSES {
                conviction.witnesses.insert(check.name);
            }
        } else if let Some(suspect) = self.suspects.get(&lookup) {
            if now < suspect.deadline {
                return;
            }
            let lags = (suspect.versions.iter()).any(|old| old.judge(reply) == Verdict::Agreed);
            self.suspects.remove(&lookup);
            if !lags {
                let conviction = Conviction {
                    why: why.to_owned(),
                    witnesses: [check.name].into(),
                    due: now + pace.recheck,
                };
                self.convictions.insert(subject, conviction);
                self.weigh(check.kind);
            }
        } else if self.suspects.len() < MAX_SUSPECTS {
            let deadline = now + pace.lag + MARGIN;
            let suspect = Suspect {
                versions: vec![check],
                deadline,
                due: deadline,
            };
            self.suspects.insert(lookup, suspect);
        }
    }

    fn acquit(&mut self, subject: &(Key, RecordType), name: &str) {
        if let Some(conviction) = self.convictions.get_mut(subject) {
            conviction.witnesses.remove(name);
            if conviction.witnesses.is_empty() {
                self.convictions.remove(subject);
                self.weigh(subject.1);
            }
        }
    }

    fn weigh(&mut self, kind: RecordType) {
        match self.convictions.keys().filter(|it| it.1 == kind).count() {
            MANY.. => self.stood_down.insert(kind),
            count if count <= MANY / 2 => self.stood_down.remove(&kind),
            _ => false,
        };
    }

    /// Notes the suspects' new answers: the cluster's DNS is entitled to lag behind each.
    pub fn follow(&mut self, changed: &[RecordKey], zone: &Zone) {
        let Some(rules) = zone.rules().filter(|_| !self.suspects.is_empty()) else {
            return;
        };
        for name in changed.iter().map(|key| key.name(&rules.domain)) {
            use RecordType::{A, AAAA, PTR, SRV};
            for lookup in [A, AAAA, SRV, PTR].map(|kind| Lookup::new(&name, kind)) {
                let Some(suspect) = self.suspects.get_mut(&lookup) else {
                    continue;
                };
                match check_of(&lookup, zone) {
                    Some((check, _)) if suspect.versions.contains(&check) => {}
                    Some((check, _)) if suspect.versions.len() < MAX_VERSIONS => {
                        suspect.versions.push(check);
                    }
                    _ => drop(self.suspects.remove(&lookup)),
                }
            }
        }
    }

    pub fn is_suspect(&self, lookup: &Lookup) -> bool {
        self.suspects.contains_key(lookup)
    }

    /// Forgets the suspects, whose differences a change of the zone's rules may explain.
    pub fn clear_suspects(&mut self) {
        self.suspects.clear();
    }

    /// The names that are to be compared again now.
    pub fn due(&mut self, zone: &Zone, pace: Pace, now: Instant) -> Vec<Lookup> {
        let mut due = Vec::new();
        for (lookup, suspect) in self.suspects.iter_mut().filter(|(_, it)| it.due <= now) {
            suspect.due = now + MARGIN;
            due.push(lookup.clone());
        }
        let mut gone = Vec::new();
        for (subject, conviction) in self.convictions.iter_mut().filter(|(_, it)| it.due <= now) {
            conviction.due = now + pace.recheck;
            let (service, kind) = subject;
            let testifies = |name: &String| {
                check_of(&Lookup::new(name, *kind), zone).is_some_and(|(_, of)| of == *service)
            };
            conviction.witnesses.retain(testifies);
            // A Job's pods come and go, and what made their names differ stays.
            if conviction.witnesses.is_empty() {
                (conviction.witnesses).extend(zone.names_of(service).into_iter().find(testifies));
            }
            if conviction.witnesses.is_empty() {
                gone.push(subject.clone());
            }
            due.extend(conviction.witnesses.iter().map(|it| Lookup::new(it, *kind)));
        }
        for subject in gone {
            self.acquit(&subject, "");
        }
        due
    }

    /// Each Service and type that is set aside, and why.
    pub fn set_aside(&self) -> impl Iterator<Item = (&(Key, RecordType), &str)> {
        (self.convictions.iter()).map(|(subject, conviction)| (subject, conviction.why.as_str()))
    }

    /// The types of which so many Services differ that none is served.
    pub fn stood_down(&self) -> impl Iterator<Item = RecordType> {
        self.stood_down.iter().copied()
    }

    /// The types that aren't served until one of their records has agreed.
    pub fn unproven(&self) -> impl Iterator<Item = RecordType> {
        (DOUBTFUL_TYPES.into_iter()).filter(|kind| !self.agreed_types.contains(kind))
    }
}

/// What the kernel answers to `lookup` from a record, and the Service that the record is of.
fn check_of(lookup: &Lookup, zone: &Zone) -> Option<(Check, Key)> {
    let rules = zone.rules()?;
    let reply = zone
        .reply(&lookup.name, lookup.kind)
        .filter(|it| !it.nxdomain)?;
    let owner = match lookup.kind {
        RecordType::PTR => reply.records.first()?.trim_end_matches('.'),
        _ => &lookup.name,
    };
    let (service, _) = rules.domain.stem_of(owner)?.split_service()?;
    let name = lookup.name.clone();
    let check = Check::of_reply(name, lookup.kind, reply, rules.level, &rules.domain)?;
    Some((check, service))
}

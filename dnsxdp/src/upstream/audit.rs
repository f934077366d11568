//! The background audit: samples, suspects, and when to stand down.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use hickory_proto::rr::RecordType;

use super::metrics::Metrics;
use super::{AuditState, Check, Client, Verdict, denial_probes};
use crate::zone::{Domain, RecordKey, Rules, Stem, Zone};

/// How many answers a round checks, suspects included.
const ANSWERS_PER_ROUND: usize = 3;
/// Beyond the TTL: the watch of the cluster's DNS may lag, and its cache keeps nothing for less.
const MARGIN: Duration = Duration::from_secs(5);

/// What a check is about, so that it can be made afresh from the zone.
#[derive(Clone, Debug, PartialEq)]
enum Subject {
    Record(RecordKey),
    Denial(Stem),
}

/// A check, and how it has fared.
struct Case {
    subject: Subject,
    check: Check,
    /// The first of an unbroken run of disagreements.
    since: Option<Instant>,
    /// Why the kernel stands down for it.
    conviction: Option<String>,
}

/// The audit of answers, or that of denials.
struct Scope {
    standing: AuditState,
    suspects: Vec<Case>,
}

pub(super) struct Audit {
    pub domain: Domain,
    zone: Rc<RefCell<Zone>>,
    metrics: Metrics,
    rng: Rng,
    answers: Scope,
    denials: Scope,
}

impl Audit {
    pub(super) fn new(domain: Domain, zone: Rc<RefCell<Zone>>, metrics: Metrics) -> Self {
        Self {
            domain,
            zone,
            metrics,
            rng: Rng::new(),
            answers: Scope::new(),
            denials: Scope::new(),
        }
    }

    /// Those of answers and of denials.
    pub(super) fn standings(&self) -> (AuditState, AuditState) {
        (self.answers.standing.clone(), self.denials.standing.clone())
    }

    pub(super) fn suspects_an_answer(&self) -> bool {
        !self.answers.suspects.is_empty()
    }

    /// Whether denials are wanted, and no reply has yet said if they may start.
    pub(super) fn holds_up_denials(&self) -> bool {
        self.denials.standing == AuditState::Unaudited
            && self.zone.borrow().rules().is_some_and(Rules::allow_denials)
    }

    /// Whether the zone's records are those of this audit's domain yet.
    pub(super) fn can_sample(&self) -> bool {
        let zone = self.zone.borrow();
        zone.rules()
            .is_some_and(|rules| rules.domain == self.domain)
    }

    /// Audits denials before the zone has rules, so that they can start along with the answers.
    /// Only agreement counts: the rules may turn out to deny nothing.
    pub(super) async fn open(&mut self, client: &mut Client) {
        for stem in denial_probes("default", &mut self.rng) {
            let check = Check::of_denial(&stem, RecordType::A, &self.domain);
            if check.run(client).await != Verdict::Agreed {
                return;
            }
        }
        self.denials.standing = AuditState::Agreed;
    }

    /// `lag` is how long the cluster's DNS may keep an old answer.
    pub(super) async fn round(&mut self, client: &mut Client, lag: Duration) {
        self.follow_changes();
        let (answers, denials) = (self.draw_answers(), self.draw_denials());
        let answers = self.hear(client, answers).await;
        let denials = self.hear(client, denials).await;
        self.answers.weigh(answers, lag + MARGIN, Instant::now());
        if !denials.is_empty() {
            // While nothing is denied, there is no reason to wait before saying why.
            let patience = match self.denials.standing {
                AuditState::Agreed => lag + MARGIN,
                _ => Duration::ZERO,
            };
            self.denials.weigh(denials, patience, Instant::now());
        }
    }

    /// Clears the suspects whose answer has changed here: the cluster's DNS is then entitled to lag.
    pub(super) fn follow_changes(&mut self) {
        let zone = self.zone.borrow();
        for scope in [&mut self.answers, &mut self.denials] {
            scope.suspects.retain_mut(|case| case.follow(&zone));
        }
    }

    fn draw_answers(&mut self) -> Vec<Case> {
        let zone = self.zone.borrow();
        let mut cases = std::mem::take(&mut self.answers.suspects);
        for owner in zone.sample(ANSWERS_PER_ROUND - cases.len(), &mut self.rng) {
            let subject = Subject::Record(owner);
            if cases.iter().all(|case| case.subject != subject) {
                cases.extend(Case::draw(subject, &zone, &mut self.rng));
            }
        }
        cases
    }

    /// One name while denials agree, and a name of each kind before they may.
    fn draw_denials(&mut self) -> Vec<Case> {
        let zone = self.zone.borrow();
        let agreed = self.denials.standing == AuditState::Agreed;
        let suspects = std::mem::take(&mut self.denials.suspects);
        if agreed && !suspects.is_empty() {
            return suspects;
        }
        let namespace = zone.sample_namespace(&mut self.rng).unwrap_or("default");
        let mut stems = denial_probes(namespace, &mut self.rng);
        self.rng.shuffle(&mut stems);
        let cases = stems.into_iter();
        let cases =
            cases.filter_map(|stem| Case::draw(Subject::Denial(stem), &zone, &mut self.rng));
        // The name that disagreed is asked for until it agrees.
        let cases = suspects.into_iter().take(1).chain(cases);
        cases.take(if agreed { 1 } else { usize::MAX }).collect()
    }

    async fn hear(&self, client: &mut Client, cases: Vec<Case>) -> Vec<(Case, Verdict)> {
        let mut heard = Vec::new();
        for mut case in cases {
            let verdict = case.check.run(client).await;
            self.metrics.count(&verdict);
            // One denial that doesn't agree decides the round, and a `fallthrough` may last for ever.
            let decided = matches!(case.subject, Subject::Denial(_)) && verdict != Verdict::Agreed;
            if case.follow(&self.zone.borrow()) {
                heard.push((case, verdict));
                if decided {
                    break;
                }
            }
        }
        heard
    }
}

impl Subject {
    fn checks(&self, zone: &Zone) -> Vec<Check> {
        let Some(rules) = zone.rules() else {
            return Vec::new();
        };
        match self {
            Self::Record(owner) => zone.lookup(owner).map_or_else(Vec::new, |record| {
                Check::of_record(owner, &record, rules.level, &rules.domain)
            }),
            Self::Denial(stem) if zone.denies(stem) => {
                let kinds = [RecordType::A, RecordType::AAAA, RecordType::SRV];
                kinds
                    .map(|kind| Check::of_denial(stem, kind, &rules.domain))
                    .into()
            }
            Self::Denial(_) => Vec::new(),
        }
    }
}

impl Case {
    fn draw(subject: Subject, zone: &Zone, rng: &mut Rng) -> Option<Self> {
        Some(Self {
            check: rng.choice(subject.checks(zone))?,
            subject,
            since: None,
            conviction: None,
        })
    }

    /// Whether the case still stands. A conviction outlasts changes, until the name is gone.
    fn follow(&mut self, zone: &Zone) -> bool {
        let checks = self.subject.checks(zone);
        match checks
            .into_iter()
            .find(|check| check.kind == self.check.kind)
        {
            Some(check) if self.conviction.is_some() => {
                self.check = check;
                true
            }
            check => check.as_ref() == Some(&self.check),
        }
    }
}

impl Scope {
    fn new() -> Self {
        Self {
            standing: AuditState::Unaudited,
            suspects: Vec::new(),
        }
    }

    /// Stands down once a check has disagreed for `patience`, and resumes after a round in which
    /// every check agreed.
    fn weigh(&mut self, heard: Vec<(Case, Verdict)>, patience: Duration, now: Instant) {
        let unanimous = heard.iter().all(|(_, verdict)| *verdict == Verdict::Agreed);
        for (mut case, verdict) in heard {
            match verdict {
                Verdict::Disagreed(why) => {
                    if now - *case.since.get_or_insert(now) >= patience {
                        case.conviction.get_or_insert(why);
                    }
                    self.suspects.push(case);
                }
                Verdict::Inconclusive(_) if case.since.is_some() => self.suspects.push(case),
                Verdict::Inconclusive(_) | Verdict::Agreed => {}
            }
        }
        let conviction = self
            .suspects
            .iter()
            .find_map(|case| case.conviction.clone());
        match conviction {
            Some(why) => self.standing = AuditState::StoodDown(why),
            None if unanimous => self.standing = AuditState::Agreed,
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds one check's verdicts to a scope, a round every 10 s with 25 s of patience, and returns
    /// the standings. Both are letters: Agreed, Disagreed or Down, Inconclusive, Unaudited.
    fn standings(verdicts: &str) -> String {
        let (start, mut scope) = (Instant::now(), Scope::new());
        let stem: Stem = "x.y".parse().unwrap();
        let rounds = verdicts.chars().zip(0..).map(|(letter, round)| {
            let case = scope.suspects.pop().unwrap_or_else(|| Case {
                check: Check::of_denial(&stem, RecordType::A, &Domain::cluster_local()),
                subject: Subject::Denial(stem.clone()),
                since: None,
                conviction: None,
            });
            let verdict = match letter {
                'A' => Verdict::Agreed,
                'D' => Verdict::Disagreed(String::new()),
                _ => Verdict::Inconclusive(String::new()),
            };
            let now = start + Duration::from_secs(10 * round);
            scope.weigh(vec![(case, verdict)], Duration::from_secs(25), now);
            match scope.standing {
                AuditState::Unaudited => 'U',
                AuditState::Agreed => 'A',
                AuditState::StoodDown(_) => 'D',
            }
        });
        rounds.collect()
    }

    #[test]
    fn only_lasting_disagreement_stands_down_and_only_agreement_resumes() {
        assert_eq!(standings("ADDDDIIA"), "AAAADDDA");
        assert_eq!(standings("ADDDADDD"), "AAAAAAAA");
        assert_eq!(standings("ADIIIIIA"), "AAAAAAAA");
        assert_eq!(standings("IIIIIIDA"), "UUUUUUUA");
    }
}

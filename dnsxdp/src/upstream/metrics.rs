use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{AuditState, Findings, Verdict};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone)]
pub(super) struct Metrics {
    agreed: Counter,
    disagreed: Counter,
    inconclusive: Counter,
    answers_down: Gauge,
    denials_down: Gauge,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let checks = Family::<Label, Counter>::default();
        let down = Family::<Label, Gauge>::default();
        let metrics = Self {
            agreed: checks.get_or_create_owned(&[("result", "agreed")]),
            disagreed: checks.get_or_create_owned(&[("result", "disagreed")]),
            inconclusive: checks.get_or_create_owned(&[("result", "inconclusive")]),
            answers_down: down.get_or_create_owned(&[("scope", "answers")]),
            denials_down: down.get_or_create_owned(&[("scope", "denials")]),
        };
        registry.register(
            "audit_checks",
            "Answers compared with those of the cluster's DNS",
            checks,
        );
        registry.register(
            "audit_stood_down",
            "1 while the kernel passes these queries because the cluster's DNS answers differently",
            down,
        );
        metrics
    }

    pub(super) fn count(&self, verdict: &Verdict) {
        match verdict {
            Verdict::Agreed => self.agreed.inc(),
            Verdict::Disagreed(_) => self.disagreed.inc(),
            Verdict::Inconclusive(_) => self.inconclusive.inc(),
        };
    }

    pub(super) fn show(&self, findings: &Findings) {
        let down = |standing| i64::from(matches!(standing, &AuditState::StoodDown(_)));
        self.answers_down.set(down(&findings.answers));
        self.denials_down.set(down(&findings.denials));
    }
}

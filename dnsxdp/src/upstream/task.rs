//! Paces learning and the audit, and publishes what they find.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::audit::Audit;
use super::learn::Learner;
use super::metrics::Metrics;
use super::{AuditState, Client, Findings, servers};
use crate::k8s::objects::ClusterDns;
use crate::zone::Zone;

/// How often the task looks up between rounds. It asks nothing then.
const TICK: Duration = Duration::from_millis(250);
/// How long the first attempt waits for the source to say where the cluster's DNS is.
const FIRST_NEWS: Duration = Duration::from_secs(5);
/// The domain and `endpoint_pod_names` are learned again after this many rounds.
const RELEARN_ROUNDS: u32 = 12;

pub(super) struct Task {
    pub interval: Duration,
    pub dns: watch::Receiver<ClusterDns>,
    pub given: Vec<IpAddr>,
    pub zone: Rc<RefCell<Zone>>,
    pub metrics: Metrics,
    pub learner: Learner,
    pub findings: watch::Sender<Findings>,
}

impl Task {
    pub(super) async fn run(mut self) {
        let news = self.dns.wait_for(|dns| *dns != ClusterDns::default());
        drop(timeout(FIRST_NEWS, news).await);

        let mut audit: Option<Audit> = None;
        let (mut next_round, mut rounds) = (Instant::now(), 0);
        let (mut retry, mut complaint) = (TICK, String::new());
        while !self.findings.is_closed() {
            let dns = self.dns.borrow_and_update().clone();
            let mut client = Client::new(servers(&dns, &self.given));

            // A disagreement may only mean that a setting has changed.
            let again = audit.as_ref().is_some_and(Audit::suspects_an_answer)
                || rounds % RELEARN_ROUNDS == RELEARN_ROUNDS - 1;
            let outcome = self.learner.learn(&mut client, &dns, again).await;
            let mut findings = self.learner.findings();
            let usable = findings.domain.is_some() && findings.ttl.is_some();
            if let (Err(error), false) = (outcome, usable)
                && complaint != format!("{error:#}")
            {
                complaint = format!("{error:#}");
                warn!("answering nothing yet: {complaint}");
            }

            if let (Some(domain), true) = (&findings.domain, usable) {
                if audit.as_ref().is_none_or(|audit| audit.domain != *domain) {
                    let new = Audit::new(domain.clone(), self.zone.clone(), self.metrics.clone());
                    audit.insert(new).open(&mut client).await;
                    (next_round, retry) = (Instant::now(), TICK.min(self.interval));
                }
                if let Some(audit) = &mut audit {
                    if next_round <= Instant::now() && audit.can_sample() {
                        audit.round(&mut client, self.learner.lag()).await;
                        // A CoreDNS that is still starting gives SERVFAIL instead of NXDOMAIN.
                        let pause = if audit.holds_up_denials() {
                            retry
                        } else {
                            self.interval
                        };
                        next_round = Instant::now() + jitter(pause);
                        rounds = rounds.wrapping_add(1);
                    }
                    (findings.answers, findings.denials) = audit.standings();
                }
            }
            drop(client);

            let learning = !usable || !self.learner.knows_pod_names();
            self.publish(findings);
            // Once the retries are as slow as the rounds, the rounds do for them.
            let retry_at = (!usable || (learning && retry < self.interval))
                .then(|| Instant::now() + jitter(retry));
            retry = self.interval.min(retry.saturating_mul(2));
            loop {
                sleep(TICK.min(self.interval / 4)).await;
                let due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
                if learning && self.dns.has_changed().unwrap_or(false) {
                    retry = TICK;
                    break;
                }
                if let Some(audit) = &mut audit {
                    audit.follow_changes();
                }
                let round = due(Some(next_round)) && audit.as_ref().is_some_and(Audit::can_sample);
                if round || due(retry_at) || due(self.learner.ttl_due) {
                    break;
                }
            }
        }
    }

    fn publish(&self, new: Findings) {
        let old = self.findings.borrow().clone();
        if new == old {
            return;
        }
        if let (Some(domain), Some(ttl)) = (&new.domain, new.ttl)
            && (&old.domain, old.ttl, old.pod_names) != (&new.domain, new.ttl, new.pod_names)
        {
            let endpoint_pod_names = match new.pod_names {
                Some(true) => "on",
                Some(false) => "off",
                None => "unknown",
            };
            info!(%domain, ttl, endpoint_pod_names, "settings of the cluster's DNS");
        }
        log_change("answers", &old.answers, &new.answers);
        log_change("denials", &old.denials, &new.denials);
        self.metrics.show(&new);
        self.findings.send_replace(new);
    }
}

fn log_change(scope: &str, old: &AuditState, new: &AuditState) {
    match (old, new) {
        (AuditState::StoodDown(_), AuditState::StoodDown(_)) => {}
        (_, AuditState::StoodDown(why)) => warn!(
            "standing down {scope}: {why}. If that is meant, as with a rewrite or fallthrough, \
             list such names in --always-pass or lower --answer"
        ),
        (AuditState::StoodDown(_), _) => info!("resuming {scope}: the cluster's DNS agrees again"),
        _ => {}
    }
}

/// Keeps the agents of many nodes from asking in step.
fn jitter(period: Duration) -> Duration {
    period.mul_f64(0.75 + fastrand::f64() / 2.0)
}

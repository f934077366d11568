//! The lease: the time until which the kernel may answer. A pure state machine, fed with the time.

use std::time::{Duration, Instant};

/// What the log should say after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Expired,
    Renewed,
}

#[derive(Debug)]
pub struct Lease {
    max_stale: Duration,
    /// The last time at which the maps provably matched the cluster.
    proof: Option<Instant>,
    /// False while the maps must not be served, however recent the proof is.
    serving: bool,
    /// `Expired` was reported, and `Renewed` has not been since.
    expired: bool,
}

impl Lease {
    pub fn new(max_stale: Duration) -> Self {
        Self {
            max_stale,
            proof: None,
            serving: false,
            expired: false,
        }
    }

    pub fn set_proof(&mut self, proof: Option<Instant>) {
        self.proof = proof;
    }

    pub fn set_serving(&mut self, serving: bool) {
        self.serving = serving;
    }

    /// `None` if the lease was never granted, or was withdrawn.
    pub fn end(&self) -> Option<Instant> {
        let proof = self.proof.filter(|_| self.serving);
        proof.map(|proof| proof + self.max_stale)
    }

    /// False if the lease was never granted, or was withdrawn.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.end().is_some_and(|end| end <= now)
    }

    /// When [`Self::step`] will next report something, if no input comes first.
    pub fn deadline(&self) -> Option<Instant> {
        self.end().filter(|_| !self.expired)
    }

    /// Reports each expiry once, and the renewal that ends it.
    pub fn step(&mut self, now: Instant) -> Option<Transition> {
        let expired = self.end()? <= now;
        match (std::mem::replace(&mut self.expired, expired), expired) {
            (false, true) => Some(Transition::Expired),
            (true, false) => Some(Transition::Renewed),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// A lease of 30 seconds from the time that is returned.
    fn granted() -> (Lease, Instant) {
        let (mut lease, start) = (Lease::new(seconds(30)), Instant::now());
        lease.set_serving(true);
        lease.set_proof(Some(start));
        (lease, start)
    }

    #[test]
    fn it_needs_both_a_proof_and_maps_that_may_be_served() {
        let (mut lease, start) = granted();
        assert_eq!(lease.end(), Some(start + seconds(30)));
        lease.set_serving(false);
        assert_eq!(lease.end(), None);
        lease.set_serving(true);
        lease.set_proof(None);
        assert_eq!(lease.end(), None);
    }

    #[test]
    fn an_expiry_is_reported_once_and_so_is_the_renewal() {
        let (mut lease, start) = granted();
        assert_eq!(lease.step(start + seconds(29)), None);
        assert_eq!(lease.deadline(), Some(start + seconds(30)));
        assert_eq!(lease.step(start + seconds(30)), Some(Transition::Expired));
        assert_eq!(
            (lease.step(start + seconds(31)), lease.deadline()),
            (None, None)
        );

        lease.set_proof(Some(start + seconds(35)));
        assert_eq!(lease.step(start + seconds(40)), Some(Transition::Renewed));
        assert_eq!(lease.step(start + seconds(41)), None);
        assert_eq!(lease.deadline(), Some(start + seconds(65)));
    }

    #[test]
    fn a_proof_that_arrives_too_late_renews_nothing() {
        let (mut lease, start) = granted();
        lease.step(start + seconds(30));
        lease.set_proof(Some(start + seconds(5)));
        assert_eq!(lease.step(start + seconds(40)), None);
        assert!(lease.has_expired(start + seconds(40)));
    }

    #[test]
    fn a_withdrawn_lease_neither_expires_nor_counts_as_renewed() {
        let (mut lease, start) = granted();
        lease.set_serving(false);
        assert_eq!(lease.step(start + seconds(60)), None);
        assert!(!lease.has_expired(start + seconds(60)));

        lease.set_serving(true);
        assert_eq!(lease.step(start + seconds(60)), Some(Transition::Expired));
        lease.set_serving(false);
        assert_eq!(lease.step(start + seconds(61)), None);
    }
}

//! The loop of the hooks' thread.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};
use tokio::sync::watch;

use super::Input;
use super::netlink::{Monitor, Notice};
use super::ports::Ports;
use super::status::{Metrics, Status};
use crate::k8s::objects::PolicyChange;

const PATROL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Worker {
    ports: Ports,
    monitor: AsyncFd<Monitor>,
    inputs: UnboundedReceiver<Input>,
    status: watch::Sender<Status>,
    metrics: Metrics,
    /// The last proof of life. Before the first, policy is incomplete, and nothing is hooked.
    live: Option<Instant>,
    /// Changes to interfaces may have been missed.
    adrift: bool,
    pods_changed: bool,
    next_patrol: Instant,
}

impl Worker {
    pub fn new(
        ports: Ports,
        monitor: AsyncFd<Monitor>,
        inputs: UnboundedReceiver<Input>,
        status: watch::Sender<Status>,
        metrics: Metrics,
    ) -> Self {
        Self {
            ports,
            monitor,
            inputs,
            status,
            metrics,
            live: None,
            adrift: true,
            pods_changed: false,
            next_patrol: Instant::now(),
        }
    }

    /// Runs until the inputs end.
    pub async fn run(mut self) {
        loop {
            // Inputs are read between any two attachments, so that a new policy never waits long.
            match self.inputs.try_recv() {
                Ok(input) => {
                    self.accept(input);
                    continue;
                }
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => {}
            }
            match self.step() {
                Ok(true) => continue,
                Ok(false) => {}
                // `applied` stands still meanwhile, so a lasting fault ends the lease.
                Err(error) => {
                    tracing::warn!("following the interfaces failed, and will go on: {error:#}");
                    self.adrift = true;
                }
            }
            tokio::select! {
                input = self.inputs.recv() => match input {
                    Some(input) => self.accept(input),
                    None => return,
                },
                Ok(mut readable) = self.monitor.readable() => readable.clear_ready(),
                () = tokio::time::sleep_until(self.next_patrol.into()) => {}
            }
        }
    }

    fn accept(&mut self, input: Input) {
        match (input, &mut self.ports.policy) {
            (Input::Live(proof), _) => self.live = Some(proof),
            (Input::Policy(change), Some(policy)) => {
                let of_pods = matches!(change, PolicyChange::NodePods(_));
                if policy.apply(change) {
                    self.ports.undecided = true;
                    self.pods_changed |= of_pods;
                }
            }
            (Input::Dns(dns), Some(policy)) => {
                policy.set_dns(&dns);
                self.ports.undecided = true;
            }
            (Input::Policy(_) | Input::Dns(_), None) => {}
        }
    }

    /// Catches up, and does at most one slow thing. Returns whether there may be more.
    fn step(&mut self) -> Result<bool> {
        let followed = self.follow();
        if self.live.is_none() {
            return followed.map(|()| false);
        }
        // A refusal takes effect even if netlink fails.
        let changed = self.ports.undecided;
        let decided = if changed { self.ports.decide() } else { Ok(()) };
        let worked = self.ports.work();
        if changed || worked {
            let interfaces = self.ports.report();
            self.metrics.record(&interfaces);
            (self.status).send_if_modified(|it| replace(&mut it.interfaces, interfaces));
        }
        followed.and(decided)?;
        self.status.send_if_modified(|status| {
            let starting = worked && status.applied.is_none();
            !starting && replace(&mut status.applied, self.live)
        });
        Ok(worked)
    }

    fn follow(&mut self) -> Result<()> {
        let now = Instant::now();
        let patrol = now >= self.next_patrol;
        if patrol {
            self.next_patrol = now + PATROL_INTERVAL;
        }
        let mut changed = BTreeSet::new();
        for notice in self.monitor.get_mut().drain() {
            match notice {
                Notice::Changed(index) => drop(changed.insert(index)),
                Notice::Removed(index) => self.ports.remove(index)?,
                Notice::QdiscRemoved(index) => {
                    self.ports.disown_qdisc(index);
                    changed.insert(index);
                }
                Notice::Overrun => self.adrift = true,
            }
        }
        if mem::take(&mut self.adrift) {
            self.ports.refresh_all()?;
        }
        for index in changed {
            self.ports.refresh(index)?;
        }
        if mem::take(&mut self.pods_changed) {
            self.ports.seek_pods()?;
        }
        if patrol {
            self.ports.patrol()?;
        }
        Ok(())
    }
}

/// Returns whether the value changed.
fn replace<T: PartialEq>(place: &mut T, value: T) -> bool {
    mem::replace(place, value) != *place
}

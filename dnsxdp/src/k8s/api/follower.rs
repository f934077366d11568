//! A task that drives one reflector, and passes on what it sees to the supervisor.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use tokio::sync::{mpsc, watch};

use super::{
    error::ApiError,
    reflector::{Observation, Reflector},
};
use crate::k8s::objects::{Change, EndpointSlice, Key, Object, PolicyChange, PolicyKind, Service};

/// A change, tagged with the watch that it comes from.
pub enum WatchedChange {
    Services(Change<Service>),
    Slices(Change<EndpointSlice>),
    Policy(PolicyChange),
    /// These kinds have a definition, or no longer do.
    Kinds(Vec<(PolicyKind, bool)>),
    // These three are watched only if `--namespace` or `--selector` narrows the first two.
    DnsService(Change<Service>),
    DnsSlices(Change<EndpointSlice>),
    ApiService(Change<Service>),
}

/// What a follower sends to the supervisor, in order.
pub enum FollowerEvent {
    Change(WatchedChange),
    /// The changes so far include a whole list.
    Listed,
    /// The changes so far are all that happened up to this time.
    Proof(Instant),
    /// See [`Observation::Failed`].
    Failed(Option<ApiError>),
    /// All the Services that this follower has let go.
    LetGo(BTreeSet<Key>),
}

pub struct Follower<T> {
    pub id: u64,
    pub reflector: Reflector<T>,
    pub wrap: Box<dyn Fn(Change<T>) -> WatchedChange + Send + Sync>,
    pub events: mpsc::Sender<(u64, FollowerEvent)>,
    /// The keys of this follower's objects, if other followers supply more of the same kind. A
    /// `Replace` would wipe out their objects, so a list is then sent as single changes.
    pub shared_keys: Option<HashSet<Key>>,
    /// When the agent wants a new list, if it may ask for one of these objects.
    pub list_due: Option<watch::Receiver<Option<Instant>>>,
    pub listed_at: Instant,
}

impl<T: Object> Follower<T> {
    /// Runs until its task is aborted.
    pub async fn run(mut self) {
        loop {
            let observation = self.reflector.next().await;
            self.pass_on(observation).await;
        }
    }

    pub async fn pass_on(&mut self, observation: Observation<T>) {
        match observation {
            Observation::Listed(objects) => {
                self.listed_at = Instant::now();
                self.send_list(objects).await;
                self.send(FollowerEvent::Listed).await;
            }
            Observation::Changed(change, _) => self.send_change(change).await,
            Observation::Proved(time) => self.send(FollowerEvent::Proof(time)).await,
            Observation::Ended(proof) => {
                if let Some(time) = proof {
                    self.send(FollowerEvent::Proof(time)).await;
                }
                // Here the lease has the most time left for a list, and the nodes are out of step.
                let due = self.list_due.as_ref().and_then(|due| *due.borrow());
                if due.is_some_and(|due| (self.listed_at..Instant::now()).contains(&due)) {
                    self.reflector.list_again();
                }
            }
            Observation::Failed(error) => self.send(FollowerEvent::Failed(error)).await,
        }
    }

    async fn send_list(&mut self, objects: Vec<T>) {
        let Some(known) = self.shared_keys.as_mut().map(std::mem::take) else {
            return self.send_change(Change::Replace(objects)).await;
        };
        let listed: HashSet<_> = objects.iter().map(|it| it.key().clone()).collect();
        for object in objects {
            self.send_change(Change::Apply(object)).await;
        }
        for gone in known.into_iter().filter(|key| !listed.contains(key)) {
            self.send_change(Change::Delete(gone)).await;
        }
    }

    pub async fn send_change(&mut self, change: Change<T>) {
        match (&mut self.shared_keys, &change) {
            (Some(known), Change::Apply(object)) => drop(known.insert(object.key().clone())),
            (Some(known), Change::Delete(key)) => drop(known.remove(key)),
            _ => {}
        }
        self.send(FollowerEvent::Change((self.wrap)(change))).await;
    }

    pub async fn send(&self, event: FollowerEvent) {
        // Sending fails only once the supervisor is gone, which aborts this task.
        let _ = self.events.send((self.id, event)).await;
    }
}

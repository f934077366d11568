//! Lets go of a Service whose slices change faster than `--churn-limit`, and takes it back.
//!
//! Each change sends a whole slice to every node, so the start of a large Job costs the server its
//! pods times its nodes times a slice. A label selector keeps those changes on the server. It can
//! name a Service but not its namespace, so the Service's namesakes go with it.

mod meter;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use compact_str::CompactString;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{
    error::ApiError,
    follower::{Follower, FollowerEvent},
    query::{ApiQuery, SERVICE_NAME},
    reflector::Observation,
    timing::seconds,
};
use crate::k8s::objects::{Change, EndpointSlice, Key, Labels, Object};
use meter::{Meter, WINDOW};

/// The waits between polls, each shortened by up to a quarter. It takes two polls to see quiet.
const FIRST_WAIT: Duration = Duration::from_secs(7);
const LONGEST_WAIT: Duration = Duration::from_secs(11);
/// No watch is open during a poll, so a slow one must not hold back the other Services for long.
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
/// A Service is quiet below this part of the limit. It comes back with as much to spend.
const QUIET_SHARE: usize = 4;
/// Bounds the selector's length. Further Services are followed whatever they cost.
const MAX_LET_GO: usize = 64;

/// What a poll reads of a slice.
#[derive(Deserialize)]
struct Revision {
    metadata: RevisionMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RevisionMetadata {
    #[serde(flatten)]
    key: Key,
    #[serde(default)]
    labels: Labels,
    resource_version: CompactString,
    /// Counts the changes to the slice's endpoints.
    #[serde(default)]
    generation: usize,
}

impl Object for Revision {
    fn key(&self) -> &Key {
        &self.metadata.key
    }

    fn stand_in(_: Key, _: &RawValue) -> Option<Self> {
        None
    }
}

/// The resource version and the generation of each slice.
type Revisions = HashMap<Key, (CompactString, usize)>;

/// A Service that has been let go.
struct LetGo {
    service: Key,
    /// The mean size of its events.
    event_bytes: usize,
    last_poll: Option<(Instant, Revisions)>,
    stage: Stage,
}

impl LetGo {
    fn is_hidden(&self) -> bool {
        self.stage == Stage::Hidden
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The watch leaves its slices out.
    Hidden,
    /// Its slices are listed again, and the first watch that shows them hasn't ended.
    ///
    /// That watch may replay the last changes from before the quiet, since a server sends no
    /// bookmark past changes that a watch skipped as it opened. They say nothing of the present.
    Replaying,
    /// Its changes count again, and it awaits the watch's first proof.
    Returning,
}

pub struct ChurnGuard {
    follower: Follower<EndpointSlice>,
    /// The follower's query before anything was let go.
    query: ApiQuery,
    limit: usize,
    /// The names of Services that are never let go, as the agent needs their endpoints.
    exempt: Vec<CompactString>,
    meter: Meter,
    /// The name of each slice's Service.
    owners: HashMap<Key, CompactString>,
    let_go: BTreeMap<CompactString, LetGo>,
    next_poll: Instant,
    wait: Duration,
}

impl ChurnGuard {
    pub fn new(
        follower: Follower<EndpointSlice>,
        limit: usize,
        exempt: Vec<CompactString>,
    ) -> Self {
        Self {
            query: follower.reflector.query.clone(),
            follower,
            limit,
            exempt,
            meter: Meter::default(),
            owners: HashMap::new(),
            let_go: BTreeMap::new(),
            next_poll: Instant::now(),
            wait: FIRST_WAIT,
        }
    }

    /// Runs until its task is aborted.
    pub async fn run(mut self) {
        loop {
            let observation = self.follower.reflector.next().await;
            let (mut excess, mut proved, mut ended) = (None, false, false);
            match &observation {
                Observation::Listed(slices) => {
                    self.owners = slices.iter().filter_map(owner).collect();
                }
                Observation::Changed(change, bytes) => excess = self.count(change, *bytes),
                Observation::Proved(_) => proved = true,
                Observation::Ended(proof) => (proved, ended) = (proof.is_some(), true),
                Observation::Failed(_) => {}
            }
            if matches!(observation, Observation::Ended(_) | Observation::Failed(_)) {
                self.finish_replays();
            }
            self.follower.pass_on(observation).await;
            if let Some(excess) = excess {
                self.release(excess).await;
            }
            if proved {
                self.finish_returns().await;
            }
            if ended && let Err(error) = self.poll().await {
                let failure = self.follower.reflector.fail(error);
                self.follower.pass_on(failure).await;
            }
        }
    }

    /// Returns the change's Service if it is now past the limit.
    fn count(&mut self, change: &Change<EndpointSlice>, bytes: usize) -> Option<LetGo> {
        let (slice, name) = match change {
            Change::Apply(slice) => {
                self.owners.remove(&slice.key);
                let (key, name) = owner(slice)?;
                self.owners.insert(key, name.clone());
                (&slice.key, name)
            }
            Change::Delete(key) => (key, self.owners.remove(key)?),
            Change::Replace(_) => return None,
        };
        if (self.let_go.get(&name)).is_some_and(|gone| gone.stage == Stage::Replaying) {
            return None;
        }
        let service = Key::new(&slice.namespace, &name);
        let usage = self.meter.count(&service, bytes, Instant::now());
        let may_go = !self.exempt.contains(&name) && self.let_go.len() < MAX_LET_GO;
        (usage.bytes > self.limit && may_go).then(|| LetGo {
            service,
            event_bytes: usage.bytes / usage.events,
            last_poll: None,
            stage: Stage::Hidden,
        })
    }

    /// The records go first, and only then does the watch stop showing their changes.
    async fn release(&mut self, gone: LetGo) {
        tracing::warn!(
            service = %gone.service,
            "letting go of a Service until it is quiet, as its changes exceed --churn-limit: its queries pass"
        );
        let name = gone.service.name.clone();
        self.meter.forget(&gone.service);
        if self.hidden().is_empty() {
            (self.next_poll, self.wait) = (Instant::now(), FIRST_WAIT);
        }
        self.let_go.insert(name.clone(), gone);
        self.announce().await;
        let slices = self.owners.extract_if(|_, owner| *owner == name);
        for key in slices.map(|(key, _)| key).collect::<Vec<_>>() {
            self.follower.send_change(Change::Delete(key)).await;
        }
        self.resume();
    }

    /// Takes back the Services that have gone quiet, if a poll is due.
    ///
    /// It runs between watches, when a bookmark has moved the resource version as far as any can.
    async fn poll(&mut self) -> Result<(), ApiError> {
        if !self.hidden().is_empty() && self.next_poll <= Instant::now() {
            self.next_poll = Instant::now() + self.wait.mul_f64(1.0 - fastrand::f64() / 4.0);
            self.wait = (self.wait * 2).min(LONGEST_WAIT);
            let query = self
                .query
                .clone()
                .of_services(&self.hidden())
                .metadata_only();
            let polled = timeout(POLL_TIMEOUT, self.follower.reflector.fetch(&query)).await;
            for name in self.quiet(&polled.map_err(|_| ApiError::TimedOut)??.objects) {
                self.take_back(&name).await?;
            }
        }
        let until_poll = seconds(self.next_poll.saturating_duration_since(Instant::now())) + 1;
        self.follower.reflector.max_seconds = (!self.hidden().is_empty()).then_some(until_poll);
        Ok(())
    }

    /// The names whose changes since the last poll would have been well within the limit.
    fn quiet(&mut self, slices: &[Revision]) -> Vec<CompactString> {
        let (now, mut quiet) = (Instant::now(), Vec::new());
        for (name, gone) in self.let_go.iter_mut().filter(|(_, gone)| gone.is_hidden()) {
            let revisions: Revisions = (slices.iter().map(|slice| &slice.metadata))
                .filter(|it| it.labels.get(SERVICE_NAME) == Some(name))
                .map(|it| (it.key.clone(), (it.resource_version.clone(), it.generation)))
                .collect();
            if let Some((then, before)) = &gone.last_poll {
                let bytes = changes(before, &revisions).saturating_mul(gone.event_bytes);
                let allowed = (self.limit / QUIET_SHARE) as u128 * (now - *then).as_millis();
                if bytes as u128 * WINDOW.as_millis() <= allowed {
                    quiet.push(name.clone());
                }
            }
            gone.last_poll = Some((now, revisions));
        }
        quiet
    }

    async fn take_back(&mut self, name: &str) -> Result<(), ApiError> {
        let query = self.query.clone().of_services(&[name]);
        for slice in self.follower.reflector.fetch(&query).await?.objects {
            self.owners.extend(owner(&slice));
            self.follower.send_change(Change::Apply(slice)).await;
        }
        if let Some(gone) = self.let_go.get_mut(name) {
            gone.stage = Stage::Replaying;
            // A Job that has only paused must not cost the whole limit again.
            let charge = self.limit - self.limit / QUIET_SHARE;
            self.meter.count(&gone.service, charge, Instant::now());
        }
        self.resume();
        Ok(())
    }

    fn finish_replays(&mut self) {
        for gone in self.let_go.values_mut().filter(|gone| !gone.is_hidden()) {
            gone.stage = Stage::Returning;
        }
    }

    /// The watch resumes from before the list, so only its proof shows that the two agree.
    async fn finish_returns(&mut self) {
        let back: Vec<_> = self
            .let_go
            .extract_if(.., |_, gone| !gone.is_hidden())
            .collect();
        for (_, gone) in &back {
            tracing::info!(service = %gone.service, "following a Service again, as it has gone quiet");
        }
        if !back.is_empty() {
            self.announce().await;
        }
    }

    /// The names that the watch leaves out.
    fn hidden(&self) -> Vec<&str> {
        let hidden = self.let_go.iter().filter(|(_, gone)| gone.is_hidden());
        hidden.map(|(name, _)| name.as_str()).collect()
    }

    fn resume(&mut self) {
        self.follower.reflector.query = self.query.clone().without_services(&self.hidden());
        self.follower.reflector.interrupt();
    }

    async fn announce(&self) {
        let services = self.let_go.values().map(|gone| gone.service.clone());
        self.follower
            .send(FollowerEvent::LetGo(services.collect()))
            .await;
    }
}

/// An empty name has no spelling in a selector.
fn owner(slice: &EndpointSlice) -> Option<(Key, CompactString)> {
    let name = slice.service.clone().filter(|name| !name.is_empty())?;
    Some((slice.key.clone(), name))
}

/// At least how many events a watch would have sent between two polls.
fn changes(before: &Revisions, after: &Revisions) -> usize {
    let deleted = before.keys().filter(|key| !after.contains_key(key)).count();
    let applied = after
        .iter()
        .map(|(key, (version, generation))| match before.get(key) {
            Some((old, _)) if old == version => 0,
            old => generation
                .saturating_sub(old.map_or(0, |(_, old)| *old))
                .max(1),
        });
    applied.fold(deleted, usize::saturating_add)
}

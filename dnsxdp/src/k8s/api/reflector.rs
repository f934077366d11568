//! Lists and then watches one query, like client-go's reflector, and reports how fresh its view is.

use std::{collections::HashSet, sync::Arc, time::Instant};

use tokio::{sync::mpsc, time::sleep};

use super::{
    connection::Connection,
    error::ApiError,
    freshness::{BOOKMARK_LEAD_SECONDS, WatchEnd, WatchFreshness},
    list::list,
    query::ApiQuery,
    timing::WatchTiming,
    watch::{Watch, WatchEvent},
};
use crate::k8s::objects::{Change, Key, Object};

/// The length of a watch after an interruption, when the lease may be about to end and a proof is
/// needed soon.
const BRIEF_SECONDS: u32 = 1;

/// What a reflector sends to the supervisor, in order. `C` wraps its changes.
pub enum ReflectorEvent<C> {
    Change(C),
    /// The changes so far are all that happened up to this time.
    Proof(Instant),
    /// A request failed, and will be retried. The message gives the cause and the fix.
    Failed(String),
}

pub struct Reflector<T, C> {
    pub id: u64,
    pub connection: Arc<Connection>,
    pub query: ApiQuery,
    pub timing: WatchTiming,
    pub wrap: fn(Change<T>) -> C,
    pub events: mpsc::Sender<(u64, ReflectorEvent<C>)>,
    /// The keys of this reflector's objects, if other reflectors supply more of the same kind. A
    /// `Replace` would wipe out their objects, so a list is then sent as single changes.
    pub shared_keys: Option<HashSet<Key>>,
}

/// Where a reflector's next watch starts.
struct ResumePoint {
    version: String,
    /// The length of the next watch.
    seconds: u32,
}

impl<T: Object, C: Send> Reflector<T, C> {
    /// Runs until its task is aborted.
    pub async fn run(mut self) {
        let mut position = None;
        loop {
            let outcome = match &mut position {
                None => self.list().await.map(|listed| position = Some(listed)),
                Some(position) => self.watch(position).await,
            };
            let Err(failure) = outcome else { continue };

            let resource = self.query.resource;
            self.connection.metrics.watch_errors(resource).inc();
            if failure.needs_list() {
                let resource = resource.name;
                tracing::info!(
                    resource,
                    "the API server can't resume the watch; listing again"
                );
                position = None;
            } else {
                let advice = failure.advice(resource, &self.connection.server);
                self.send(ReflectorEvent::Failed(advice)).await;
            }
            sleep(self.timing.back_off(failure.retry_after())).await;
        }
    }

    async fn list(&mut self) -> Result<ResumePoint, ApiError> {
        let requested = Instant::now();
        let listing = list::<T>(&self.connection, &self.query).await?;
        tracing::debug!(query = ?self.query, objects = listing.objects.len(), took = ?requested.elapsed(), "listed");
        if let Some(known) = self.shared_keys.as_mut().map(std::mem::take) {
            let listed: HashSet<_> = listing.objects.iter().map(|o| o.key().clone()).collect();
            for object in listing.objects {
                self.send_change(Change::Apply(object)).await;
            }
            for gone in known.into_iter().filter(|key| !listed.contains(key)) {
                self.send_change(Change::Delete(gone)).await;
            }
        } else {
            self.send_change(Change::Replace(listing.objects)).await;
        }
        // All pages are one snapshot, which the server took after the first request.
        self.send(ReflectorEvent::Proof(requested)).await;
        let was_slow = requested.elapsed() > self.timing.mean_watch() / 2;
        Ok(ResumePoint {
            version: listing.version,
            seconds: if was_slow {
                BRIEF_SECONDS
            } else {
                self.timing.watch_seconds()
            },
        })
    }

    async fn watch(&mut self, position: &mut ResumePoint) -> Result<(), ApiError> {
        // If this watch fails or ends early, the next one is brief.
        let seconds = std::mem::replace(&mut position.seconds, BRIEF_SECONDS);
        let connection = Arc::clone(&self.connection);
        let requested = Instant::now();
        let mut watch = Watch::open(&connection, &self.query, &position.version, seconds).await?;
        let mut freshness = WatchFreshness::new(requested, Instant::now(), seconds);
        while let Some(step) = freshness.wait_for(watch.next()).await? {
            match step.event {
                WatchEvent::Change(change) => {
                    if let Some(change) = change {
                        self.send_change(change).await;
                    }
                    freshness.saw_change(Instant::now());
                }
                WatchEvent::Bookmark => {
                    let proof = freshness.saw_bookmark(Instant::now());
                    self.send(ReflectorEvent::Proof(proof)).await;
                }
            }
            if let Some(version) = step.version {
                position.version = version;
            }
        }

        position.seconds = match freshness.end(Instant::now()) {
            WatchEnd::Early => {
                sleep(self.timing.back_off(None)).await;
                return Ok(());
            }
            WatchEnd::Quiet(proof) => {
                self.send(ReflectorEvent::Proof(proof)).await;
                self.timing.watch_seconds()
            }
            WatchEnd::Busy => self.timing.watch_seconds().max(BOOKMARK_LEAD_SECONDS),
            // Ask for the shortest watch that gets a bookmark. This also serves behind a proxy that
            // holds the headers back until there is a body, where no watch is ever seen quiet.
            WatchEnd::Unproven => BOOKMARK_LEAD_SECONDS,
        };
        self.timing.reset_back_off();
        Ok(())
    }

    async fn send_change(&mut self, change: Change<T>) {
        match (&mut self.shared_keys, &change) {
            (Some(known), Change::Apply(object)) => drop(known.insert(object.key().clone())),
            (Some(known), Change::Delete(key)) => drop(known.remove(key)),
            _ => {}
        }
        self.send(ReflectorEvent::Change((self.wrap)(change))).await;
    }

    async fn send(&self, event: ReflectorEvent<C>) {
        // Sending fails only once the supervisor is gone, which aborts this task.
        let _ = self.events.send((self.id, event)).await;
    }
}

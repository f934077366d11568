//! Follows one query for good, and proves that it does.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, time::sleep};

use super::{
    connection::Connection, failure::Failure, list::list, pace::Pace, query::Query, watch::Watch,
};
use crate::objects::{Change, Key, Object};

/// A watch that resumes after a gap first replays what it missed, and the server ends it on time
/// even in the middle of that. If it was quiet for this long before its end, it had caught up.
const QUIET: Duration = Duration::from_millis(250);

/// What a follower tells, in order. `C` wraps its changes.
pub enum Report<C> {
    Change(C),
    /// The changes so far are all that happened up to this time.
    Proof(Instant),
    /// With advice. It will try again.
    Failure(String),
}

pub struct Follower<T, C> {
    pub id: u64,
    pub connection: Arc<Connection>,
    pub query: Query,
    pub pace: Pace,
    pub wrap: fn(Change<T>) -> C,
    pub reports: mpsc::Sender<(u64, Report<C>)>,
    /// The keys of its objects, if other followers supply more of the kind. A `Replace` would wipe
    /// out theirs, so a list is then told as single changes.
    pub share: Option<HashSet<Key>>,
}

/// How far a follower has got.
struct Position {
    version: String,
    /// There was a gap, so there may be a backlog, and the lease may be short.
    behind: bool,
}

impl<T: Object, C: Send> Follower<T, C> {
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
                let resource = resource.name();
                tracing::info!(
                    resource,
                    "the API server can't resume the watch; listing again"
                );
                position = None;
            } else {
                let advice = failure.advice(resource, &self.connection.server);
                self.report(Report::Failure(advice)).await;
            }
            sleep(self.pace.back_off(failure.retry_after())).await;
        }
    }

    async fn list(&mut self) -> Result<Position, Failure> {
        let asked = Instant::now();
        let listing = list::<T>(&self.connection, &self.query).await?;
        tracing::debug!(query = ?self.query, objects = listing.objects.len(), took = ?asked.elapsed(), "listed");
        if let Some(known) = self.share.as_mut().map(std::mem::take) {
            let listed: HashSet<_> = listing.objects.iter().map(|o| o.key().clone()).collect();
            for object in listing.objects {
                self.tell(Change::Apply(object)).await;
            }
            for gone in known.into_iter().filter(|key| !listed.contains(key)) {
                self.tell(Change::Delete(gone)).await;
            }
        } else {
            self.tell(Change::Replace(listing.objects)).await;
        }
        // All pages show the moment at which the server took up the first.
        self.report(Report::Proof(asked)).await;
        Ok(Position {
            version: listing.version,
            behind: asked.elapsed() > self.pace.period() / 2,
        })
    }

    async fn watch(&mut self, position: &mut Position) -> Result<(), Failure> {
        // Until this watch ends well, assume that it didn't.
        let behind = std::mem::replace(&mut position.behind, true);
        // Proof comes only at the end, so be brief when it is needed soon.
        let seconds = if behind { 1 } else { self.pace.watch_seconds() };
        let connection = Arc::clone(&self.connection);

        // The server starts its timer after this, so it can't fire before `due`.
        let mut last_change = Instant::now();
        let due = last_change + Duration::from_secs(seconds.into());
        let mut watch = Watch::open(&connection, &self.query, &position.version, seconds).await?;
        while let Some(step) = watch.next().await? {
            if let Some(change) = step.change {
                self.tell(change).await;
                last_change = Instant::now();
            }
            if let Some(version) = step.version {
                position.version = version;
            }
        }

        // A server that shuts down, or drops a slow reader, also ends a watch in good order. The
        // margin is for clocks that tick at slightly different rates.
        let now = Instant::now();
        if now + Duration::from_millis(seconds.into()) < due {
            sleep(self.pace.back_off(None)).await;
            return Ok(());
        }
        position.behind = false;
        self.pace.recover();
        if !behind || now - last_change >= QUIET {
            self.report(Report::Proof(due.min(now))).await;
        }
        Ok(())
    }

    async fn tell(&mut self, change: Change<T>) {
        match (&mut self.share, &change) {
            (Some(known), Change::Apply(object)) => drop(known.insert(object.key().clone())),
            (Some(known), Change::Delete(key)) => drop(known.remove(key)),
            _ => {}
        }
        self.report(Report::Change((self.wrap)(change))).await;
    }

    async fn report(&self, report: Report<C>) {
        // It fails only once the supervisor is gone, which aborts this task.
        let _ = self.reports.send((self.id, report)).await;
    }
}

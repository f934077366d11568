//! Follows one query for good, and proves that it does.

use std::{collections::HashSet, sync::Arc, time::Instant};

use tokio::{sync::mpsc, time::sleep};

use super::{
    connection::Connection,
    failure::Failure,
    list::list,
    pace::Pace,
    proof::{BOOKMARK_LEAD_SECONDS, Ending, Evidence},
    query::Query,
    watch::{News, Watch},
};
use crate::k8s::objects::{Change, Key, Object};

/// The length of a watch after a gap, when the lease may be short and a proof is needed soon.
const BRIEF_SECONDS: u32 = 1;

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
    /// The length of the next watch.
    seconds: u32,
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
        let was_slow = asked.elapsed() > self.pace.period() / 2;
        Ok(Position {
            version: listing.version,
            seconds: if was_slow {
                BRIEF_SECONDS
            } else {
                self.pace.watch_seconds()
            },
        })
    }

    async fn watch(&mut self, position: &mut Position) -> Result<(), Failure> {
        // Until this watch ends well, assume that it didn't.
        let seconds = std::mem::replace(&mut position.seconds, BRIEF_SECONDS);
        let connection = Arc::clone(&self.connection);
        let asked = Instant::now();
        let mut watch = Watch::open(&connection, &self.query, &position.version, seconds).await?;
        let mut evidence = Evidence::new(asked, Instant::now(), seconds);
        while let Some(step) = evidence.wait_for(watch.next()).await? {
            match step.news {
                News::Change(change) => {
                    if let Some(change) = change {
                        self.tell(change).await;
                    }
                    evidence.saw_change(Instant::now());
                }
                News::Bookmark => {
                    let proof = evidence.saw_bookmark(Instant::now());
                    self.report(Report::Proof(proof)).await;
                }
            }
            if let Some(version) = step.version {
                position.version = version;
            }
        }

        position.seconds = match evidence.ending(Instant::now()) {
            Ending::Early => {
                sleep(self.pace.back_off(None)).await;
                return Ok(());
            }
            Ending::Quiet(proof) => {
                self.report(Report::Proof(proof)).await;
                self.pace.watch_seconds()
            }
            Ending::Busy => self.pace.watch_seconds().max(BOOKMARK_LEAD_SECONDS),
            // Also behind a proxy that holds the reply's head back until there is a body.
            Ending::Unproven => BOOKMARK_LEAD_SECONDS,
        };
        self.pace.recover();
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

//! Lists and then watches one query, like client-go's reflector, and reports how fresh its view is.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::time::sleep;

use super::{
    connection::Connection,
    discovery,
    error::ApiError,
    freshness::{BOOKMARK_LEAD_SECONDS, WatchEnd, WatchFreshness},
    heartbeat::{Heartbeat, Heartbeats},
    list::{Listing, list},
    query::{ApiQuery, Recency},
    timing::WatchTiming,
    watch::{Watch, WatchEvent},
};
use crate::k8s::objects::{Change, Object};

/// A heartbeat that is this close to a reflector's last proof isn't worth a new watch.
const HEARTBEAT_SLACK: Duration = Duration::from_secs(1);
/// So many refused connections in a row take seconds, which means that no server was running.
const FAILURES_WHEN_DOWN: u32 = 4;
/// So many watches in a row without a proof aren't chance.
const MAX_UNPROVEN: u32 = 3;
/// No object has this name, which isn't a DNS name.
const NO_NAME: &str = "-";

/// Where a reflector's proofs come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proofs {
    /// From its own short watches. They are the heartbeats.
    Own,
    /// From the heartbeats, wherever a long watch can share them.
    Shared,
}

/// What a reflector has seen, in order.
pub enum Observation<T> {
    Listed(Vec<T>),
    /// A change, and its bytes on the wire.
    Changed(Change<T>, usize),
    /// The changes so far are all that happened up to this time.
    Proved(Instant),
    /// A watch has ended well, perhaps with a proof, and the next hasn't begun.
    Ended(Option<Instant>),
    /// The reflector will pause, and try again. `None` if the server only lacks the history to
    /// resume the watch.
    Failed(Option<ApiError>),
}

/// The next request, once no watch is open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    List,
    /// Lists from etcd's present state, which is older than what the reflector has seen.
    ListNewest,
    Watch(Length),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    /// One second, for a proof soon.
    Brief,
    /// The shortest watch that gets a bookmark.
    Bookmark,
    /// As long as the lease allows, or less at random if it is the first, to spread the nodes out.
    Short {
        first: bool,
    },
    Long,
}

struct OpenWatch {
    watch: Watch,
    length: Length,
    freshness: WatchFreshness,
    last_event: Instant,
    /// The last change is being passed on, so the watch hasn't been read since.
    passing_on: bool,
    proved: bool,
}

pub struct Reflector<T> {
    pub connection: Arc<Connection>,
    /// A new query must be followed by [`interrupt`](Self::interrupt).
    pub query: ApiQuery,
    pub timing: WatchTiming,
    /// Ends the short watches after about this many seconds, each with a bookmark.
    pub max_seconds: Option<u32>,
    heartbeats: Arc<Heartbeats>,
    proofs: Proofs,
    next: Request,
    pause: Duration,
    open: Option<OpenWatch>,
    /// Where the next watch starts. `None` before the first list.
    version: Option<String>,
    /// The connection's count of dials when the server was last known to have reached `version`.
    verified: Option<u64>,
    /// The last proof, or the reflector's start.
    proof: Instant,
    /// The last watch was on HTTP/2.
    multiplexed: bool,
    /// The requests in a row that found no server, and the watches in a row that proved nothing.
    down: u32,
    unproven: u32,
    objects: PhantomData<fn() -> T>,
}

type Step<T> = Result<Option<Observation<T>>, ApiError>;

impl<T: Object> Reflector<T> {
    pub fn new(
        connection: Arc<Connection>,
        heartbeats: Arc<Heartbeats>,
        query: ApiQuery,
        proofs: Proofs,
        max_stale: Duration,
    ) -> Self {
        Self {
            connection,
            query,
            timing: WatchTiming::new(max_stale),
            max_seconds: None,
            heartbeats,
            proofs,
            next: Request::List,
            pause: Duration::ZERO,
            open: None,
            version: None,
            verified: None,
            proof: Instant::now(),
            multiplexed: false,
            down: 0,
            unproven: 0,
            objects: PhantomData,
        }
    }

    pub async fn next(&mut self) -> Observation<T> {
        loop {
            let step = match (self.open.take(), self.next) {
                (Some(open), _) => self.read(open).await,
                (None, _) if !self.pause.is_zero() => {
                    sleep(std::mem::take(&mut self.pause)).await;
                    continue;
                }
                (None, Request::List | Request::ListNewest) => self.list().await,
                (None, Request::Watch(length)) => self.watch(length).await,
            };
            match step {
                Ok(Some(observation)) => return observation,
                Ok(None) => {}
                Err(error) => return self.fail(error),
            }
        }
    }

    /// Ends the open watch. The next is brief, since the last proof may be old.
    pub fn interrupt(&mut self) {
        self.open = None;
        if let Request::Watch(length) = &mut self.next {
            *length = Length::Brief;
        }
    }

    pub fn list_again(&mut self) {
        self.open = None;
        if self.next != Request::ListNewest {
            self.next = Request::List;
        }
    }

    /// Lists any objects of this resource, no older than those that the reflector has seen.
    pub async fn fetch<O: Object>(&self, query: &ApiQuery) -> Result<Listing<O>, ApiError> {
        let recency = match (self.next, &self.version) {
            (Request::ListNewest, _) => Recency::Newest,
            (_, Some(version)) => Recency::NotOlderThan(version),
            (_, None) => Recency::Any,
        };
        list(&self.connection, query, recency).await
    }

    /// Decides how to go on after a request has failed.
    pub fn fail(&mut self, error: ApiError) -> Observation<T> {
        let resource = self.query.resource;
        if !matches!(error, ApiError::Unproven) {
            self.connection.metrics.watch_errors(resource).inc();
            self.interrupt();
        }
        self.verified = None;
        self.pause = self.timing.back_off(error.retry_after());
        self.down = if error.is_down() { self.down + 1 } else { 0 };
        // A server that restarts has no history, and says 410. Only if etcd was restored does it
        // resume a watch, and then wrongly.
        let restarted = self.down >= FAILURES_WHEN_DOWN;
        let expired = error.status() == Some(StatusCode::GONE);
        let redefined = error.status() == Some(StatusCode::NOT_FOUND);
        if error.is_behind() {
            self.next = Request::ListNewest;
        } else if restarted || expired || redefined {
            self.list_again();
        }
        let only_history = expired || error.is_behind();
        Observation::Failed((!only_history).then_some(error))
    }

    /// A list from the server's cache may be older than its request, so it proves nothing.
    async fn list(&mut self) -> Step<T> {
        let (requested, resource) = (Instant::now(), self.query.resource);
        if resource.version.is_none() {
            self.query.api_version = discovery::version_of(&self.connection, resource).await?;
        }
        let listing = self.fetch(&self.query).await?;
        tracing::debug!(query = ?self.query, objects = listing.objects.len(), took = ?requested.elapsed(), "listed");
        if self.version.replace(listing.version).is_some() {
            let restored = self.next == Request::ListNewest;
            let why = restored.then_some("the API server has gone back to an earlier revision");
            tracing::info!(
                resource = resource.name,
                why,
                "listed again, as the watch could not resume"
            );
        }
        (self.verified, self.down) = (Some(self.connection.dials()), 0);
        self.next = Request::Watch(Length::Brief);
        Ok(Some(Observation::Listed(listing.objects)))
    }

    async fn watch(&mut self, mut length: Length) -> Step<T> {
        let may_share =
            self.proofs == Proofs::Shared && self.multiplexed && self.heartbeats.can_be_shared();
        if length == Length::Long && !may_share {
            length = Length::Short { first: false };
        }
        let seconds = self.seconds(length);
        // Unless this watch ends well, the next is brief.
        self.next = Request::Watch(Length::Brief);
        let (requested, version) = (Instant::now(), self.version.as_deref().unwrap_or_default());
        let opening = async {
            let watch = Watch::open(&self.connection, &self.query, version, seconds).await?;
            // A server takes a watch from a version in its future, and leaves it silent. A list
            // from that version fails.
            let dials = Some(self.connection.dials());
            if self.verified != dials {
                self.fetch::<T>(&self.query.clone().named(NO_NAME)).await?;
            }
            Ok::<_, ApiError>((watch, dials))
        };
        let (watch, dials) = tokio::select! {
            opened = opening => opened?,
            _ = self.heartbeats.after(self.proof + HEARTBEAT_SLACK), if length == Length::Long => return Ok(None),
        };
        let now = Instant::now();
        (self.verified, self.down) = (dials, 0);
        self.multiplexed = watch.connection().is_some();
        self.open = Some(OpenWatch {
            watch,
            length,
            freshness: WatchFreshness::new(requested, now, seconds),
            last_event: now,
            passing_on: false,
            proved: false,
        });
        Ok(None)
    }

    fn seconds(&self, length: Length) -> u32 {
        let short = self.timing.short_seconds(self.proof.elapsed());
        match (length, self.max_seconds) {
            (Length::Brief, _) => 1,
            (Length::Bookmark, _) => BOOKMARK_LEAD_SECONDS,
            (Length::Short { .. }, Some(most)) => short.min(most).max(BOOKMARK_LEAD_SECONDS),
            (Length::Short { first: true }, None) => fastrand::u32(short.div_ceil(2)..=short),
            (Length::Short { first: false }, None) => short,
            (Length::Long, _) => self.timing.long_seconds(),
        }
    }

    /// Waits for the watch's next event, or for a heartbeat. Keeps `open` if it is to go on.
    async fn read(&mut self, mut open: OpenWatch) -> Step<T> {
        if std::mem::take(&mut open.passing_on) {
            open.freshness.saw_change(Instant::now());
        }
        let mut heard = self.proof;
        let event = loop {
            let beat = tokio::select! {
                // What the server sent before the heartbeat must be read first.
                biased;
                event = open.freshness.wait_for(open.watch.next()) => break event,
                beat = self.heartbeats.after(heard), if open.length == Length::Long => beat,
            };
            if open.shares(beat) && self.heartbeats.can_be_shared() {
                (self.proof, self.open) = (beat.time, Some(open));
                return Ok(Some(Observation::Proved(beat.time)));
            } else if beat.time > self.proof + HEARTBEAT_SLACK {
                return Ok(None);
            }
            heard = beat.time;
        };
        let event = match event {
            Ok(Some(event)) => event,
            Ok(None) => return self.end(&open),
            Err(error) => {
                self.saw_cut(&open);
                return Err(error);
            }
        };
        open.last_event = Instant::now();
        if event.version.is_some() {
            self.version = event.version;
        }
        let observation = match event.event {
            WatchEvent::Change(change) => {
                open.passing_on = true;
                change.map(|change| Observation::Changed(change, event.bytes))
            }
            WatchEvent::Bookmark => {
                let time = open.freshness.saw_bookmark(open.last_event);
                open.proved = true;
                Some(Observation::Proved(self.prove(time, &open)))
            }
        };
        self.open = Some(open);
        Ok(observation)
    }

    fn end(&mut self, open: &OpenWatch) -> Step<T> {
        let (end, first) = (
            open.freshness.end(Instant::now()),
            open.length == Length::Brief,
        );
        let (length, proof) = match end {
            WatchEnd::Quiet(time) if self.proofs == Proofs::Shared => (Length::Long, Some(time)),
            WatchEnd::Quiet(time) => (Length::Short { first }, Some(time)),
            WatchEnd::Busy
                if self.seconds(Length::Short { first: false }) > BOOKMARK_LEAD_SECONDS =>
            {
                (Length::Short { first: false }, None)
            }
            // A bookmark also serves behind a proxy that holds the headers back until there is a
            // body, where no watch is ever seen quiet.
            WatchEnd::Busy | WatchEnd::Unproven => (Length::Bookmark, None),
            WatchEnd::Early => (Length::Brief, None),
        };
        let proof = proof.map(|time| self.prove(time, open));
        self.next = Request::Watch(length);
        if proof.is_none() && !open.proved {
            self.unproven += 1;
            if self.unproven >= MAX_UNPROVEN {
                return Err(ApiError::Unproven);
            }
        }
        if end == WatchEnd::Early {
            self.saw_cut(open);
            (self.verified, self.pause) = (None, self.timing.back_off(None));
            return Ok(None);
        }
        self.timing.saw_end(open.last_event.elapsed());
        Ok(Some(Observation::Ended(proof)))
    }

    fn prove(&mut self, time: Instant, open: &OpenWatch) -> Instant {
        (self.proof, self.unproven) = (self.proof.max(time), 0);
        if self.proofs == Proofs::Own {
            let connection = open.watch.connection();
            self.heartbeats.send(Heartbeat { connection, time });
        }
        time
    }

    fn saw_cut(&mut self, open: &OpenWatch) {
        let silence = open.last_event.elapsed();
        if self.timing.saw_cut(silence) {
            tracing::info!(
                resource = self.query.resource.name,
                "something cuts watches that are idle for {} s, so they will be shorter",
                silence.as_secs()
            );
        }
    }
}

impl OpenWatch {
    fn shares(&self, beat: Heartbeat) -> bool {
        beat.connection.is_some()
            && beat.connection == self.watch.connection()
            && self.freshness.is_quiet_since(beat.time)
            && !self.watch.is_within_event()
    }
}

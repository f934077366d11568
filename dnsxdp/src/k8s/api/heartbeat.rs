//! Lets long watches share the proofs of short ones.
//!
//! A short watch's proof also shows that its connection carried what the server sent at that time.
//! HTTP/2 delivers a connection's frames in order, so another watch on it that is quiet had nothing
//! to deliver either. That fails if a proxy buffers each response, which a probe finds out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::{sync::watch, time::sleep};

use super::{
    connection::{Connection, ConnectionId},
    error::ApiError,
    query::ApiQuery,
    timing::long_time,
    watch::Watch,
};
use crate::k8s::{objects::Namespace, resource::Resource};

const PROBE_SECONDS: u32 = 4;
/// A probe's result holds for this many long watches.
const PROBE_LIFETIME: u32 = 6;

/// A short watch's proof, and the connection that it came on.
#[derive(Clone, Copy)]
pub struct Heartbeat {
    pub connection: Option<ConnectionId>,
    pub time: Instant,
}

#[derive(Default)]
pub struct Heartbeats {
    latest: watch::Sender<Option<Heartbeat>>,
    /// The last probe's event arrived while its watch was open.
    unbuffered: AtomicBool,
}

impl Heartbeats {
    pub fn send(&self, beat: Heartbeat) {
        self.latest.send_if_modified(|latest| {
            let newer = latest.is_none_or(|latest| latest.time < beat.time);
            if newer {
                *latest = Some(beat);
            }
            newer
        });
    }

    /// Waits for a heartbeat later than `time`.
    pub async fn after(&self, time: Instant) -> Heartbeat {
        let mut latest = self.latest.subscribe();
        loop {
            if let Some(beat) = latest.borrow_and_update().filter(|beat| beat.time > time) {
                return beat;
            }
            // `self` holds the sender, so this can't fail.
            let _ = latest.changed().await;
        }
    }

    pub fn can_be_shared(&self) -> bool {
        self.unbuffered.load(Ordering::Relaxed)
    }

    /// Runs until its task is aborted.
    pub async fn probe(self: Arc<Self>, connection: Arc<Connection>) {
        let mut pause = Duration::from_secs(1);
        loop {
            // The reflectors report any failure, since they meet it too.
            let unbuffered = is_unbuffered(&connection).await.ok();
            if let Some(unbuffered) = unbuffered {
                self.unbuffered.store(unbuffered, Ordering::Relaxed);
                tracing::debug!(unbuffered, "probed the way to the API server");
            }
            if unbuffered == Some(true) {
                sleep(long_time() * PROBE_LIFETIME).await;
            } else {
                // A server that is merely slow looks the same.
                pause = (pause * 4).min(long_time());
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            }
        }
    }
}

/// A watch from version 0 begins with an event for each object. A buffer holds that until the end.
async fn is_unbuffered(connection: &Connection) -> Result<bool, ApiError> {
    let query = ApiQuery::all(Resource::NAMESPACES).named("default");
    let requested = Instant::now();
    let mut watch = Watch::open(connection, &query, "0", PROBE_SECONDS).await?;
    let event = watch.next::<Namespace>().await?;
    let in_time = requested.elapsed() < Duration::from_secs((PROBE_SECONDS - 1).into());
    Ok(event.is_some() && in_time)
}

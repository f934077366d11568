//! What one watch proves: a time up to which it has told every change.
//!
//! Its end alone proves nothing. The server ends it on time even with changes still queued, and an
//! agent that was held up can't tell when an end that it reads was sent.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::{timeout, timeout_at};

/// After this long without a change, the server has none queued.
const QUIET: Duration = Duration::from_millis(250);
/// How long before its end a watch is checked for quiet.
const LEAD: Duration = Duration::from_millis(500);
/// Time enough to read what has already arrived.
const SECOND_LOOK: Duration = Duration::from_millis(50);

/// The server queues a bookmark two seconds before the end, and one each minute. It rounds both
/// down to a whole second. So a watch shorter than this gets none.
pub const BOOKMARK_LEAD_SECONDS: u32 = 3;
const BOOKMARK_PERIOD_SECONDS: u32 = 59;

pub struct Evidence {
    asked: Instant,
    seconds: u32,
    bookmarks: u32,
    /// When the watch opened, or its last change was told.
    busy_at: Instant,
    /// When it was since seen open and quiet.
    quiet_at: Option<Instant>,
    changed: bool,
}

/// How a watch that ended in good order went.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server shut down, or dropped a slow reader.
    Early,
    /// It had told all changes up to this time.
    Quiet(Instant),
    /// Changes came until the end, and a bookmark showed that the agent keeps up.
    Busy,
    /// More changes may be queued, or the agent didn't see it open and quiet.
    Unproven,
}

impl Evidence {
    /// Starts with the reply's head: silence before that says nothing.
    pub fn new(asked: Instant, opened: Instant, seconds: u32) -> Self {
        Self {
            asked,
            seconds,
            bookmarks: 0,
            busy_at: opened,
            quiet_at: None,
            changed: false,
        }
    }

    /// The server starts its timer after the request, so it can't fire before this.
    fn due(&self) -> Instant {
        self.after(self.seconds)
    }

    fn after(&self, seconds: u32) -> Instant {
        self.asked + Duration::from_secs(seconds.into())
    }

    /// Waits for the next part of the reply, and notes if it is quiet meanwhile.
    pub async fn wait_for<T>(&mut self, next: impl Future<Output = T>) -> T {
        let mut next = pin!(next);
        if self.quiet_at.is_none() {
            let near_the_end = self.due().checked_sub(LEAD).unwrap_or(self.asked);
            let check = near_the_end.max(self.busy_at + QUIET);
            if let Ok(part) = timeout_at(check.into(), &mut next).await {
                return part;
            }
            // After SIGCONT, timers fire before sockets are read.
            let now = Instant::now();
            if let Ok(part) = timeout(SECOND_LOOK, &mut next).await {
                return part;
            }
            self.quiet_at = Some(now);
        }
        next.await
    }

    pub fn saw_change(&mut self, now: Instant) {
        (self.busy_at, self.quiet_at, self.changed) = (now, None, true);
    }

    /// A bookmark comes in order with the changes, so it proves the time at which it was queued.
    /// Returns the earliest that this can be.
    pub fn saw_bookmark(&mut self, now: Instant) -> Instant {
        self.bookmarks = self.bookmarks.saturating_add(1);
        let periodic = self.bookmarks.saturating_mul(BOOKMARK_PERIOD_SECONDS);
        let last = self.seconds.saturating_sub(BOOKMARK_LEAD_SECONDS);
        self.after(periodic.min(last)).min(now)
    }

    pub fn ending(&self, now: Instant) -> Ending {
        // The margin is for clocks that tick at slightly different rates.
        if now + Duration::from_millis(self.seconds.into()) < self.due() {
            return Ending::Early;
        }
        match self.quiet_at {
            Some(time) => Ending::Quiet(time.min(self.due())),
            None if self.changed && self.bookmarks > 0 => Ending::Busy,
            None => Ending::Unproven,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_that_comes_late_proves_only_when_it_was_queued() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut short = Evidence::new(start, start, 10);
        assert_eq!(short.saw_bookmark(at(12)), at(7));

        let mut long = Evidence::new(start, start, 150);
        let proofs = [(); 3].map(|()| long.saw_bookmark(at(160)));
        assert_eq!(proofs, [at(59), at(118), at(147)]);
        assert_eq!(Evidence::new(start, start, 10).saw_bookmark(at(1)), at(1));
    }

    #[tokio::test]
    async fn an_end_that_is_read_just_after_an_overdue_timer_proves_nothing() {
        let asked = Instant::now().checked_sub(Duration::from_secs(2)).unwrap();
        let mut evidence = Evidence::new(asked, asked, 1);
        let end = tokio::time::sleep(Duration::from_millis(10));
        evidence.wait_for(end).await;
        assert_eq!(evidence.ending(Instant::now()), Ending::Unproven);
    }
}

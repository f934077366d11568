//! How long watches last, and how long to wait after a failure. Both vary at random, or thousands of
//! nodes would stay in step after every outage.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(400);
/// The longest wait that a server may ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub struct WatchTiming {
    /// The mean length of a watch.
    seconds: u32,
    /// The next wait after a failure lasts from half of this time to all of it.
    pause: Duration,
}

impl WatchTiming {
    /// Watches last a third of `max_stale`, so the lease outlives the loss of one.
    pub fn new(max_stale: Duration) -> Self {
        let third = u32::try_from(max_stale.as_secs() / 3).unwrap_or(u32::MAX);
        Self {
            // Load balancers drop connections that are idle for a few minutes.
            seconds: third.clamp(1, 180),
            pause: FIRST_PAUSE,
        }
    }

    pub fn mean_watch(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub fn watch_seconds(&self) -> u32 {
        let spread = self.seconds / 5;
        fastrand::u32(self.seconds - spread..=self.seconds + spread)
    }

    /// Waits double until failing agents ask about as often as healthy ones.
    pub fn back_off(&mut self, retry_after: Option<Duration>) -> Duration {
        let longest =
            (self.mean_watch() * 2).clamp(Duration::from_secs(3), Duration::from_secs(30));
        let wait = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(longest);
        wait + retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)
    }

    /// Ends the back-off, after a watch that worked.
    pub fn reset_back_off(&mut self) {
        self.pause = FIRST_PAUSE;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn watches_vary_in_length_and_two_fit_in_the_lease() {
        fastrand::seed(1);
        for max_stale in [2, 3, 5, 15, 30, 600, 86_400] {
            let timing = WatchTiming::new(Duration::from_secs(max_stale));
            let lengths: BTreeSet<_> = (0..200).map(|_| timing.watch_seconds()).collect();
            assert!(lengths.iter().all(|&length| length >= 1));
            assert!(
                lengths
                    .iter()
                    .all(|&length| u64::from(length) * 2 <= max_stale)
            );
            assert!(max_stale < 15 || lengths.len() > 1);
        }
    }

    #[test]
    fn waits_grow_to_a_limit_vary_and_honour_the_server() {
        fastrand::seed(1);
        let mut timing = WatchTiming::new(Duration::from_secs(30));
        let waits: Vec<_> = (0..20).map(|_| timing.back_off(None)).collect();
        assert!(waits[0] <= FIRST_PAUSE);
        let late: BTreeSet<_> = waits[10..].iter().map(Duration::as_millis).collect();
        assert!(late.len() > 5 && late.iter().all(|wait| (10_000..=20_000).contains(wait)));

        timing.reset_back_off();
        assert_eq!(timing.back_off(Some(Duration::from_secs(7))).as_secs(), 7);
    }
}

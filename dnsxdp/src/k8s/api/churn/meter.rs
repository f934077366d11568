//! Counts each Service's watch bytes over the last minute. Pure, and fed with the time.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::k8s::objects::Key;

pub const WINDOW: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Meter {
    /// Oldest first.
    events: VecDeque<(Instant, Key, usize)>,
    totals: HashMap<Key, Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: usize,
    pub events: usize,
}

impl Meter {
    /// Counts an event, and returns what its Service has used in the window.
    pub fn count(&mut self, service: &Key, bytes: usize, now: Instant) -> Usage {
        while let Some((_, old, bytes)) = self.events.pop_front_if(|(at, ..)| *at + WINDOW <= now) {
            match self.totals.get_mut(&old) {
                Some(usage) if usage.events > 1 => {
                    usage.bytes -= bytes;
                    usage.events -= 1;
                }
                _ => drop(self.totals.remove(&old)),
            }
        }
        self.events.push_back((now, service.clone(), bytes));
        let usage = self.totals.entry(service.clone()).or_default();
        usage.bytes += bytes;
        usage.events += 1;
        *usage
    }

    pub fn forget(&mut self, service: &Key) {
        self.events.retain(|(_, other, _)| other != service);
        self.totals.remove(service);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_is_charged_for_its_own_last_minute() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let (a, b) = (Key::new("one", "db"), Key::new("two", "db"));
        let mut count = |key, bytes, second| {
            meter
                .count(key, bytes, start + Duration::from_secs(second))
                .bytes
        };
        assert_eq!(count(&a, 100, 0), 100);
        assert_eq!(count(&b, 5, 1), 5);
        assert_eq!(count(&a, 20, 59), 120);
        assert_eq!(count(&a, 3, 60), 23);
        assert_eq!(count(&a, 7, 200), 7);
        assert_eq!((meter.events.len(), meter.totals.len()), (1, 1));
    }
}

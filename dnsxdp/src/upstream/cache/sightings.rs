//! Remembers the names that were asked for once, so that the agent asks only about those that recur.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

/// An interface that has shown no new name for this long is forgotten; its pod may be gone.
const MEMORY: Duration = Duration::from_mins(10);

/// Each interface has an equal share of the room, so one pod's names never displace another's.
pub struct Sightings {
    room: usize,
    seen: HashSet<u64>,
    by_interface: HashMap<u32, (Instant, VecDeque<u64>)>,
}

impl Sightings {
    pub fn new(room: usize) -> Self {
        Self {
            room,
            seen: HashSet::new(),
            by_interface: HashMap::new(),
        }
    }

    /// Notes a key, and returns whether any interface has shown it before.
    pub fn recurs(&mut self, interface: u32, key: u64, now: Instant) -> bool {
        if !self.seen.insert(key) {
            return true;
        }
        let (last, keys) = (self.by_interface.entry(interface)).or_insert((now, VecDeque::new()));
        *last = now;
        keys.push_back(key);
        if self.seen.len() > self.room {
            let lists = self.by_interface.values_mut().map(|(_, keys)| keys);
            let oldest = lists
                .max_by_key(|keys| keys.len())
                .and_then(VecDeque::pop_front);
            self.seen.remove(&oldest.unwrap_or(key));
        }
        false
    }

    pub fn forget_idle(&mut self, now: Instant) {
        let idle = self
            .by_interface
            .extract_if(|_, (last, _)| now - *last > MEMORY);
        for key in idle.flat_map(|(_, (_, keys))| keys) {
            self.seen.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_displaces_only_its_own() {
        let (mut sightings, now) = (Sightings::new(100), Instant::now());
        assert!(!sightings.recurs(1, 0, now));
        assert!((1..10_000).all(|key| !sightings.recurs(2, key, now)));
        assert_eq!(sightings.seen.len(), 100);
        assert!(sightings.recurs(3, 0, now));
        assert!(!sightings.recurs(2, 1, now));
    }

    #[test]
    fn an_idle_interface_is_forgotten() {
        let (mut sightings, start) = (Sightings::new(100), Instant::now());
        let later = start + MEMORY * 2;
        sightings.recurs(1, 1, start);
        sightings.recurs(2, 2, later);
        sightings.forget_idle(later);
        assert!(!sightings.recurs(1, 1, later) && sightings.recurs(2, 2, later));
    }
}

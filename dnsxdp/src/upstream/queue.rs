//! Decides which of the agent's questions is asked next. Interfaces take turns, so that one pod's
//! questions never wait behind another's, and all together keep to a rate.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use super::client::Lookup;

/// The most queries that the agent sends in a second for its audit and its cache.
pub const QUERIES_PER_SECOND: u32 = 1000;
/// The timers are coarse, so the queries of this long may go out together.
const BURST: Duration = Duration::from_millis(20);
/// Each query in flight takes a connection: CoreDNS answers those of one connection in order, so a
/// slow name would hold up all behind it.
const IN_FLIGHT: usize = 64;
const IN_FLIGHT_PER_LANE: usize = 4;
/// A lane with this many questions waiting takes no new names.
const BACKLOG: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Purpose {
    Audit,
    Cache,
}

/// Whose turn a question takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane {
    pub interface: u32,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub lane: Lane,
    pub lookup: Lookup,
}

#[derive(Default)]
struct LaneState {
    waiting: VecDeque<Lookup>,
    in_flight: usize,
}

pub struct Queue {
    lanes: BTreeMap<Lane, LaneState>,
    /// What is waiting or in flight, in any lane.
    pending: HashSet<(Purpose, Lookup)>,
    last_served: Option<Lane>,
    in_flight: usize,
    /// The time from which the rate allows the next query.
    next_send: Instant,
}

impl Queue {
    pub fn new(now: Instant) -> Self {
        Self {
            lanes: BTreeMap::new(),
            pending: HashSet::new(),
            last_served: None,
            in_flight: 0,
            next_send: now,
        }
    }

    pub fn has_room(&self, lane: Lane) -> bool {
        (self.lanes.get(&lane)).is_none_or(|state| state.waiting.len() < BACKLOG)
    }

    /// Does nothing if the same question is pending for the same purpose.
    pub fn push(&mut self, Job { lane, lookup }: Job) {
        if self.pending.insert((lane.purpose, lookup.clone())) {
            self.lanes
                .entry(lane)
                .or_default()
                .waiting
                .push_back(lookup);
        }
    }

    /// When [`pop`](Self::pop) will have a job, unless that waits for a [`finish`](Self::finish).
    pub fn deadline(&self) -> Option<Instant> {
        self.next_lane().map(|_| self.next_send)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Job> {
        let lane = self.next_lane().filter(|_| self.next_send <= now)?;
        let state = self.lanes.get_mut(&lane)?;
        let lookup = state.waiting.pop_front()?;
        state.in_flight += 1;
        self.in_flight += 1;
        self.last_served = Some(lane);
        let earliest = now.checked_sub(BURST).unwrap_or(now);
        self.next_send = self.next_send.max(earliest) + Duration::from_secs(1) / QUERIES_PER_SECOND;
        Some(Job { lane, lookup })
    }

    /// Ends a job that [`pop`](Self::pop) gave.
    pub fn finish(&mut self, job: &Job) {
        self.pending.remove(&(job.lane.purpose, job.lookup.clone()));
        self.in_flight -= 1;
        if let Some(state) = self.lanes.get_mut(&job.lane) {
            state.in_flight -= 1;
            if state.in_flight == 0 && state.waiting.is_empty() {
                self.lanes.remove(&job.lane);
            }
        }
    }

    fn next_lane(&self) -> Option<Lane> {
        let after = self.last_served.map_or(Unbounded, Excluded);
        let mut round = self.lanes.range((after, Unbounded)).chain(&self.lanes);
        let ready =
            |state: &LaneState| !state.waiting.is_empty() && state.in_flight < IN_FLIGHT_PER_LANE;
        let next = round.find(|(_, state)| ready(state));
        next.map(|(lane, _)| *lane)
            .filter(|_| self.in_flight < IN_FLIGHT)
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::RecordType;

    use super::*;

    fn job(interface: u32, number: usize) -> Job {
        Job {
            lane: Lane {
                interface,
                purpose: Purpose::Cache,
            },
            lookup: Lookup::new(format!("n{number}.i{interface}"), RecordType::A),
        }
    }

    #[test]
    fn a_flood_keeps_to_the_rate_and_a_neighbour_is_served_next() {
        let start = Instant::now();
        let mut queue = Queue::new(start);
        (0..5000).for_each(|number| queue.push(job(1, number)));
        let mut sent = 0;
        for step in 0..200 {
            let now = start + Duration::from_millis(10) * step;
            while let Some(job) = queue.pop(now) {
                queue.finish(&job);
                sent += 1;
            }
        }
        assert!((1990..=2000).contains(&sent), "{sent} in two seconds");
        assert!(!queue.has_room(job(1, 0).lane) && queue.has_room(job(2, 0).lane));

        queue.push(job(2, 0));
        assert_eq!(queue.pop(start + Duration::from_secs(2)), Some(job(2, 0)));
    }

    #[test]
    fn questions_without_a_reply_hold_up_only_their_own_lane() {
        let now = Instant::now() + Duration::from_secs(1);
        let mut queue = Queue::new(Instant::now());
        (0..100).for_each(|number| queue.push(job(1, number)));
        let stuck = std::iter::from_fn(|| queue.pop(now)).count();
        assert_eq!((stuck, queue.deadline()), (IN_FLIGHT_PER_LANE, None));

        queue.push(job(2, 0));
        assert_eq!(queue.pop(now), Some(job(2, 0)));
    }

    #[test]
    fn a_question_is_asked_once_while_it_is_pending() {
        let now = Instant::now() + Duration::from_secs(1);
        let mut queue = Queue::new(Instant::now());
        queue.push(job(1, 0));
        let first = queue.pop(now).unwrap();
        queue.push(job(1, 0));
        assert_eq!(queue.pop(now), None);
        queue.finish(&first);
        queue.push(job(1, 0));
        assert_eq!(queue.pop(now), Some(first));
    }
}

//! Which blocks of the chunks are free.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, JoinHandle};

use dnsxdp_ebpf::layout::CHUNK_BLOCKS;

use super::memory::Memory;

/// A grace period takes milliseconds, so one serves this many retired entries at least.
pub(super) const BATCH: usize = 256;

/// Runs of blocks, each as its first block's number and its length.
type Runs = Vec<(usize, usize)>;

#[derive(Default)]
pub(super) struct Heap {
    /// The length of the free run at each place. No two touch.
    by_place: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    /// No slot leads to these any more, but a responder may still be reading them.
    retired: Runs,
    /// Earlier retired runs, and a thread that says whether their grace period has passed.
    waiting: Option<(Runs, JoinHandle<bool>)>,
}

impl Heap {
    /// A chunk's first block stays unused, so that no run reaches across two chunks.
    pub fn add_chunk(&mut self, number: usize) {
        self.free(number * CHUNK_BLOCKS + 1, CHUNK_BLOCKS - 1);
    }

    /// Takes `len` blocks from the shortest run that has them.
    pub fn allocate(&mut self, len: usize) -> Option<usize> {
        self.reclaim();
        let &(found, place) = self.by_len.range((len, 0)..).next()?;
        self.take(place, found);
        if found > len {
            self.put(place + len, found - len);
        }
        Some(place)
    }

    /// Frees a run once every responder that is running now has ended.
    pub fn retire(&mut self, place: usize, len: usize, memory: &impl Memory) {
        self.retired.push((place, len));
        self.reclaim();
        if self.retired.len() >= BATCH
            && self.waiting.is_none()
            && let Ok(thread) = thread::Builder::new().spawn(memory.grace_period())
        {
            self.waiting = Some((std::mem::take(&mut self.retired), thread));
        }
    }

    #[cfg(test)]
    pub fn is_waiting(&self) -> bool {
        (self.waiting.as_ref()).is_some_and(|(_, thread)| !thread.is_finished())
    }

    fn reclaim(&mut self) {
        let Some((runs, thread)) = self.waiting.take_if(|(_, thread)| thread.is_finished()) else {
            return;
        };
        if thread.join().unwrap_or(false) {
            for (place, len) in runs {
                self.free(place, len);
            }
        } else {
            self.retired.extend(runs);
        }
    }

    fn free(&mut self, mut place: usize, mut len: usize) {
        if let Some(&after) = self.by_place.get(&(place + len)) {
            self.take(place + len, after);
            len += after;
        }
        if let Some((&start, &before)) = self.by_place.range(..place).next_back()
            && start + before == place
        {
            self.take(start, before);
            (place, len) = (start, len + before);
        }
        self.put(place, len);
    }

    fn put(&mut self, place: usize, len: usize) {
        self.by_place.insert(place, len);
        self.by_len.insert((len, place));
    }

    fn take(&mut self, place: usize, len: usize) {
        self.by_place.remove(&place);
        self.by_len.remove(&(len, place));
    }
}

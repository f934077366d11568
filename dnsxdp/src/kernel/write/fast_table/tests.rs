//! The table in plain memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

use dnsxdp_ebpf::layout::{CHUNK_BLOCKS, Chunk};

use super::memory::GracePeriod;
use super::*;
use crate::kernel::encode;

const SEED: Seed = Seed::new(1);

struct Plain {
    max_chunks: usize,
    /// While this is false, no grace period passes.
    readers_end: Arc<AtomicBool>,
}

fn zeros(words: usize) -> Vec<AtomicU64> {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}

impl Memory for Plain {
    type Words = Vec<AtomicU64>;

    fn add_chunk(&mut self, number: usize, _: bool) -> Option<Self::Words> {
        (number < self.max_chunks).then(|| zeros(size_of::<Chunk>() / 8))
    }

    fn publish(&self, _: usize) {}

    fn grace_period(&self) -> GracePeriod {
        let readers_end = self.readers_end.clone();
        Box::new(move || readers_end.load(Acquire))
    }
}

fn writer(max_chunks: usize, groups: usize) -> FastWriter<Plain> {
    let memory = Plain {
        max_chunks,
        readers_end: Arc::new(true.into()),
    };
    FastWriter::new(memory, zeros(groups * GROUP_WORDS), SEED, 0)
}

fn pod(number: usize, addresses: usize, version: u8) -> (EntryKey, Entry) {
    let name = encode::name(&format!(
        "pod-{number}{}.a.b.svc.x",
        "-".repeat(number % 50)
    ));
    let key = EntryKey::new(SEED.hash(&name), EntryKey::ADDRESSES);
    let ipv4 = vec![[10, 0, 0, version]; addresses];
    (key, Entry::of_addresses(&name, &ipv4, &[], 30))
}

/// Sets an entry, and lets a grace period that this starts end.
fn set(writer: &mut FastWriter<Plain>, key: EntryKey, entry: Option<&Entry>) -> bool {
    let stored = writer.set(key, entry);
    while writer.heap.is_waiting() {
        std::thread::yield_now();
    }
    stored
}

#[test]
fn the_table_follows_any_changes_within_the_memory_that_its_entries_need() {
    let (writer, rng) = (&mut writer(1, 4), &mut fastrand::Rng::with_seed(1));
    let mut expected = BTreeMap::new();
    // Together these entries would fill twenty chunks.
    for _ in 0..20_000 {
        let (key, entry) = pod(rng.usize(..250), rng.usize(1..76), rng.u8(..));
        let entry = (rng.u8(..8) > 0).then_some(entry);
        assert_eq!(set(writer, key, entry.as_ref()), entry.is_some());
        expected.insert(key, entry);
    }
    for (key, entry) in &expected {
        assert_eq!(&writer.table.find(*key).map(|it| it.1), entry);
    }
    let blocks = expected.values().flatten().map(Entry::blocks);
    assert_eq!(writer.zone.blocks, blocks.sum::<usize>());
    assert_eq!(writer.zone.entries, writer.table.all().count());
}

#[test]
fn no_block_is_reused_before_a_grace_period_and_a_full_table_drops_the_old_entry() {
    let writer = &mut writer(1, 1);
    writer.memory.readers_end.store(false, Release);
    let mut places = BTreeSet::new();
    let (key, first) = pod(0, 40, 0);
    for version in (0..=1).cycle().take(CHUNK_BLOCKS / first.blocks()) {
        assert!(set(writer, key, Some(&pod(0, 40, version).1)));
        let slot = writer.table.find(key).unwrap().0.load(Acquire);
        assert!(places.insert(Slot(slot).place()));
    }
    assert!(places.len() > heap::BATCH);
    assert!(!set(writer, key, Some(&pod(0, 40, 2).1)));
    assert!(writer.table.find(key).is_none());
}

#[test]
fn the_zone_leaves_slots_for_the_cache_and_few_names_find_their_window_full() {
    let groups = index_groups(20_000, 0);
    let writer = &mut writer(8, groups);
    let mut add = |number: &usize| {
        let (key, entry) = pod(*number, 1, 0);
        writer.set(key, Some(&entry))
    };
    let stored = (0..20_000).filter(&mut add).count();
    assert!(stored > 19_900, "{stored}");
    let more = (20_000..40_000).filter(add).count();
    assert_eq!(stored + more, groups * GROUP_SLOTS * 3 / 4);
}

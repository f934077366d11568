//! The table on the heap, read by the responder's own lookup.

use std::cell::Cell;

use anyhow::ensure;
use dnsxdp_ebpf::layout::{STEM_WORDS, find_in_chunk, key};

use super::*;
use crate::kernel::encode::{labels, slot_stem};

const SEED: u64 = 0x5eed;

struct Heap {
    max_chunks: usize,
    failures: usize,
    published: Cell<usize>,
}

impl Memory for Heap {
    type Chunk = Vec<AtomicU64>;

    fn allocate(&mut self, index: usize) -> Result<Self::Chunk> {
        self.failures += usize::from(index >= self.max_chunks);
        ensure!(index < self.max_chunks, "out of memory");
        let words = 0..CHUNK_SLOTS * SLOT_WORDS;
        Ok(words.map(|_| AtomicU64::new(0)).collect())
    }

    fn publish(&self, chunks: usize) {
        self.published.set(chunks);
    }
}

#[derive(Clone, Copy)]
struct Pod {
    key: u64,
    stem: [u64; STEM_WORDS],
}

fn pods() -> impl Iterator<Item = Pod> {
    (0..u32::MAX).map(|number| {
        let wire = labels(&format!("pod-{number}.a.b.svc"));
        Pod {
            key: key(SEED, &wire),
            stem: slot_stem(&wire).unwrap(),
        }
    })
}

/// Pods whose first slot is one of the chunk's last two or first two, so that probing wraps.
fn crowd(count: usize) -> Vec<Pod> {
    let at_the_edge = |pod: &Pod| slot_of(pod.key, 2) < 4;
    pods().filter(at_the_edge).take(count).collect()
}

impl FastTable<Heap> {
    fn on_heap(max_chunks: usize) -> Self {
        let heap = Heap {
            max_chunks,
            failures: 0,
            published: Cell::new(0),
        };
        Self::new(heap, SEED).unwrap()
    }

    fn put(&mut self, Pod { key, stem }: Pod, address: u32) {
        let Head(head) = Head::new(key, address.to_be_bytes(), false);
        self.set(key, &Slot { head, stem });
    }

    /// The address that the responder would find.
    fn get(&self, pod: Pod) -> Option<u32> {
        let mask = self.memory.published.get() as u64 - 1;
        let words = &self.chunks[chunk_of(pod.key, mask) as usize];
        // SAFETY: the words have a chunk's size and alignment, and nothing writes them meanwhile.
        let chunk = unsafe { &*words.as_ptr().cast::<Chunk>() };
        let head = find_in_chunk::<STEM_WORDS>(chunk, pod.key, |at| pod.stem[at])?;
        Some(u32::from_be_bytes(head.address()))
    }
}

#[test]
fn a_name_is_added_replaced_and_removed() {
    let (mut table, pod) = (FastTable::on_heap(1), pods().next().unwrap());
    assert_eq!(table.get(pod), None);
    for address in [1, 2] {
        table.put(pod, address);
        assert_eq!((table.get(pod), table.len), (Some(address), 1));
    }
    table.remove(pod.key);
    assert_eq!((table.get(pod), table.len), (None, 0));
}

#[test]
fn long_stems_and_underscores_get_no_slot() {
    assert!(slot_stem(&labels(&"a".repeat(54))).is_some());
    assert!(slot_stem(&labels(&"a".repeat(55))).is_none());
    assert!(slot_stem(&labels("a_b")).is_none());
}

#[test]
fn growing_keeps_every_name_and_places_the_overflow() {
    let (mut table, crowd) = (FastTable::on_heap(2), crowd(PROBES + 4));
    for pod in &crowd {
        table.put(*pod, 7);
    }
    assert!(!table.overflow.is_empty());
    table.grow(2).unwrap();
    assert!(crowd.iter().all(|pod| table.get(*pod) == Some(7)));
}

#[test]
fn without_memory_to_grow_the_table_asks_once_and_stays_right() {
    let mut table = FastTable::on_heap(1);
    let pods: Vec<_> = pods().zip(1..12_000).collect();
    for (pod, address) in &pods {
        table.put(*pod, *address);
    }
    let found = (pods.iter()).filter(|(pod, address)| table.get(*pod) == Some(*address));
    assert_eq!(found.count(), table.len);
    assert!(table.len > 11_000);
    assert_eq!(table.memory.failures, 1);
}

#[test]
fn random_changes_to_crowded_slots_match_a_model() {
    let pods = crowd(24);
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut table, mut model) = (FastTable::on_heap(4), HashMap::new());
        for step in 1..1500 {
            let pod = pods[rng.usize(..pods.len())];
            if step % 500 == 0 {
                table.grow(table.chunks.len() * 2).unwrap();
            } else if rng.bool() {
                table.put(pod, step);
                model.insert(pod.key, step);
            } else {
                table.remove(pod.key);
                model.remove(&pod.key);
            }
            for pod in &pods {
                let waiting = table.overflow.get(&pod.key);
                let waiting = waiting.map(|slot| u32::from_be_bytes(Head(slot.head).address()));
                let held: Vec<_> = table.get(*pod).into_iter().chain(waiting).collect();
                let expected = Vec::from_iter(model.get(&pod.key).copied());
                assert_eq!(held, expected, "seed {seed}, step {step}");
            }
            assert_eq!(table.len + table.overflow.len(), model.len());
        }
    }
}

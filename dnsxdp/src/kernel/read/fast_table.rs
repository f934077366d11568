//! Reads the fast table, through its chunks' pins.

use anyhow::Result;
use dnsxdp_ebpf::layout::{CHUNK_SLOTS, Chunk, Head, PROBES, STEM_WORDS, Slot, chunk_of, slot_of};

use super::inspector::Inspector;
use crate::kernel::encode;
use crate::kernel::mapping::Mapping;
use crate::kernel::pins::chunk_pin;

/// The head that the responder finds for a dotted stem.
pub(super) fn find(inspector: &Inspector, stem: &str) -> Result<Option<Head>> {
    let index = chunk_of(inspector.key(stem), inspector.chunk_mask());
    let chunk = open(inspector, index as usize)?;
    Ok(search(&chunk, inspector.key(stem), stem))
}

/// Each dotted stem that the responder finds, and its head.
pub(super) fn all(inspector: &Inspector) -> Result<Vec<(String, Head)>> {
    let (mut found, mask) = (Vec::new(), inspector.chunk_mask());
    for index in 0..=u32::try_from(mask)? {
        let chunk = open(inspector, index as usize)?;
        let slots = (0..CHUNK_SLOTS).filter_map(|at| read(&chunk, at));
        for stem in slots.filter_map(|slot| dotted(&slot.stem)) {
            let key = inspector.key(&stem);
            let head = search(&chunk, key, &stem).filter(|_| chunk_of(key, mask) == index);
            found.extend(head.map(|head| (stem, head)));
        }
    }
    Ok(found)
}

fn open(inspector: &Inspector, index: usize) -> Result<Mapping> {
    Mapping::new::<Chunk>(&inspector.pin(&chunk_pin(index))?)
}

fn search(chunk: &Mapping, key: u64, stem: &str) -> Option<Head> {
    let stem = encode::slot_stem(&encode::labels(stem))?;
    let mut slots = (0..PROBES).map_while(|probe| read(chunk, slot_of(key, probe)));
    let slot = slots.find(|slot| Head(slot.head).is_for(key))?;
    (slot.stem == stem).then_some(Head(slot.head))
}

/// `None` if the slot is empty, or changed while it was read.
fn read(chunk: &Mapping, index: usize) -> Option<Slot> {
    let start = index * size_of::<Slot>() / 8;
    let head = chunk.get(start);
    let stem = std::array::from_fn(|word| chunk.get(start + 1 + word));
    (Head(head) != Head::EMPTY && chunk.get(start) == head).then_some(Slot { head, stem })
}

/// The inverse of [`encode::slot_stem`].
fn dotted(stem: &[u64; STEM_WORDS]) -> Option<String> {
    let bytes = stem.map(u64::to_le_bytes);
    let bytes = bytes.as_flattened();
    let end_mark = bytes.iter().rposition(|byte| *byte != 0)?;
    let (mut wire, mut labels) = (&bytes[..end_mark], Vec::new());
    while let Some((len, rest)) = wire.split_first() {
        let (label, rest) = rest.split_at_checked(usize::from(*len))?;
        labels.push(str::from_utf8(label).ok()?);
        wire = rest;
    }
    Some(labels.join("."))
}

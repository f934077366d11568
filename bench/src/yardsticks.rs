//! The programs that the responder is compared with, and those that drive them all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::{Array, MapData, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::{ProgramFd, SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader, Pod};
use dnsxdp_yardsticks::{Page, ROOM, after, place};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/dnsxdp-yardsticks"));

/// Loaded programs: `reflect_xdp` and `reflect_tc`, which send an IPv4 query back with QR set,
/// `empty_xdp` and `empty_tc`, `feed_xdp` and `feed_tc`, and `client`.
pub struct Yardsticks {
    ebpf: Ebpf,
    /// The position after the last frame.
    end: u32,
}

/// Frames that the feeder goes round in.
#[derive(Clone)]
pub struct Playlist {
    positions: Arc<[u32]>,
    end: u32,
}

impl Yardsticks {
    /// Loads the programs, with room for `frames` frames to feed.
    pub fn load(frames: u32) -> Result<Self> {
        let (last_page, _) = place(frames * u32::try_from(ROOM)?);
        let ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("frames", last_page + 1)
            .load(OBJECT)?;
        let mut loaded = Self { ebpf, end: 0 };
        for name in ["feed_xdp", "client", "empty_xdp", "reflect_xdp"] {
            loaded.xdp(name)?.load()?;
        }
        for name in ["feed_tc", "empty_tc", "reflect_tc"] {
            loaded.tc(name)?.load()?;
        }
        Ok(loaded)
    }

    pub fn xdp(&mut self, name: &str) -> Result<&mut Xdp> {
        Ok(self
            .ebpf
            .program_mut(name)
            .context("no such program")?
            .try_into()?)
    }

    pub fn tc(&mut self, name: &str) -> Result<&mut SchedClassifier> {
        Ok(self
            .ebpf
            .program_mut(name)
            .context("no such program")?
            .try_into()?)
    }

    pub fn array<V: Pod>(&mut self, name: &str) -> Result<Array<&mut MapData, V>> {
        Ok(self.ebpf.map_mut(name).context("no map")?.try_into()?)
    }

    pub fn store(&mut self, frames: &[Vec<u8>]) -> Result<Playlist> {
        let (mut pages, mut positions) = (BTreeMap::<u32, Page>::new(), Vec::new());
        let mut map: Array<_, Page> =
            Array::try_from(self.ebpf.map_mut("frames").context("no map")?)?;
        for frame in frames {
            let len = u8::try_from(frame.len()).context("a frame is too long to feed")?;
            let (number, offset) = place(self.end);
            let page = match pages.entry(number) {
                Entry::Occupied(page) => page.into_mut(),
                Entry::Vacant(page) => page.insert(map.get(&number, 0)?),
            };
            page[offset] = len;
            page[offset + 1..][..frame.len()].copy_from_slice(frame);
            positions.push(self.end);
            self.end = after(self.end, len);
        }
        for (number, page) in pages {
            map.set(number, page, 0)?;
        }
        Ok(Playlist {
            positions: positions.into(),
            end: self.end,
        })
    }

    /// Has a feeder hand these frames to the program that is put in the map `contestant`. Each CPU starts at another place.
    pub fn select(
        &mut self,
        Playlist { positions, end }: &Playlist,
        contestant: &str,
        program: &ProgramFd,
    ) -> Result<()> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let cursors =
            (0..cpus).map(|cpu| [positions[positions.len() / cpus * cpu], positions[0], *end]);
        let cursors = PerCpuValues::try_from(cursors.collect::<Vec<_>>())?;
        PerCpuArray::try_from(self.ebpf.map_mut("cursor").context("no map")?)?
            .set(0, cursors, 0)?;
        let contestant = self.ebpf.map_mut(contestant).context("no map")?;
        Ok(ProgramArray::try_from(contestant)?.set(0, program, 0)?)
    }
}

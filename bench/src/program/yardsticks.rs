//! The programs that the responder is compared with, and the one that feeds them all.

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::{ProgramFd, SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/dnsxdp-yardsticks"));

/// Loaded programs: `reflect_xdp` and `reflect_tc`, which send an IPv4 query back with QR set,
/// `empty_xdp` and `empty_tc`, and `feed`.
pub struct Yardsticks {
    ebpf: Ebpf,
    frames: u32,
}

/// Frames that the feeder goes round in.
#[derive(Clone, Copy)]
pub(super) struct Playlist {
    start: u32,
    end: u32,
}

impl Yardsticks {
    /// With room for this many frames to feed, at least one.
    pub fn load(frames: u32) -> Result<Self> {
        let ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("frames", frames)
            .load(OBJECT)?;
        let mut loaded = Self { ebpf, frames: 0 };
        for name in ["feed", "empty_xdp", "reflect_xdp"] {
            loaded.xdp(name)?.load()?;
        }
        for name in ["empty_tc", "reflect_tc"] {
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

    pub(super) fn store(&mut self, frames: &[Vec<u8>]) -> Result<Playlist> {
        let mut map: Array<_, [u8; 256]> =
            Array::try_from(self.ebpf.map_mut("frames").context("no map")?)?;
        let start = self.frames;
        for frame in frames {
            let mut entry = [0; 256];
            ensure!(frame.len() < entry.len(), "a frame is too long to feed");
            entry[0] = frame.len().try_into()?;
            entry[1..=frame.len()].copy_from_slice(frame);
            map.set(self.frames, entry, 0)?;
            self.frames += 1;
        }
        Ok(Playlist {
            start,
            end: self.frames,
        })
    }

    /// Has `feed` hand these frames to this program. Each CPU starts at another place.
    pub(super) fn select(
        &mut self,
        Playlist { start, end }: Playlist,
        program: &ProgramFd,
    ) -> Result<()> {
        let cpus = u32::try_from(aya::util::nr_cpus().map_err(|(_, error)| error)?)?;
        let cursors = (0..cpus).map(|cpu| [start + (end - start) / cpus * cpu, start, end]);
        let cursors = PerCpuValues::try_from(cursors.collect::<Vec<_>>())?;
        PerCpuArray::try_from(self.ebpf.map_mut("cursor").context("no map")?)?
            .set(0, cursors, 0)?;
        let contestant = self.ebpf.map_mut("contestant").context("no map")?;
        Ok(ProgramArray::try_from(contestant)?.set(0, program, 0)?)
    }
}

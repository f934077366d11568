//! The memory of a process, and of all that it keeps in the kernel for BPF.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData, MapType};
use dnsxdp_tests::{CommandExt, tools};
use serde_json::Value;

use crate::figures::real;
use crate::usage::{field, open_files};

const MIB: f64 = 1024.0 * 1024.0;

/// A process's memory, in MiB.
pub struct Memory {
    /// The peak resident size, less the maps' pages that are mapped into the process.
    pub process: f64,
    /// The kernel's memory for the process's BPF maps and programs.
    pub kernel: f64,
}

impl Memory {
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let peak = field(&status, "VmHWM").context("the process has ended")?;
        let mappings = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
        let maps = mappings.split("anon_inode:bpf-map").skip(1);
        let mapped: u64 = maps.filter_map(|mapping| field(mapping, "Rss")).sum();
        Ok(Self {
            process: real(peak.saturating_sub(mapped) * 1024) / MIB,
            kernel: real(kernel_bytes(pid)?) / MIB,
        })
    }

    pub fn total(&self) -> f64 {
        self.process + self.kernel
    }
}

/// The process's open files don't show all its BPF memory: some maps are held only by a program,
/// or by an array of maps.
fn kernel_bytes(pid: u32) -> Result<u64> {
    let files = open_files(pid)?;
    let ids =
        |name| -> BTreeSet<u64> { files.iter().filter_map(|file| field(file, name)).collect() };
    let mut maps = ids("map_id");
    let mut bytes = 0;
    let size = |object: &Value| {
        object["bytes_memlock"]
            .as_u64()
            .context("bpftool gave no size")
    };
    for id in ids("prog_id") {
        let program = bpftool("prog", "show", id)?;
        bytes += size(&program)?;
        maps.extend(elements(&program["map_ids"]).filter_map(Value::as_u64));
    }
    for id in maps.clone() {
        maps.extend(inner_maps(id)?);
    }
    for id in maps {
        bytes += size(&bpftool("map", "show", id)?)?;
    }
    Ok(bytes)
}

/// To user space, an array of maps is an array of their ids.
fn inner_maps(id: u64) -> Result<Vec<u64>> {
    let map = MapData::from_id(id.try_into()?)?;
    if map.info()?.map_type()? != MapType::ArrayOfMaps {
        return Ok(Vec::new());
    }
    let ids = Array::<_, u32>::try_from(Map::Array(map))?;
    Ok(ids.iter().flatten().map(u64::from).collect())
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn bpftool(kind: &str, verb: &str, id: u64) -> Result<Value> {
    let mut command = tools::command("bpftool")?;
    command.args(["--json", kind, verb, "id", &id.to_string()]);
    Ok(serde_json::from_str(&command.run()?)?)
}

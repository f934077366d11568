//! The CPU time of processes and of their BPF programs.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

/// The number that follows `name:` in a file of /proc.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The kernel's description of each open file of a process.
pub fn open_files(pid: u32) -> Result<Vec<String>> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo"))?;
    // A file may be closed meanwhile.
    let files = entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    Ok(files.collect())
}

/// A process and all its descendants.
pub fn family(pid: u32) -> Result<Vec<u32>> {
    let parents = fs::read_dir("/proc")?.filter_map(|entry| {
        let child: u32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(format!("/proc/{child}/status")).ok()?;
        Some((child, field(&status, "PPid")?))
    });
    let parents: Vec<_> = parents.collect();
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&member) = family.get(next) {
        let children = parents.iter().filter(|it| it.1 == u64::from(member));
        family.extend(children.map(|it| it.0));
        next += 1;
    }
    Ok(family)
}

/// CPU time in user space and in the kernel, over all threads.
pub fn process_time(pids: &[u32]) -> Result<Duration> {
    let time = |pid: &u32| {
        let clock = clock_getcpuclockid(Pid::from_raw((*pid).try_into()?));
        let time = clock.and_then(ClockId::now).context("a server has ended")?;
        Ok(Duration::from(time))
    };
    pids.iter().map(time).sum()
}

pub fn thread_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// The time of the programs that a process holds. It grows only while BPF statistics are on.
pub fn program_time(pid: u32) -> Result<Duration> {
    let files = open_files(pid)?;
    let times = files
        .iter()
        .filter_map(|file| Some((field(file, "prog_id")?, field(file, "run_time_ns")?)));
    let by_program: BTreeMap<_, _> = times.collect();
    Ok(Duration::from_nanos(by_program.values().sum()))
}

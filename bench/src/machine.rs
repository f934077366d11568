//! The hardware and software that a figure was taken on.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::tools;
use nix::sys::utsname::uname;

use crate::figures::real;

/// A machine that is busier than this before a part starts spoils its figures.
pub const QUIET_PERCENT: f64 = 15.0;

pub fn describe() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find_map(|(key, value)| (key.trim() == name).then_some(value.trim()))
    };
    let system = uname()?;
    let architecture = system.machine().to_string_lossy();
    let model = field("model name").unwrap_or(&architecture);
    let speed = field("cpu MHz").and_then(|text| text.parse::<f64>().ok());
    let speed = speed.map_or_else(String::new, |mhz| format!(" at {:.1} GHz", mhz / 1e3));
    let guest = field("flags").is_some_and(|flags| flags.contains("hypervisor"));
    let cores = thread::available_parallelism()?;
    let kind = if guest { "virtual cores" } else { "cores" };
    let release = system.release().to_string_lossy();
    let linux = version(&release).context("the kernel has no version")?;
    let peers = [
        ("CoreDNS", "coredns", "-version"),
        ("Knot", "knotd", "--version"),
        ("NSD", "nsd", "-v"),
    ];
    // A part that needs a missing peer says so itself.
    let peers = peers.into_iter().filter_map(|(name, program, flag)| {
        let output = tools::command(program).ok()?.arg(flag).output().ok()?;
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        Some(format!(", {name} {}", version(&printed)?))
    });
    let peers: String = peers.collect();
    let debug = if cfg!(debug_assertions) {
        ", a debug build"
    } else {
        ""
    };
    Ok(format!(
        "{cores} {kind} of {model}{speed}, Linux {linux}{peers}{debug}"
    ))
}

fn version(text: &str) -> Option<&str> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.find(|number| number.len() > 2 && number.contains('.'))
}

/// The share of all cores that is in use, over half a second.
pub fn busy_percent() -> Result<f64> {
    let before = ticks()?;
    thread::sleep(Duration::from_millis(500));
    let after = ticks()?;
    let (busy, all) = (after.0 - before.0, after.1.saturating_sub(before.1));
    Ok(100.0 * real(busy) / real(all.max(1)))
}

/// The CPUs' busy ticks and total ticks, from `/proc/stat`.
fn ticks() -> Result<(u64, u64)> {
    let stat = fs::read_to_string("/proc/stat")?;
    let columns = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let columns = columns.collect::<Result<Vec<u64>, _>>()?;
    ensure!(columns.len() == 8, "/proc/stat is cut short");
    let all = columns.iter().sum::<u64>();
    Ok((all - columns[3] - columns[4], all))
}

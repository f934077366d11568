//! A reader on one core races a writer on another.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, MapData};
use dnsxdp::kernel::{Config, Inspector, Kernel, Outcome, Programs, Records, Restrictions};
use dnsxdp::zone::{Level, Record, RecordKey, Stem, Zone};
use dnsxdp_ebpf::layout::{self, LargeRecord, Name};
use dnsxdp_tests::{Bpffs, RecordType, seed, soak};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, getpid};

use crate::{Entry, config, frame, run, start};

const NAMES: u8 = 4;
/// The number of addresses in each version. These counts take a name through `records` and
/// `large_records`.
const COUNTS: [u8; 8] = [1, 4, 4, 2, 28, 28, 28, 9];

/// Keeps this thread on the `nth` CPU that the process may use, wrapping if there are fewer.
pub fn stay_on(nth: usize) -> Result<()> {
    let allowed = sched_getaffinity(getpid())?;
    let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    let mut one = CpuSet::new();
    one.set(cpus.cycle().nth(nth).unwrap_or(0))?;
    Ok(sched_setaffinity(Pid::from_raw(0), &one)?)
}

/// Each address tells its name, its version and its place.
fn addresses(name: u8, version: u8) -> impl Iterator<Item = Ipv4Addr> {
    let count = COUNTS[usize::from(version) % COUNTS.len()];
    (0..count).map(move |host| Ipv4Addr::new(10, name, version, host))
}

fn version_of(name: u8, version: u8) -> Record {
    Record::Addresses {
        v4: addresses(name, version).collect(),
        v6: Vec::new(),
    }
}

/// Replaces records as the agent would, but from ready values and so many times faster. A record
/// tears only if it is written twice during one read.
struct Hammer {
    small: HashMap<MapData, u64, layout::Record>,
    large: HashMap<MapData, u64, LargeRecord>,
    values: Vec<(u64, layout::Record, LargeRecord)>,
}

impl Hammer {
    fn new(maps: &Inspector) -> Result<Self> {
        let value = |(version, name)| {
            let stem = format!("pod-{name}.a.b.svc");
            let text = Name {
                full: &format!("{stem}.cluster.local"),
                stem: &stem,
            };
            let addresses: Vec<_> = addresses(name, version)
                .map(|address| address.octets())
                .collect();
            (
                maps.key(text.full),
                layout::Record::new(text, &addresses, &[], 0),
                LargeRecord::new(text, &addresses, &[], 0),
            )
        };
        let versions = (1..16).flat_map(|version| (0..NAMES).map(move |name| (version, name)));
        Ok(Self {
            small: maps.table("records")?,
            large: maps.table("large_records")?,
            values: versions.map(value).collect(),
        })
    }

    fn strike(&mut self) -> u64 {
        const ONLY_REPLACE: u64 = 2;
        let mut writes = 0;
        for (key, small, large) in &self.values {
            let written = match small.shape.large {
                0 => self.small.insert(key, small, ONLY_REPLACE),
                _ => self.large.insert(key, large, ONLY_REPLACE),
            };
            writes += u64::from(written.is_ok());
        }
        writes
    }
}

fn write(records: &mut Records, mut hammer: Hammer, done: &AtomicBool) -> Result<u64> {
    stay_on(1)?;
    let owner = |name| Ok(RecordKey::Addresses(format!("pod-{name}.a.b.svc").parse()?));
    let owners = (0..NAMES).map(owner).collect::<Result<Vec<_>>>()?;
    let versions = |name| (0..=255).map(|version| version_of(name, version)).collect();
    let versions: Vec<Vec<_>> = (0..NAMES).map(versions).collect();
    let service = |name| Ok(RecordKey::Service(format!("{name}.b.svc").parse()?));
    let services = ["a", "x", "y", "z"]
        .map(service)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    // The fast table takes no name of a Service that has a type set aside.
    let service = "a.b.svc".parse::<Stem>()?;
    let service = service.split_service();
    let restrictions = Restrictions {
        set_aside: [(service.context("no Service")?.0, RecordType::AAAA)].into(),
        ..Restrictions::default()
    };
    let mut random = fastrand::Rng::with_seed(seed());
    let mut writes = 0;
    while !done.load(Ordering::Relaxed) {
        if random.u16(..2000) == 0 {
            let aside = random.bool().then(|| restrictions.clone());
            records.restrict(&aside.unwrap_or_default(), &Zone::default())?;
        }
        let name = random.usize(..owners.len());
        match random.u8(..16) {
            0 => records.set(&owners[name], None)?,
            // The names' own Service stays, while the others overfill the set now and then.
            1 => records.set(
                &services[name],
                (name == 0 || random.bool()).then_some(&Record::Service),
            )?,
            _ => records.set(&owners[name], Some(&versions[name][random.usize(..256)]))?,
        }
        writes += 1 + if random.u8(..4) == 0 {
            hammer.strike()
        } else {
            0
        };
    }
    Ok(writes)
}

fn read(programs: &mut Programs, queries: u64) -> Result<()> {
    stay_on(0)?;
    let frames = (0..NAMES).map(|name| {
        (
            name,
            frame(&format!("pod-{name}.a.b.svc.cluster.local"), RecordType::A),
        )
    });
    let frames: Vec<_> = frames.collect();
    let mut buffer = [0; 1024];
    for (number, (name, query)) in (0..queries).zip(frames.iter().cycle()) {
        let Some(reply) = run(programs, Entry::Xdp, query, &mut buffer)? else {
            continue;
        };
        ensure!(
            reply[45] == 0,
            "query {number}: a name that exists was denied"
        );
        let records: &[[u8; 16]] = reply[query.len()..].as_chunks().0;
        let version = records[0][14];
        let mut hosts = 0u32;
        for record in records {
            ensure!(
                record[12..15] == [10, *name, version],
                "query {number}: mixed records {records:?}"
            );
            hosts |= 1 << (record[15] % 32);
        }
        let count = COUNTS[usize::from(version) % COUNTS.len()];
        let whole = records.len() == usize::from(count) && hosts == (1 << count) - 1;
        ensure!(whole, "query {number}: an incomplete record {records:?}");
    }
    Ok(())
}

#[test]
fn soak_no_reply_mixes_two_records_or_denies_a_name_that_exists() -> Result<()> {
    let queries = if soak() { 100_000_000 } else { 1_000_000 };
    // One name more than fits.
    let config = Config {
        max_records: u32::from(NAMES) - 1,
        ..config(Level::Cluster)
    };
    let Kernel {
        mut programs,
        mut records,
        counters,
        control: _lease,
        pins,
        ..
    } = start(&config)?;
    records.set(
        &RecordKey::Service("a.b.svc".parse()?),
        Some(&Record::Service),
    )?;

    let bpffs = Bpffs::new()?;
    pins.pin(&bpffs.path())?;
    let hammer = Hammer::new(&Inspector::open(&bpffs.path())?)?;

    let done = AtomicBool::new(false);
    let (read, writes) = thread::scope(|scope| {
        let writer = scope.spawn(|| write(&mut records, hammer, &done));
        let read = scope.spawn(|| read(&mut programs, queries)).join();
        done.store(true, Ordering::Relaxed);
        (read.unwrap(), writer.join().unwrap())
    });
    read?;
    let mut counts = counters.read()?;
    counts.retain(|(_, count)| *count > 0);
    println!("{queries} queries against {} writes: {counts:?}", writes?);
    let answered = counts
        .iter()
        .find(|(outcome, _)| *outcome == Outcome::Records);
    assert!(answered.is_some_and(|(_, count)| *count > queries / 4));
    // A few reads in a million are torn, so only the long form is sure to put the seal to work.
    assert!(!soak() || counts.iter().any(|(outcome, _)| *outcome == Outcome::Torn));
    Ok(())
}

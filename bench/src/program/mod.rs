//! The programs' own time for a packet, through `BPF_PROG_TEST_RUN`.
//!
//! Each reply is decoded and checked once. While timing, the kernel's counters must show that every
//! packet had the same outcome again.

mod cases;
mod yardsticks;

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aya::programs::{ProgramFd, TestRun, TestRunOptions};
use dnsxdp::kernel::{Admission, Config, Kernel, Loader, Outcome, Role, Roles};
use dnsxdp::zone::{Domain, Level, ReplyStyle};
use dnsxdp_tests::frames::judge_reply;
use dnsxdp_tests::{DNS_V4, DNS_V6};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use cases::{Case, Load};
use yardsticks::Playlist;
pub use yardsticks::Yardsticks;

/// A test run's packets arrive on the loopback.
const LOOPBACK: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_TX: u32 = 3;

pub struct Timing {
    pub case: String,
    /// The time for one packet, in each round.
    pub nanoseconds: Vec<f64>,
}

/// One line of the result. Unless its name says "bare", it includes the feeder.
struct Entry {
    name: String,
    frames: Playlist,
    program: ProgramFd,
    verdict: u32,
    /// The kernel whose counter must rise, by its place in the list.
    counted: Option<(usize, Outcome)>,
    cores: usize,
}

pub fn measure(quick: bool) -> Result<Vec<Timing>> {
    let (rounds, packets) = if quick { (3, 300_000) } else { (15, 600_000) };
    let cases = cases::all(&[1000, 10_000, 150_000]);
    let frames = cases.iter().map(|case| case.queries.len()).sum::<usize>() + 1;
    let mut yardsticks = Yardsticks::load(frames.try_into()?)?;
    let mut kernels = Vec::new();
    let entries = entries(&cases, &mut yardsticks, &mut kernels)?;

    let mut timings: Vec<Timing> = Vec::new();
    let mut note = |case: &str, time| match timings.iter_mut().find(|timing| timing.case == case) {
        Some(timing) => timing.nanoseconds.push(time),
        None => timings.push(Timing {
            case: case.into(),
            nanoseconds: vec![time],
        }),
    };
    let other = cases::other_traffic();
    for _ in 0..rounds {
        for entry in &entries {
            let count = || -> Result<u64> {
                let Some((kernel, outcome)) = entry.counted else {
                    return Ok(0);
                };
                let counts = kernels[kernel].1.counters.read()?;
                Ok(counts
                    .iter()
                    .filter(|(of, _)| *of == outcome)
                    .map(|(_, count)| count)
                    .sum())
            };
            let packets = if entry.cores > 1 {
                packets * 16
            } else {
                packets
            };
            let before = count()?;
            yardsticks.select(&entry.frames, &entry.program)?;
            note(
                &entry.name,
                time(
                    yardsticks.xdp("feed")?,
                    &other,
                    packets,
                    entry.cores,
                    entry.verdict,
                )?,
            );
            let expected = entry
                .counted
                .map_or(0, |_| u64::from(packets) * entry.cores as u64);
            ensure!(
                count()? - before == expected,
                "{}: some had another outcome",
                entry.name
            );
        }
        // These leave the packet as it is, so they need no feeder.
        let programs = &mut kernels[0].1.programs;
        note(
            "bare empty XDP",
            time(yardsticks.xdp("empty_xdp")?, &other, packets, 1, XDP_PASS)?,
        );
        note(
            "bare non-DNS XDP",
            time(programs.xdp(), &other, packets, 1, XDP_PASS)?,
        );
        note(
            "bare empty tc",
            time(yardsticks.tc("empty_tc")?, &other, packets, 1, u32::MAX)?,
        );
        note(
            "bare non-DNS tc",
            time(programs.tc(), &other, packets, 1, u32::MAX)?,
        );
    }
    Ok(timings)
}

fn entries(
    cases: &[Case],
    yardsticks: &mut Yardsticks,
    kernels: &mut Vec<(Load, Kernel)>,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut add = |name: &str,
                   frames: &Playlist,
                   program: &ProgramFd,
                   verdict,
                   counted,
                   cores|
     -> Result<()> {
        let (name, program) = (name.to_owned(), program.try_clone()?);
        entries.push(Entry {
            name,
            frames: frames.clone(),
            program,
            verdict,
            counted,
            cores,
        });
        Ok(())
    };
    for (index, case) in cases.iter().enumerate() {
        let place = kernels
            .iter()
            .position(|(load, _)| *load == case.load)
            .unwrap_or(kernels.len());
        if place == kernels.len() {
            kernels.push((case.load, start(case.load)?));
        }
        let responder = kernels[place].1.programs.xdp();
        check(responder, case)?;
        let responder = responder.fd()?;
        let frames: Vec<_> = case
            .queries
            .iter()
            .map(|(frame, _)| frame.clone())
            .collect();
        let frames = &yardsticks.store(&frames)?;
        let counted = Some((place, case.outcome));
        let verdict = if case.outcome.is_answer() {
            XDP_TX
        } else {
            XDP_PASS
        };
        if index == 0 {
            add(
                "feeder alone",
                frames,
                yardsticks.xdp("empty_xdp")?.fd()?,
                XDP_PASS,
                None,
                1,
            )?;
            add(
                "reflector",
                frames,
                yardsticks.xdp("reflect_xdp")?.fd()?,
                XDP_TX,
                None,
                1,
            )?;
            add(
                "non-DNS",
                &yardsticks.store(&[cases::other_traffic()])?,
                responder,
                XDP_PASS,
                None,
                1,
            )?;
            add("hit on two cores", frames, responder, verdict, counted, 2)?;
        }
        add(&case.name, frames, responder, verdict, counted, 1)?;
    }
    Ok(entries)
}

/// The agent's own programs and maps, set as on an uplink, where the most is checked.
fn start(load: Load) -> Result<Kernel> {
    let config = Config {
        level: load.level,
        max_records: 500_000,
        cache_size: 20_000,
        allow_from: vec!["10.0.0.0/8".parse()?, "fc00::/7".parse()?],
        dry_run: false,
        xdp: true,
        generic_xdp: false,
        host_clients: false,
        log_passes: false,
        seed: dnsxdp_tests::seed(),
    };
    let mut kernel = Loader::default().load(&config)?;
    let admission = Admission {
        role: Role::Uplink,
        mtu: 1500,
        has_tc_fallback: false,
    };
    kernel.interfaces.set(LOOPBACK, Some(admission))?;
    let addresses = [DNS_V4.into(), DNS_V6.into()].map(|address| (address, Roles::PodsAndUplinks));
    kernel
        .control
        .set_dns_addresses(&BTreeMap::from(addresses))?;
    kernel
        .records
        .configure(&Domain::cluster_local(), &ReplyStyle::coredns(30))?;
    cases::fill(&mut kernel.records, load)?;
    if load.level == Level::All {
        cases::fill_cache(&mut kernel.cache)?;
        kernel.records.confirm_denials(true);
    }
    kernel.records.allow_denials(load.level >= Level::Cluster);
    kernel
        .control
        .set_lease(Some(Instant::now() + Duration::from_hours(1)))?;
    Ok(kernel)
}

fn check(responder: &aya::programs::Xdp, case: &Case) -> Result<()> {
    for (query, expected) in &case.queries {
        let mut reply = [0; 1500];
        let (data_in, data_out) = (Some(&query[..]), Some(&mut reply[..]));
        let result = responder.test_run(TestRunOptions {
            data_in,
            data_out,
            ..TestRunOptions::new()
        })?;
        let reply = &reply[..result.data_size_out as usize];
        if !case.outcome.is_answer() {
            ensure!(reply == query, "{}: a passed packet changed", case.name);
            continue;
        }
        let answers = judge_reply(query, reply)?.answers;
        let mut answers: Vec<_> = answers
            .iter()
            .map(|record| record.data.to_string())
            .collect();
        answers.sort();
        ensure!(answers == *expected, "{}: {answers:?} is wrong", case.name);
    }
    Ok(())
}

/// The time for each packet. On one core it is the kernel's own figure, in whole nanoseconds. On
/// several it runs from the first start to the last end, which includes some 30 ms of setting up.
fn time<P>(program: &P, frame: &[u8], repeat: u32, cores: usize, verdict: u32) -> Result<f64>
where
    P: Sync + for<'a> TestRun<Opts<'a> = TestRunOptions<'a>, Result = aya::programs::TestRunResult>,
{
    let barrier = Barrier::new(cores);
    let run = |core| -> Result<(Instant, Instant, Duration)> {
        let mut cpus = CpuSet::new();
        let pinned = cpus
            .set(core)
            .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus));
        barrier.wait();
        pinned?;
        let start = Instant::now();
        let result = program.test_run(TestRunOptions {
            data_in: Some(frame),
            repeat,
            ..TestRunOptions::new()
        })?;
        ensure!(
            result.return_value == verdict,
            "the verdict is {}",
            result.return_value
        );
        Ok((start, Instant::now(), result.duration))
    };
    let spans = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores)
            .map(|core| scope.spawn(move || run(core)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    if let [(.., each)] = spans[..] {
        return Ok(each.as_secs_f64() * 1e9);
    }
    let (start, end, _) = spans
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2))
        .expect("a core");
    Ok((end - start).as_secs_f64() * 1e9 / f64::from(repeat * u32::try_from(cores)?))
}

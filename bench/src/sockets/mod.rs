//! One socket client against dnsxdp, the reflector and the other servers, over a veth.

mod client;

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::sys::{Stats, enable_stats};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};

use self::client::Asker;
use crate::cores::Cores;
use crate::figures::{Figures, Samples, real};
use crate::lineup::{Contestant, Lineup, STEERED, Work};
use crate::queries::PodQuery;
use crate::servers::HOOKS;
use crate::{progress, usage};

pub const RATE: &str = "answers a second";
pub const MEDIAN: &str = "round trip, µs";
pub const P99: &str = "its p99, µs";
pub const SERVER_CPU: &str = "server's CPU, µs";
const BOTH_CPU: &str = "with the client's, µs";

const NAMES: u32 = 10_000;

pub fn measure(quick: bool) -> Result<Figures> {
    let (rounds, milliseconds) = if quick { (3, 150) } else { (15, 200) };
    let span = Duration::from_millis(milliseconds);
    let cores = Cores::find()?;
    let lineup = Lineup::start(&HOOKS, NAMES, cores.server)?;
    let connect = |it: &Contestant| {
        let socket = it.client.dns().port(it.port).socket()?;
        // XDP's replies take a page each.
        setsockopt(&socket, RcvBufForce, &(4 << 20))?;
        Ok(socket)
    };
    let sockets = lineup
        .contestants
        .iter()
        .map(connect)
        .collect::<Result<Vec<_>>>()?;
    let contestants: Vec<_> = lineup.contestants.iter().zip(sockets).collect();
    let queries = PodQuery::list(NAMES)?;
    cores.as_client(|| {
        // Once through all the names, which fills CoreDNS's cache.
        for (it, socket) in &contestants {
            let mut asker = Asker::new(socket, &queries, it.reply);
            let warmed = asker.flood(|replies| replies >= queries.len());
            warmed.with_context(|| it.name.clone())?;
        }
        let mut figures = Figures::default();
        for round in progress::rounds("sockets", rounds) {
            for (it, socket) in progress::turns(&contestants, round) {
                turn(it, socket, &queries, span, &mut figures).with_context(|| it.name.clone())?;
            }
        }
        Ok(figures)
    })
}

fn turn(
    it: &Contestant,
    socket: &UdpSocket,
    queries: &[PodQuery],
    span: Duration,
    figures: &mut Figures,
) -> Result<()> {
    let mut asker = Asker::new(socket, queries, it.reply);
    let servers: &[u32] = match &it.work {
        Work::Processes(pids) => pids,
        Work::Programs(_) => &[],
    };
    let before = (usage::thread_time()?, usage::process_time(servers)?);
    let start = Instant::now();
    let answers = asker.flood(|_| start.elapsed() >= span)?;
    let elapsed = start.elapsed();
    let client = usage::thread_time()?.saturating_sub(before.0);
    let server = usage::process_time(servers)?.saturating_sub(before.1);

    let own = match it.work {
        Work::Processes(_) => each(server, answers),
        Work::Programs(pid) => program_time(&mut asker, pid, queries.len())?,
    };
    ensure!(own > 0.0, "it answered, but none of its time was found");
    let trips = Samples::microseconds(&asker.ping(span)?);
    figures.note(&it.name, RATE, 1e6 / each(elapsed, answers));
    figures.note(&it.name, MEDIAN, trips.median());
    figures.note(&it.name, P99, trips.quantile(0.99));
    figures.note(&it.name, SERVER_CPU, own);
    // A steered program's time on the other core belongs to no process.
    if it.name != STEERED {
        figures.note(&it.name, BOTH_CPU, each(client + server, answers));
    }
    Ok(())
}

/// Measures CPU time in a pass of its own, because the kernel's BPF statistics slow the programs.
fn program_time(asker: &mut Asker, pid: u32, count: usize) -> Result<f64> {
    let _timing = enable_stats(Stats::RunTime).context("turning on BPF statistics")?;
    let before = usage::program_time(pid)?;
    let answers = asker.flood(|replies| replies >= count)?;
    Ok(each(
        usage::program_time(pid)?.saturating_sub(before),
        answers,
    ))
}

/// The time is in microseconds.
fn each(time: Duration, answers: usize) -> f64 {
    time.as_secs_f64() * 1e6 / real(answers as u64)
}

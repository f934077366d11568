//! `dnsxdp top`: the queries of this node as they come.

mod advice;
mod query;
mod summary;
mod tally;

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use terminal_size::{Height, Width, terminal_size};

use super::output::{self, FINDING};
use super::pinned;
use super::queries::Queries;
use crate::agent::AgentState;
use crate::kernel::{Contents, EGRESS, Inspector};
use query::SampledQuery;
use summary::{Summary, Tallies};

/// The ring buffer holds some 800 samples, so polling this often sees up to 80,000 queries a second.
const POLL: Duration = Duration::from_millis(10);
/// The most samples read at once, so that a flood delays neither the screen nor `Sampler::renew`.
const BATCH: usize = 1000;
const REFRESH: Duration = Duration::from_secs(1);
const SUMMARY_ROWS: usize = 10;
const TAKEN_OVER: &str =
    "another `dnsxdp top` has taken over; the kernel samples for one at a time";

/// Watch this node's queries: rates, outcomes, and the busiest names and clients
///
/// On a terminal it redraws a table until Ctrl-C. Elsewhere, and with --json, it prints a line for
/// each query. The kernel samples only while this runs.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubectl -n kube-system exec -it daemonset/dnsxdp -- dnsxdp top
  dnsxdp top --duration 30s --summary

Exit codes: 0 the time is up, 1 the agent ended, 2 could not watch")]
pub struct Args {
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// Print only the table, once, at the end
    #[arg(long, requires = "duration")]
    summary: bool,

    #[command(flatten)]
    pinned: pinned::Args,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Screen,
    Lines,
    Summary,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match watch(args) {
        // The pipe's reader, such as `head`, has all that it wants.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::SUCCESS)
        }
        other => other,
    }
}

fn watch(args: &Args) -> Result<ExitCode> {
    let json = args.pinned.json;
    let mode = match (args.summary, !json && io::stdout().is_terminal()) {
        (true, _) => Mode::Summary,
        (false, true) => Mode::Screen,
        (false, false) => Mode::Lines,
    };
    let inspector = Inspector::open(&args.pinned.pins.pin_dir)?;
    let counters = inspector.counters()?;
    let mut report = pinned::report(&inspector)?;
    let mut sampler = inspector.sampler()?;
    ensure!(sampler.renew(), TAKEN_OVER);
    let (start, first) = (Instant::now(), counters.read()?);
    output::note("Sampling queries.");

    let mut out = output::stdout();
    let mut tallies = Tallies::default();
    let mut via_by_index = HashMap::new();
    let (mut refreshed, mut previous) = (start, first.clone());
    loop {
        let is_over = args
            .duration
            .is_some_and(|duration| start.elapsed() >= duration);
        ensure!(sampler.renew(), TAKEN_OVER);
        // Read before any is printed: a write can block until another `top` has the ring buffer.
        let batch: Vec<_> = std::iter::from_fn(|| sampler.take()).take(BATCH).collect();
        for sample in &batch {
            let via = via_by_index
                .entry(sample.interface)
                .or_insert_with(|| pod_or_interface(sample.interface, &report));
            match (SampledQuery::new(sample, via), mode) {
                (None, _) => {}
                (Some(query), Mode::Lines) if json => output::write_json(&mut out, &query)?,
                (Some(query), Mode::Lines) => writeln!(out, "{query}")?,
                (Some(query), Mode::Screen | Mode::Summary) => tallies.add(query),
            }
        }
        out.flush()?;

        if is_over || refreshed.elapsed() >= REFRESH {
            if !inspector.is_current()? {
                output::note("The agent has ended.");
                return Ok(ExitCode::from(FINDING));
            }
            report = pinned::report(&inspector)?;
            via_by_index.clear();
            let counts = counters.read()?;
            let summary = |rows| {
                Summary::new(
                    start.elapsed(),
                    Queries::between(&first, &counts),
                    &tallies,
                    rows,
                    &report,
                    &Contents::open(&inspector)?,
                )
            };
            if mode == Mode::Screen {
                let (Width(columns), Height(lines)) =
                    terminal_size().unwrap_or((Width(80), Height(24)));
                let now = (Queries::between(&previous, &counts), refreshed.elapsed());
                summary(lines.into())?.draw(&now, columns.into(), lines.into())?;
            } else if mode == Mode::Summary && is_over {
                output::print(&summary(SUMMARY_ROWS)?, json, |out, summary| {
                    summary.write(out, SUMMARY_ROWS)
                })?;
            }
            (refreshed, previous) = (Instant::now(), counts);
        }
        if is_over {
            return Ok(ExitCode::SUCCESS);
        }
        if batch.len() < BATCH {
            std::thread::sleep(POLL);
        }
    }
}

/// The pod behind an interface, or else the interface's name.
fn pod_or_interface(index: u32, report: &AgentState) -> String {
    if index & EGRESS != 0 {
        return "hostNetwork".to_owned();
    }
    let name = nix::net::if_::if_indextoname(index).ok();
    let name = name.map(|name| name.to_string_lossy().into_owned());
    // In another network namespace than the agent's, the index means something else.
    match report
        .interfaces
        .iter()
        .find(|interface| Some(&interface.name) == name.as_ref())
    {
        Some(interface) => interface.pod.as_ref().unwrap_or(&interface.name).clone(),
        None => format!("#{index}"),
    }
}

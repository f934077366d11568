//! How `status`, `dump`, `top` and `audit` find the agent of this node.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use crate::agent::Report;
use crate::kernel::{Inspector, Outcome};
use crate::zone::Level;

#[derive(Debug, clap::Args)]
#[group(id = "pinned")]
pub struct Args {
    /// The folder of the agent's pins
    #[arg(
        long,
        env = "DNSXDP_PIN_DIR",
        value_name = "DIR",
        default_value = super::DEFAULT_PIN_DIR
    )]
    pub pin_dir: PathBuf,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn report(inspector: &Inspector) -> Result<Report> {
    let status_map = inspector.status_map()?;
    let message = status_map.read()?;
    ensure!(
        !message.is_empty(),
        "the agent is only just starting: try again"
    );
    let report = serde_json::from_slice(&message)
        .context("the agent is of another version: use its own dnsxdp binary")?;
    Ok(Report {
        usage: status_map.usage(),
        ..report
    })
}

pub fn level(report: &Report) -> Result<Level> {
    Level::from_str(&report.level, false).map_err(|error| anyhow!(error))
}

/// What an outcome means, for someone who hasn't read the manual.
pub fn meaning(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Records => "with records",
        Outcome::NoData => "the name has no record of that type",
        Outcome::NxDomain => "the name can't exist",
        Outcome::Fault => "the reply could not be written",
        Outcome::OtherAddress => "sent to an address that is no --dns-address",
        Outcome::Interface => "policy or a label keeps this client from answers",
        Outcome::Source => "the source is outside --allow-from, or not unicast",
        Outcome::Lease => "the lease had run out, or not begun",
        Outcome::Malformed => "not a valid query",
        Outcome::Unsupported => "not a plain query",
        Outcome::Type => "a type that this --answer level leaves alone",
        Outcome::OtherZone => "a name outside the cluster's domain",
        Outcome::NoRecord => "a name that the kernel doesn't hold",
        Outcome::TooLarge => "the reply would be too large",
        Outcome::Torn => "the record changed while it was read",
        Outcome::NoRoom => "no room for the reply in the packet's buffer",
        Outcome::DryRun => "would be answered without --dry-run",
    }
}

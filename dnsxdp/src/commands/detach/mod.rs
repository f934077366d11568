//! `dnsxdp detach`: removes whatever `--keep-attached` or a killed agent left.

mod janitors;

use std::time::Duration;

use anyhow::{Context, Result};

use super::output;
use super::stop::Stop;
use crate::config::PinDirFlag;
use crate::hooks::{self, Leftovers};
use crate::kernel::PinDir;

/// Remove the hooks and pins that --keep-attached or a killed agent left
#[derive(Clone, Debug, clap::Args)]
#[command(after_help = "Example:\n  dnsxdp detach --wait 10s")]
pub struct Args {
    #[command(flatten)]
    pins: PinDirFlag,

    /// How long to wait for a running agent to end
    #[arg(long, env = "DNSXDP_WAIT", value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    wait: Duration,

    /// Do nothing until SIGTERM or SIGINT, and then only if no other such process runs. The chart
    /// detaches this way when it is uninstalled
    #[arg(long, hide = true)]
    when_stopped: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let mut stop = Stop::catch()?;
    if args.when_stopped {
        let janitor = async {
            let _lock = janitors::join(&args.pins.pin_dir).await?;
            output::note("Will detach on SIGTERM or SIGINT.");
            std::future::pending::<Result<()>>().await
        };
        tokio::select! {
            failed = janitor => failed?,
            () = stop.asked() => {}
        }
        if !janitors::remove_if_none_runs(&args.pins.pin_dir)? {
            return print("Another janitor has taken over, so nothing was removed.");
        }
    }

    let pin_dir = if let Some(pin_dir) = PinDir::try_lock(&args.pins.pin_dir)? {
        pin_dir
    } else {
        let wait = humantime::format_duration(args.wait);
        output::note(format!(
            "An agent is running; waiting up to {wait} for it to end."
        ));
        let locked = tokio::select! {
            locked = tokio::time::timeout(args.wait, PinDir::lock(&args.pins.pin_dir)) => locked.ok(),
            () = stop.asked() => None,
        };
        locked.context("an agent is still running, so nothing was removed: stop it first")??
    };
    // A janitor that was killed has left its folder.
    janitors::remove_if_none_runs(pin_dir.path())?;
    let summary = match hooks::remove_leftovers(pin_dir.path())? {
        Leftovers {
            links: 0,
            filters: 0,
        } => "Nothing was attached.".to_owned(),
        Leftovers { links, filters } => {
            format!("Detached XDP links: {links}. Removed tc filters: {filters}.")
        }
    };
    print(&summary)
}

fn print(line: &str) -> Result<()> {
    output::print(&line, false, |out, line| writeln!(out, "{line}"))
}

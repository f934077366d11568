//! The agent's log, on standard error.

use std::io::{self, IsTerminal};

use anyhow::Result;
use aya_log::EbpfLogger;
use clap::ValueEnum;
use tokio::io::{Interest, unix::AsyncFd};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        env = "DNSXDP_LOG_FORMAT",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    log_format: Format,

    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(
        long,
        env = "DNSXDP_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

pub fn start(args: &Args) {
    let mut filter = Targets::new().with_default(args.log_level);
    if args.log_level < Level::DEBUG {
        // Their errors come again from the agent, with advice.
        let quiet = ["kube_client", "tower_http"];
        filter = filter.with_targets(quiet.map(|target| (target, LevelFilter::OFF)));
    }
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false);
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let layer = match args.log_format {
        Format::Text => layer.with_ansi(colour).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
}

/// Adds what the kernel's programs report, from a local task.
pub fn relay(logger: EbpfLogger<&'static dyn log::Log>) -> Result<()> {
    // SAFETY: the logger owns its ring's descriptor, and never closes or replaces it.
    let mut logger = unsafe { AsyncFd::register_with_interest(logger, Interest::READABLE) }?;
    tokio::task::spawn_local(async move {
        while let Ok(mut ready) = logger.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    });
    Ok(())
}

//! `dnsxdp run`: the agent.

use anyhow::Result;

use super::stop::Stop;
use crate::config::{AgentFlags, Config};
use crate::{agent, logging};

/// Answer queries on this node, until SIGTERM or SIGINT
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsxdp run --answer cluster
  dnsxdp run --manifests examples --interface veth0 --dns-address 10.96.0.10")]
pub struct Args {
    #[command(flatten)]
    flags: AgentFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::from(args.flags);
    logging::start(config.log);
    let mut stop = Stop::catch()?;
    // Each part of the agent cleans up when it is dropped, wherever the signal finds it.
    tokio::select! {
        result = agent::run(config) => return result,
        () = stop.asked() => {}
    }
    tracing::info!("stopped");
    Ok(())
}

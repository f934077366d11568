//! `dnsxdp run`: starts the agent's parts in order.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use ipnet::IpNet;
use prometheus_client::registry::Registry;

use super::stop::Stop;
use crate::agent::{self, Agent, http, logging};
use crate::kernel::{self, Kernel, Loader, PinDir};
use crate::zone::Level;
use crate::{hooks, k8s, upstream, zone};

const PRIVATE_NETWORKS: &str = "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7";

/// Answer queries on this node, until SIGTERM or SIGINT
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsxdp run --answer cluster
  dnsxdp run --manifests examples --interface veth0 --dns-address 10.96.0.10")]
pub struct Args {
    #[command(flatten, next_help_heading = "Source of records")]
    source: k8s::Args,

    #[command(flatten)]
    hooks: hooks::Args,

    /// Answer queries that are sent to this address [default: the DNS Service's cluster IPs, and on
    /// pods' veths its endpoints]
    #[arg(
        long,
        env = "DNSXDP_DNS_ADDRESS",
        value_name = "IP",
        value_delimiter = ','
    )]
    dns_address: Vec<IpAddr>,

    /// Answer these sources on uplinks
    #[arg(
        long,
        env = "DNSXDP_ALLOW_FROM",
        value_name = "CIDR",
        value_delimiter = ','
    )]
    #[arg(default_value = PRIVATE_NETWORKS, value_parser = network)]
    allow_from: Vec<IpNet>,

    #[command(flatten, next_help_heading = "Answers")]
    zone: zone::Args,

    #[command(flatten)]
    upstream: upstream::Args,

    /// Count the queries that would be answered, but pass them all
    #[arg(long, env = "DNSXDP_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,

    /// The most names to keep in the kernel; queries for the rest pass
    #[arg(
        long,
        env = "DNSXDP_MAX_RECORDS",
        value_name = "N",
        default_value_t = 500_000
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=16_000_000))]
    max_records: u32,

    /// Where to pin the maps, on a BPF file system
    #[arg(
        long,
        env = "DNSXDP_PIN_DIR",
        value_name = "DIR",
        help_heading = "Agent"
    )]
    #[arg(default_value = super::DEFAULT_PIN_DIR)]
    pin_dir: PathBuf,

    /// Serve /healthz, /readyz and /metrics here, such as 127.0.0.1:9853
    #[arg(
        long,
        env = "DNSXDP_LISTEN",
        value_name = "ADDR",
        help_heading = "Agent"
    )]
    listen: Option<SocketAddr>,

    #[command(flatten, next_help_heading = "Agent")]
    logging: logging::Args,
}

fn network(text: &str) -> Result<IpNet> {
    let single = || text.parse::<IpAddr>().map(IpNet::from);
    let network = text.parse().or_else(|_| single());
    network.map_err(|_| anyhow!("give a network such as 10.0.0.0/8, or one address"))
}

pub async fn run(args: &Args) -> Result<()> {
    logging::start(&args.logging);
    ensure!(
        args.zone.answer != Level::Cluster || !args.source.is_partial(),
        "--answer cluster must see every Service to know which names can't exist: drop --namespace \
         and --selector, or use --answer headless"
    );
    let mut stop = Stop::catch()?;
    // Each part cleans up when it is dropped, wherever the signal finds it.
    tokio::select! {
        result = serve(args) => return result,
        () = stop.asked() => {}
    }
    tracing::info!("stopped");
    Ok(())
}

async fn serve(args: &Args) -> Result<()> {
    kernel::preflight()?;
    let loader = Loader::before_any_thread()?;
    let pins = PinDir::lock(&args.pin_dir).await?;
    let listener = http::bind(args.listen).await?;
    let mut registry = Registry::with_prefix("dnsxdp");
    let events = k8s::start(&args.source, &mut registry).await?;

    let config = kernel::Config {
        level: args.zone.answer,
        max_records: args.max_records,
        allow_from: args.allow_from.clone(),
        dry_run: args.dry_run,
        xdp: args.hooks.uses_xdp(),
        seed: getrandom::u64().map_err(|error| anyhow!("getting a random number: {error}"))?,
    };
    // Meanwhile the source lists.
    let kernel = tokio::task::spawn_blocking(move || loader.load(&config)).await??;
    let status_map = kernel.pins.pin(pins.path())?;
    let from_api = args.source.manifests.is_none();
    let Kernel {
        programs,
        interfaces,
        ..
    } = kernel;
    let hooks = hooks::start(
        &args.hooks,
        programs,
        interfaces,
        pins.path(),
        from_api,
        &mut registry,
    )?;

    let options = agent::Options {
        zone: args.zone.clone(),
        upstream: args.upstream.clone(),
        dns_addresses: args.dns_address.iter().map(IpAddr::to_canonical).collect(),
        partial: args.source.is_partial(),
        max_stale: args.source.max_stale,
        dry_run: args.dry_run,
        from_api,
    };
    let maps = agent::Maps {
        control: kernel.control,
        records: kernel.records,
        counters: kernel.counters,
        status_map,
    };
    let agent = Agent::new(options, maps, hooks, &mut registry);
    logging::relay(kernel.log)?;
    if let Some(listener) = listener {
        tokio::task::spawn_local(http::serve(listener, registry, agent.readiness()));
    }
    agent.run(events).await
}

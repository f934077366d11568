//! Keeps a hook on each uplink and on each pod's veth, and tells the kernel which may be answered.
//!
//! It has a thread of its own, since the kernel takes milliseconds over each attachment.

mod attach;
mod clsact;
mod device;
mod kept;
mod link;
mod netlink;
mod port;
mod ports;
mod scope;
mod slot;
mod status;
mod worker;

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use prometheus_client::registry::Registry;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::{mpsc, watch};

use attach::Attacher;
use kept::Kept;
use netlink::{Monitor, Netlink};
use ports::Ports;
use scope::Scope;
use status::Metrics;
pub use status::{HookKind, Hooked, InterfaceRole, Status};
use worker::Worker;

use crate::k8s::objects::{ClusterDns, PolicyChange};
use crate::kernel::{Interfaces, Programs};
use crate::policy::{Clients, Policy};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hooks")]
#[command(next_help_heading = "Interfaces and clients")]
pub struct Args {
    /// Uplinks on which to answer clients off the node, with native XDP; `auto` is the default
    /// route's. Some drivers reset the link when XDP is attached or detached
    #[arg(
        long,
        env = "DNSXDP_INTERFACE",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub interface: Vec<String>,

    /// Leave XDP on the uplinks at exit, so that the next agent swaps the program without a reset.
    /// `dnsxdp detach` removes it
    #[arg(long, env = "DNSXDP_KEEP_ATTACHED")]
    pub keep_attached: bool,

    /// The node's ends of the pods' veths, as names with * and ? [default: every veth that leads to
    /// a pod, or none if --interface is given]
    #[arg(
        long,
        env = "DNSXDP_POD_INTERFACES",
        value_name = "GLOB",
        value_delimiter = ','
    )]
    pub pod_interfaces: Vec<String>,

    /// The hook on pods' veths
    #[arg(
        long,
        env = "DNSXDP_POD_HOOK",
        value_name = "HOOK",
        value_enum,
        default_value_t
    )]
    pub pod_hook: PodHook,

    /// Which pods are answered, if their NetworkPolicies allow it
    #[arg(
        long,
        env = "DNSXDP_CLIENTS",
        value_name = "WHICH",
        value_enum,
        default_value_t
    )]
    pub clients: Clients,
}

impl Args {
    pub fn uses_xdp(&self) -> bool {
        !self.interface.is_empty() || self.pod_hook == PodHook::Xdp
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PodHook {
    /// tc ingress, which costs a pod's other traffic next to nothing
    #[default]
    Tc,
    /// Generic XDP, which slows a pod's other traffic
    Xdp,
}

pub enum Input {
    Policy(PolicyChange),
    Dns(ClusterDns),
    /// All that was sent before shows the cluster as of this time.
    Live(Instant),
}

/// The running hooks. Dropping them detaches them.
pub struct Hooks {
    status: watch::Receiver<Status>,
    thread: Option<(mpsc::UnboundedSender<Input>, JoinHandle<()>)>,
}

/// Cleans up after an earlier agent and starts the thread. The caller holds the lock on `pin_dir`.
///
/// Nothing new is attached before the first [`Input::Live`]. Unless `policed`, every client is answered.
pub fn start(
    args: &Args,
    mut programs: Programs,
    interfaces: Interfaces,
    pin_dir: &Path,
    policed: bool,
    registry: &mut Registry,
) -> Result<Hooks> {
    ensure!(
        policed || args.clients == Clients::All,
        "--clients opt-in needs the pods' labels, which --manifests doesn't read; \
         choose clients with --pod-interfaces instead"
    );
    let monitor = Monitor::open().context("listening for new interfaces")?;
    let mut netlink = Netlink::open().context("opening netlink")?;
    let scope = Scope::new(args, &mut netlink)?;
    let attacher = Attacher {
        netlink,
        xdp: (programs.xdp().fd().ok())
            .map(|fd| fd.as_fd().try_clone_to_owned())
            .transpose()?,
        tc: programs.tc().fd()?.as_fd().try_clone_to_owned()?,
        kept: Kept::new(pin_dir),
        keep_attached: args.keep_attached,
        own_qdiscs: HashSet::new(),
    };
    let policy = policed.then(|| Policy::new(args.clients));
    let mut ports = Ports::new(scope, args.pod_hook, attacher, interfaces, policy);
    (ports.take_over()).context("cleaning up after an earlier agent")?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (sender, inputs) = mpsc::unbounded_channel();
    let (reporter, status) = watch::channel(Status::default());
    let metrics = Metrics::register(registry);
    let thread = thread::Builder::new().name("hooks".into()).spawn(move || {
        runtime.block_on(async {
            // SAFETY: the monitor owns its socket, and never closes or replaces it.
            match unsafe { AsyncFd::register_with_interest(monitor, Interest::READABLE) } {
                Ok(monitor) => {
                    Worker::new(ports, monitor, inputs, reporter, metrics)
                        .run()
                        .await;
                }
                Err(error) => tracing::error!(%error, "can't listen for new interfaces"),
            }
        });
        // The tc hook reaches the responder through a map that empties when these are dropped.
        drop(programs);
    })?;
    Ok(Hooks {
        status,
        thread: Some((sender, thread)),
    })
}

impl Hooks {
    pub fn send(&self, input: Input) {
        if let Some((sender, _)) = &self.thread {
            // If the thread has ended, its status channel has closed and says so.
            let _ = sender.send(input);
        }
    }

    /// It closes if the thread ends.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// Returns once everything is detached but what `--keep-attached` keeps.
    pub fn stop(self) {
        drop(self);
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            // A panic has been printed already.
            let _ = thread.join();
        }
    }
}

/// How much [`remove_leftovers`] found.
pub struct Leftovers {
    pub links: usize,
    pub filters: usize,
}

/// Removes the hooks that outlive an agent. The caller holds the lock on `pin_dir`.
pub fn remove_leftovers(pin_dir: &Path) -> Result<Leftovers> {
    let kept = Kept::new(pin_dir);
    let indexes = kept.indexes().context("listing the kept XDP links")?;
    for index in &indexes {
        kept.remove(*index).context("removing a kept XDP link")?;
    }
    let filters = clsact::sweep(&mut Netlink::open()?).context("removing tc filters")?;
    Ok(Leftovers {
        links: indexes.len(),
        filters,
    })
}

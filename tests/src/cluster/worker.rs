//! Further nodes, which join a running cluster and can be lost.

use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::machine::{Machine, NodeConfig};
use super::setup::NodeNumber;
use super::{Cluster, Pod, chart, network};
use crate::{Metrics, Netns};

/// A node besides the first. End it with [`lose`](Self::lose), or its pods stay in the API.
pub struct Worker<'a> {
    machine: Machine,
    cluster: &'a Cluster,
    pub name: String,
    pub netns: Netns,
}

impl Cluster {
    /// Adds a node whose kubelet gives pods this `nameserver`. It has the images that the first node
    /// has by now.
    pub fn join(&self, nameserver: Ipv4Addr) -> Result<Worker<'_>> {
        let number = NodeNumber(self.workers.fetch_add(1, Ordering::Relaxed) + 1);
        let netns = network::worker(&self.setup, number, &self.netns)?;
        let config = NodeConfig {
            setup: &self.setup,
            number,
            nameserver,
            images: self.images.path(),
        };
        Ok(Worker {
            machine: Machine::start(&netns, &self.plane, &config)?.joined(&self.plane)?,
            cluster: self,
            name: number.name(),
            netns,
        })
    }
}

impl<'a> Worker<'a> {
    /// Waits until the pod of that name in the `default` namespace is ready on this node.
    pub fn pod(&self, name: &str) -> Result<Pod<'a>> {
        let (plane, namespaces) = (&self.cluster.plane, self.machine.path("run/netns"));
        self.cluster.wait_until(&format!("{name} is ready"), || {
            Pod::find(plane, &self.netns, &namespaces, name)
        })
    }

    pub fn wait_for_agent(&self) -> Result<()> {
        self.cluster.wait_for_agent_on(&self.name)
    }

    pub fn agent_metrics(&self) -> Result<Metrics> {
        Metrics::scrape(&self.netns, chart::METRICS)
    }

    /// Cuts the node off and kills all that runs on it, with no word to the API server. Then deletes
    /// the Node and its pods, as the controllers would some minutes later.
    pub fn lose(self) -> Result<()> {
        let (cluster, name) = (self.cluster, self.name);
        cluster.netns.ip(&format!("link delete {name}"))?;
        drop(self.machine);
        cluster.plane.api.delete(&format!("/api/v1/nodes/{name}"))?;
        let pods = format!("pods --all-namespaces --field-selector=spec.nodeName={name}");
        let line = format!("delete {pods} --force --grace-period=0 --wait=false");
        cluster.plane.kubectl(&line).map(drop)
    }
}

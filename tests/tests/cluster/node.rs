//! A whole node that scenarios share, and the ways in which dnsxdp is installed on it.

use std::fs;

use anyhow::Result;
use dnsxdp_tests::cluster::{Cluster, Cni, QueryLog};
use dnsxdp_tests::{CommandExt, tools};

use crate::footprint::Footprint;
use crate::observe::{WEB_0, wait_answered};

/// `helm upgrade` leads from each of the chart's to the later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installation {
    /// The chart's defaults.
    Tc,
    /// XDP on the pods' veths and on the uplink.
    Xdp,
    /// The same at the level `headless`, with the image named by its digest, and with a `FlowSchema`
    /// and the chart's other optional objects.
    XdpAndFlowSchema,
    /// `deploy/dnsxdp.yaml`, at the level `cluster`.
    PlainManifest,
}

pub struct Node {
    pub cluster: Cluster,
    pub footprint: Footprint,
    cni: Cni,
    installed: Option<Installation>,
}

impl Node {
    pub fn start(cni: Cni) -> Result<Self> {
        Ok(Self {
            cluster: Cluster::start(cni, QueryLog::On)?,
            footprint: Footprint::default(),
            cni,
            installed: None,
        })
    }

    /// Installs or upgrades, unless `wanted` is there already, and waits until a pod is answered.
    pub fn ensure(&mut self, wanted: Installation) -> Result<()> {
        if self.installed != Some(wanted) {
            if self.installed > Some(wanted) || wanted == Installation::PlainManifest {
                self.uninstall()?;
            }
            self.install(wanted)?;
        }
        let (zero, one) = (self.cluster.pod("web-0")?, self.cluster.pod("web-1")?);
        wait_answered(&self.cluster, &one, WEB_0, zero.address)
    }

    fn install(&mut self, wanted: Installation) -> Result<()> {
        // Between them, the two nodes try each hook with and without privileges.
        let privileged = (self.cni == Cni::Ptp) == (wanted == Installation::Tc);
        let privileged = &*format!("privileged={privileged}");
        let xdp = [privileged, "uplinks={auto}", "podHook=xdp"];
        match wanted {
            Installation::Tc => self.cluster.install(&[privileged])?,
            Installation::Xdp => self.cluster.install(&xdp)?,
            Installation::XdpAndFlowSchema => {
                self.cluster.load_image()?;
                let image = format!("image.digest={}", self.cluster.name_image_by_digest()?);
                let objects = "flowSchema.enabled=true,priorityQuota=true,openshiftScc=privileged";
                let more = [&image, objects, "podLabels.team=dns", "answer=headless"];
                self.cluster.install(&[&xdp[..], &more].concat())?;
            }
            Installation::PlainManifest => {
                self.cluster.load_image()?;
                let manifest = fs::read_to_string(tools::repository().join("deploy/dnsxdp.yaml"))?;
                self.cluster
                    .plane
                    .apply(&manifest.replace("pod-a", "cluster"))?;
                self.cluster.wait_for_agent()?;
            }
        }
        self.installed = Some(wanted);
        self.footprint.note(&self.cluster)
    }

    /// Removes dnsxdp, and checks that it leaves nothing behind.
    pub fn uninstall(&mut self) -> Result<()> {
        match self.installed.take() {
            None => return Ok(()),
            Some(Installation::PlainManifest) => {
                let mut kubectl = self.cluster.plane.client("kubectl")?;
                kubectl.args(["delete", "--filename=deploy/dnsxdp.yaml"]);
                kubectl.current_dir(tools::repository()).run()?;
                self.cluster.wait_for_no_agent()?;
            }
            Some(_) => self.cluster.uninstall()?,
        }
        self.footprint.ensure_gone(&self.cluster)
    }
}

//! dnsxdp on the cluster: the image that is shipped, installed by Helm.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::image::Arch;
use xtask::release::{self, Binary};

use super::Cluster;
use super::pod::is_ready;
use crate::{CommandExt, Metrics, tools};

const METRICS: &str = "http://127.0.0.1:9853/metrics";
const AGENTS: &str = "app.kubernetes.io/name=dnsxdp,app.kubernetes.io/component=agent";

impl Cluster {
    /// Installs or upgrades the chart with `values`, each like `answer=cluster`, and no others.
    ///
    /// Returns once the agent is ready. It may take a moment more to learn from CoreDNS.
    pub fn install(&self, values: &[&str]) -> Result<()> {
        self.load_image()?;
        let mut helm = self.plane.client("helm")?;
        helm.args(["upgrade", "--install", "--reset-values", "dnsxdp"]);
        helm.arg(tools::repository().join("deploy/chart"));
        helm.arg("--namespace=kube-system");
        helm.args(values.iter().flat_map(|value| ["--set", value]));
        helm.run()?;
        self.wait_for_agent()
    }

    /// Uninstalls the chart, and waits until its pods are gone.
    pub fn uninstall(&self) -> Result<()> {
        let mut helm = self.plane.client("helm")?;
        helm.args(["uninstall", "dnsxdp", "--namespace=kube-system"]);
        helm.run()?;
        self.wait_for_no_agent()
    }

    /// Gives containerd the image of the agent under test, once.
    pub fn load_image(&self) -> Result<()> {
        let mut list = self.machine.ctr()?;
        let loaded = list.args(["images", "list", "--quiet"]).run()?;
        if !loaded.contains(release::IMAGE_REPOSITORY) {
            let binary = Binary {
                arch: Arch::HOST,
                path: tools::agent()?.into(),
            };
            let image = release::write_image(&[binary], self.machine.dir.path())?;
            let mut import = self.machine.ctr()?;
            import.args(["images", "import"]).arg(image).run()?;
        }
        Ok(())
    }

    /// Waits until the DaemonSet's pod is ready and of its latest template.
    pub fn wait_for_agent(&self) -> Result<()> {
        self.wait_until("the agent is ready", || {
            let path = "/apis/apps/v1/namespaces/kube-system/daemonsets/dnsxdp";
            let set = self.plane.api.get(path)?;
            let wanted =
                &set["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
            let pod = self.agent_pod()?;
            let generation = &pod["metadata"]["labels"]["pod-template-generation"];
            ensure!(generation == wanted, "the old pod is still there");
            ensure!(is_ready(&pod), "{}", pod["status"]["containerStatuses"]);
            Ok(())
        })
    }

    pub fn wait_for_no_agent(&self) -> Result<()> {
        self.wait_until("the pods of dnsxdp are gone", || {
            let pods = self.system_pods("app.kubernetes.io/name=dnsxdp")?;
            ensure!(pods.is_empty(), "{} are left", pods.len());
            Ok(())
        })
    }

    /// The agent's Pod object.
    pub fn agent_pod(&self) -> Result<Value> {
        let pods = self.system_pods(AGENTS)?;
        pods.into_iter().next().context("the agent has no pod")
    }

    /// Sends SIGKILL to the agent. Kubelet restarts it.
    pub fn kill_agent(&self) -> Result<()> {
        let pod = self.agent_pod()?;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id.and_then(|id| id.strip_prefix("containerd://"));
        let mut ctr = self.machine.ctr()?;
        ctr.args(["tasks", "kill", "--signal=SIGKILL"]);
        ctr.arg(id.context("the agent has no container")?);
        ctr.run().map(drop)
    }

    /// Runs `dnsxdp LINE` through `kubectl exec`. Words are split at spaces, with no quoting.
    pub fn agent_cli(&self, line: &str) -> Result<String> {
        let line = format!("exec -n kube-system daemonset/dnsxdp -- dnsxdp {line}");
        self.plane.kubectl(&line)
    }

    pub fn agent_metrics(&self) -> Result<Metrics> {
        Metrics::scrape(&self.netns, METRICS)
    }
}

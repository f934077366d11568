use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::Selector;
use crate::k8s::objects::Key;

const MAX_STALE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Where records come from")]
#[group(id = "source")]
pub struct Args {
    /// Read Services and EndpointSlices from this YAML or JSON file, or folder of them, instead of
    /// from the API server. Changes are followed
    #[arg(long, env = "DNSXDP_MANIFESTS", value_name = "PATH")]
    pub manifests: Option<PathBuf>,

    /// How to reach the API server [default: the pod's service account, else $KUBECONFIG, else
    /// ~/.kube/config]
    #[arg(
        long,
        env = "DNSXDP_KUBECONFIG",
        value_name = "FILE",
        conflicts_with = "manifests"
    )]
    pub kubeconfig: Option<PathBuf>,

    /// Keep records only of the Services in these namespaces [default: all]
    #[arg(long, env = "DNSXDP_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub namespace: Vec<String>,

    /// Keep records only of the Services with these labels, written as for kubectl:
    /// 'app=db,tier in (a,b)'. Hand-written EndpointSlices need the labels too
    #[arg(long, env = "DNSXDP_SELECTOR", value_name = "LABELS")]
    pub selector: Option<Selector>,

    /// Stop answering when the records may be this much out of date (2s to 24h)
    #[arg(long, env = "DNSXDP_MAX_STALE", value_name = "DURATION", default_value = "30s", value_parser = max_stale)]
    pub max_stale: Duration,

    /// This node's name in the cluster [default: the host name]
    #[arg(long, env = "DNSXDP_NODE_NAME", value_name = "NAME", value_parser = node_name)]
    pub node_name: Option<String>,

    /// The Service of the cluster's DNS
    #[arg(
        long,
        env = "DNSXDP_DNS_SERVICE",
        value_name = "NAMESPACE/NAME",
        default_value = "kube-system/kube-dns"
    )]
    pub dns_service: Key,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            manifests: None,
            kubeconfig: None,
            namespace: Vec::new(),
            selector: None,
            max_stale: MAX_STALE,
            node_name: None,
            dns_service: Key::new("kube-system", "kube-dns"),
        }
    }
}

impl Args {
    /// Whether some Services are left out, so that a name's absence proves nothing.
    pub fn is_partial(&self) -> bool {
        !self.namespaces().is_empty() || self.labels().is_some()
    }

    /// Each once. An empty variable, as a template may leave, names none.
    pub(super) fn namespaces(&self) -> BTreeSet<&str> {
        let names = self.namespace.iter().map(String::as_str);
        names.filter(|name| !name.is_empty()).collect()
    }

    pub(super) fn labels(&self) -> Option<&Selector> {
        self.selector.as_ref().filter(|labels| !labels.is_empty())
    }

    pub(super) fn node(&self) -> Result<String> {
        if let Some(name) = self.node_name.as_ref().filter(|name| !name.is_empty()) {
            return Ok(name.clone());
        }
        // As the kubelet derives it.
        let host = nix::unistd::gethostname().context("reading the host name")?;
        node_name(&host.to_string_lossy().to_lowercase())
            .map_err(anyhow::Error::msg)
            .context("the host name is no node's name; give --node-name")
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.len() > 63 || !name.bytes().all(is_name_byte) {
        return Err("a namespace's name has up to 63 lower-case letters, digits and dashes");
    }
    Ok(name.to_owned())
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.len() > 253 || !name.bytes().all(|byte| is_name_byte(byte) || byte == b'.') {
        return Err("a node's name has up to 253 lower-case letters, digits, dashes and dots");
    }
    Ok(name.to_owned())
}

fn is_name_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')
}

/// The shortest watch, which is the most frequent proof of life, lasts a second.
fn max_stale(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|limit| (Duration::from_secs(2)..=Duration::from_hours(24)).contains(limit))
        .ok_or("expected a time from 2s to 24h, with its unit, such as 30s or 5m")
}

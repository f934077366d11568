//! The objects of a cluster whose kubelet the test plays.

use std::fs;
use std::net::IpAddr;

use anyhow::Result;
use dnsxdp_tests::{ControlPlane, DNS_V4, Netns, tools};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/default/pods";
/// What an agent needs to be told here, as no DNS server tells it.
pub const FLAGS: [&str; 3] = [
    "--node-name=here",
    "--cluster-domain=cluster.local",
    "--ttl=5",
];

pub struct Pods(pub ControlPlane);

impl Pods {
    /// Starts an API server that has the StatefulSet's names, and a DNS Service with `endpoints`.
    pub fn start(netns: &Netns, endpoints: &[IpAddr]) -> Result<Self> {
        let plane = ControlPlane::start(netns)?;
        plane.create_namespace("statefulset")?;
        plane.apply(&fs::read_to_string(
            tools::cases().join("statefulset.yaml"),
        )?)?;
        let ports = json!([{"name": "dns", "protocol": "UDP", "port": 53}]);
        let spec = json!({"clusterIP": DNS_V4, "ports": ports});
        let service = json!({"metadata": {"name": "kube-dns"}, "spec": spec});
        (plane.api).create("/api/v1/namespaces/kube-system/services", &service)?;
        for (number, address) in endpoints.iter().enumerate() {
            let labels = json!({"kubernetes.io/service-name": "kube-dns"});
            let slice = json!({
                "metadata": {"name": format!("dns-{number}"), "labels": labels},
                "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
                "endpoints": [{"addresses": [address]}],
                "ports": ports,
            });
            let all = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
            plane.api.create(all, &slice)?;
        }
        Ok(Self(plane))
    }

    /// Adds a Pod to this node. `metadata` and `spec` hold any further fields.
    pub fn create(&self, name: &str, mut metadata: Value, mut spec: Value) -> Result<()> {
        metadata["name"] = name.into();
        spec["nodeName"] = "here".into();
        spec["containers"] = json!([{"name": "c", "image": "i"}]);
        let pod = json!({"metadata": metadata, "spec": spec});
        self.0.api.create(PODS, &pod).map(drop)
    }

    pub fn report_address(&self, name: &str, address: impl Into<IpAddr>) -> Result<()> {
        let status = json!({"status": {"phase": "Running", "podIP": address.into()}});
        self.0
            .api
            .patch(&format!("{PODS}/{name}/status"), &status)
            .map(drop)
    }

    pub fn set_enabled(&self, name: &str, enabled: bool) -> Result<()> {
        let change = json!({"metadata": labelled(enabled)});
        self.0
            .api
            .patch(&format!("{PODS}/{name}"), &change)
            .map(drop)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.0
            .api
            .delete(&format!("{PODS}/{name}?gracePeriodSeconds=0"))
            .map(drop)
    }
}

/// Metadata that opts in or out.
pub fn labelled(enabled: bool) -> Value {
    json!({"labels": {"dnsxdp/enabled": enabled.to_string()}})
}

/// The spec of a hostNetwork Pod that asks the cluster's DNS.
pub fn host_client() -> Value {
    json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"})
}

//! How the chart and the manifest name the agent's objects.

/// The name of the DaemonSet, of its container and of the program in it.
pub const NAME: &str = "dnsxdp";
/// The selector of the DaemonSet's pods.
pub const AGENT_LABELS: &str = "app.kubernetes.io/name=dnsxdp,app.kubernetes.io/component=agent";
/// Where the manifest installs, and the manual does.
pub const USUAL_NAMESPACE: &str = "kube-system";

//! Whether the node's hostNetwork pods are answered. Their queries can't be told apart, so they share
//! one verdict.

use super::{Policy, Refusal};
use crate::k8s::objects::{Pod, PodState};

/// The label of dnsxdp's own pods, whose `dnsPolicy` only serves to find the cluster's DNS.
const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "dnsxdp");

impl Policy {
    /// The verdict, and a Pod that it holds for. `None` if no hostNetwork Pod asks the cluster's DNS.
    pub fn judge_host(&self) -> Option<(&Pod, Result<(), Refusal>)> {
        let (key, value) = OWN_LABEL;
        let mut clients = self.node_pods.values().filter(|pod| match pod.state {
            PodState::Active | PodState::Terminating => {
                pod.host_client && pod.labels.get(key) != Some(value)
            }
            PodState::Unreadable => true,
            PodState::Finished => false,
        });
        let first = clients.clone().find(|pod| pod.host_client)?;
        let refused = clients.find_map(|pod| Some((pod, Err(self.judge(pod).err()?))));
        refused.or(Some((first, Ok(()))))
    }
}

//! The policies of kinds that CNIs and add-ons define. Whoever they might select isn't answered.

use std::collections::{BTreeMap, BTreeSet};

use super::refusal::Refusal;
use super::rules::{Doubt, PodIdentity};
use crate::k8s::objects::{Key, OtherPolicy, PolicyKind, Subject};

#[derive(Debug, Default)]
pub(super) struct OtherKinds {
    pub policies: BTreeMap<PolicyKind, BTreeMap<Key, OtherPolicy>>,
    pub unreadable: BTreeSet<PolicyKind>,
}

impl OtherKinds {
    pub fn check_client(&self, client: &PodIdentity) -> Result<(), Refusal> {
        let found = self.selecting(client, Doubt::Refuses, |policy| &policy.egress);
        found.map_or(Ok(()), |(kind, key)| Err(Refusal::OtherEgress(kind, key)))
    }

    pub fn check_server(&self, server: &PodIdentity, doubt: Doubt) -> Result<(), Refusal> {
        if let Some(kind) = self.unreadable.first() {
            return Err(Refusal::Unreadable(*kind));
        }
        let found = self.selecting(server, doubt, |policy| &policy.ingress);
        found.map_or(Ok(()), |(kind, key)| Err(Refusal::OtherIngress(kind, key)))
    }

    /// The first policy that selects `pod` in one direction.
    fn selecting(
        &self,
        pod: &PodIdentity,
        doubt: Doubt,
        direction: fn(&OtherPolicy) -> &[Subject],
    ) -> Option<(PolicyKind, Key)> {
        let selects = |subject: &Subject| {
            doubt.restricts(pod.namespace_labels.matches(&subject.namespaces))
                && doubt.restricts(pod.labels.matches(&subject.pods))
        };
        self.policies.iter().find_map(|(kind, policies)| {
            let first = Key::new(if kind.namespaced { pod.namespace } else { "" }, "");
            let mut in_scope = (policies.range(first..))
                .take_while(|(key, _)| !kind.namespaced || key.namespace == pod.namespace);
            let (key, _) = in_scope.find(|(_, policy)| direction(policy).iter().any(selects))?;
            Some((*kind, key.clone()))
        })
    }
}

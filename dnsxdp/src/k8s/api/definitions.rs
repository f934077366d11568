//! Finds out which other kinds of policy the cluster has, also when one is defined later.
//!
//! One long watch on the definitions' metadata covers all kinds. An agent whose role lacks that
//! right asks discovery instead, once for each lease.

use std::time::{Duration, Instant};

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::{
    discovery,
    follower::{Follower, FollowerEvent, WatchedChange},
    reflector::Observation,
    timing::long_time,
};
use crate::k8s::objects::{Change, Key, Object, PolicyKind};

/// A `CustomResourceDefinition`.
#[derive(Deserialize)]
pub struct Definition {
    metadata: Key,
}

impl Object for Definition {
    fn key(&self) -> &Key {
        &self.metadata
    }

    fn stand_in(metadata: Key, _: &RawValue) -> Option<Self> {
        Some(Self { metadata })
    }
}

/// What a change to the definitions says of the kinds.
#[expect(clippy::needless_pass_by_value, reason = "to fit `Follower::wrap`")]
pub fn kinds(change: Change<Definition>) -> WatchedChange {
    let exists = |kind: PolicyKind| {
        let names_it = |key: &Key| key.name == kind.definition;
        let exists = match &change {
            Change::Apply(definition) => names_it(definition.key()).then_some(true)?,
            Change::Delete(key) => names_it(key).then_some(false)?,
            Change::Replace(all) => all.iter().map(Object::key).any(names_it),
        };
        Some((kind, exists))
    };
    WatchedChange::Kinds(PolicyKind::ALL.into_iter().filter_map(exists).collect())
}

/// Runs until its task is aborted.
pub async fn follow(mut follower: Follower<Definition>) {
    let mut warned = false;
    loop {
        match follower.reflector.next().await {
            Observation::Failed(Some(error)) if error.status() == Some(StatusCode::FORBIDDEN) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(
                        "RBAC forbids watching customresourcedefinitions, so the agent polls for other \
                         kinds of policy, with more requests. Give it the Helm chart's ClusterRole"
                    );
                }
                poll(&mut follower, Instant::now() + long_time()).await;
                follower.reflector.list_again();
            }
            observation => follower.pass_on(observation).await,
        }
    }
}

async fn poll(follower: &mut Follower<Definition>, until: Instant) {
    loop {
        let requested = Instant::now();
        let pause = match discovery::policy_kinds(&follower.reflector.connection).await {
            Ok(served) => {
                let kinds = PolicyKind::ALL.map(|kind| (kind, served.contains(&kind)));
                follower
                    .send(FollowerEvent::Change(WatchedChange::Kinds(kinds.into())))
                    .await;
                follower.send(FollowerEvent::Proof(requested)).await;
                let timing = &mut follower.reflector.timing;
                timing.saw_end(Duration::ZERO);
                Duration::from_secs(timing.short_seconds(requested.elapsed()).into())
            }
            Err(error) => {
                let pause = follower.reflector.timing.back_off(error.retry_after());
                follower.send(FollowerEvent::Failed(Some(error))).await;
                pause
            }
        };
        if requested >= until {
            return;
        }
        sleep(pause).await;
    }
}

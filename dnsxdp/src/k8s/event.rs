//! What a source of objects sends to the agent.

use std::time::Instant;

use super::objects::{Change, ClusterDns, EndpointSlice, PolicyChange, Service};

/// How many events may be queued before the source waits for their reader.
pub const BACKLOG: usize = 32;

#[derive(Debug)]
pub enum Event {
    Services(Change<Service>),
    Slices(Change<EndpointSlice>),
    /// Sent before the first `Live`, and again whenever the DNS Service or its slices change.
    Dns(ClusterDns),
    Policy(PolicyChange),
    /// The events before this one hold every change up to the given time. The first `Live` comes
    /// once everything has been listed.
    Live(Instant),
}

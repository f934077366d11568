//! Parsers of the flags' values.

use std::net::{AddrParseError, IpAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;

use crate::hooks::{HostClients, PodHook};
use crate::k8s::{ChurnLimit, OtherPolicies};
use crate::logging::Format;
use crate::policy::Clients;
use crate::upstream::Deny;
use crate::zone::{self, Level};

const NAMESPACE_RULE: &str =
    "a namespace's name has up to 63 lower-case letters, digits and dashes";

type Parsed<T> = Result<T, &'static str>;

/// A flag's possible values: the spelling of each, what it stands for, and its help.
type Choices<T> = &'static [(&'static str, T, &'static str)];

#[rustfmt::skip]
pub const LEVELS: Choices<Level> = &[
    ("pod-a", Level::PodA, "A records of the pods behind headless Services"),
    ("headless", Level::Headless, "Also their AAAA and PTR, and A, AAAA and SRV of the headless Services themselves"),
    ("cluster", Level::Cluster, "Also ClusterIP Services, and NXDOMAIN for names that don't exist"),
    ("all", Level::All, "Also what the cluster's DNS has said of other names that recur"),
];
#[rustfmt::skip]
pub const CLIENTS: Choices<Clients> = &[
    ("all", Clients::All, "Every pod, unless it or its namespace is labelled dnsxdp/enabled=false"),
    ("opt-in", Clients::OptIn, "Only pods labelled dnsxdp/enabled=true, themselves or through their namespace"),
];
#[rustfmt::skip]
pub const OTHER_POLICIES: Choices<OtherPolicies> = &[
    ("respect", OtherPolicies::Respect, "Don't answer a pod that such a policy might keep from the cluster's DNS"),
    ("ignore", OtherPolicies::Ignore, "Don't read them, and so answer pods that they would refuse"),
];
#[rustfmt::skip]
pub const POD_HOOKS: Choices<PodHook> = &[
    ("tc", PodHook::Tc, "tc ingress, which costs a pod's other traffic next to nothing"),
    ("xdp", PodHook::Xdp, "Generic XDP, which slows a pod's other traffic"),
];
#[rustfmt::skip]
pub const HOST_CLIENTS: Choices<HostClients> = &[
    ("auto", HostClients::Auto, "While the node has such pods, and each of them may be answered"),
    ("off", HostClients::Off, "Never"),
];
#[rustfmt::skip]
pub const DENIALS: Choices<Deny> = &[
    ("confirmed", Deny::Confirmed, "Only names that recur, once the cluster's DNS has denied them"),
    ("deduced", Deny::Deduced, "Any name that no Service can own, which is wrong at first for one that the Corefile adds"),
];
pub const LOG_FORMATS: Choices<Format> = &[
    ("text", Format::Text, "For people"),
    ("json", Format::Json, "One object a line"),
];

pub fn one_of<T: Copy + Send + Sync>(choices: Choices<T>) -> impl TypedValueParser<Value = T> {
    let names = choices.iter();
    PossibleValuesParser::new(names.map(|(name, _, help)| PossibleValue::new(name).help(help)))
        .try_map(move |given| {
            let choice = choices.iter().find(|(name, ..)| *name == given);
            choice.map(|(_, value, _)| *value).ok_or("no such choice")
        })
}

/// An IPv4-mapped IPv6 address becomes the IPv4 address that packets carry.
pub fn address(text: &str) -> Result<IpAddr, AddrParseError> {
    text.parse().map(|address: IpAddr| address.to_canonical())
}

/// A name, or an address for its reverse name.
pub fn name(text: &str) -> anyhow::Result<zone::Domain> {
    match address(text) {
        Ok(address) => zone::reverse_name(address).parse(),
        Err(_) => text.parse(),
    }
}

pub fn network(text: &str) -> Parsed<IpNet> {
    let single = || text.parse::<IpAddr>().map(IpNet::from);
    let network = text.parse().or_else(|_| single());
    network.map_err(|_| "give a network such as 10.0.0.0/8, or one address")
}

pub fn namespace(text: &str) -> Parsed<String> {
    let valid = zone::is_label(text).then(|| text.to_owned());
    valid.ok_or(NAMESPACE_RULE)
}

pub fn namespace_or_blank(text: &str) -> Parsed<String> {
    match text.trim() {
        "" => Ok(String::new()),
        // `explain` takes any DNS label, and says that no such namespace exists.
        name if name.contains('_') => Err(NAMESPACE_RULE),
        name => namespace(name),
    }
}

pub fn node_name(text: &str) -> Parsed<String> {
    let name = text.trim();
    let valid = crate::k8s::is_node_name(name).then(|| name.to_owned());
    valid.ok_or("a node's name has up to 253 lower-case letters, digits, dashes and dots")
}

/// The lease is renewed when a watch ends, and the shortest watch lasts a second.
pub fn max_stale(text: &str) -> Parsed<Duration> {
    duration(text, &(Duration::from_secs(2)..=Duration::from_hours(24)))
        .ok_or("expected a time from 2s to 24h, with its unit, such as 30s or 5m")
}

pub fn churn_limit(text: &str) -> Parsed<ChurnLimit> {
    const UNITS: [(&str, usize); 4] = [("", 1), ("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30)];
    if text.trim() == "off" {
        return Ok(ChurnLimit::Off);
    }
    let size = text.trim().strip_suffix('B').unwrap_or(text.trim());
    let bytes = UNITS.into_iter().find_map(|(unit, factor)| {
        let count: usize = size.strip_suffix(unit)?.trim_end().parse().ok()?;
        count.checked_mul(factor)
    });
    (bytes
        .filter(|bytes| *bytes >= 1 << 10)
        .map(ChurnLimit::BytesPerMinute))
    .ok_or("expected off, or a whole size of at least 1KiB, such as 512KiB or 4MiB")
}

pub fn audit_interval(text: &str) -> Parsed<Duration> {
    let range = Duration::from_millis(100)..=Duration::from_hours(1);
    duration(text, &range).ok_or("expected a time from 100ms to 1h, with its unit, such as 10s")
}

fn duration(text: &str, range: &RangeInclusive<Duration>) -> Option<Duration> {
    let duration = humantime::parse_duration(text).ok();
    duration.filter(|duration| range.contains(duration))
}

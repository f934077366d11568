//! Names as the zone spells them: lower case, dotted, without a final dot.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Result, ensure};
use compact_str::{CompactString, ToCompactString};
use hickory_proto::rr::Name;

use crate::k8s::objects::Key;

/// The most characters in a label.
pub const MAX_LABEL: usize = 63;
/// The most characters in a dotted name, which then takes 255 bytes in a packet.
pub const MAX_NAME: usize = 253;

/// Whether `text` is one label that the zone can hold.
pub fn is_label(text: &str) -> bool {
    (1..=MAX_LABEL).contains(&text.len())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

/// The label of an endpoint that is named after its address, such as `10-0-0-1`.
pub fn dashed(address: IpAddr) -> CompactString {
    let text = address.to_compact_string();
    let dash = |c| if matches!(c, '.' | ':') { '-' } else { c };
    let mut label: CompactString = text.chars().map(dash).collect();
    if label.ends_with('-') {
        label.push('0');
    }
    label
}

/// The address whose [`dashed`] label this is.
pub(super) fn undashed(label: &str) -> Option<IpAddr> {
    if !label.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit()) {
        return None;
    }
    [".", ":"].into_iter().find_map(|separator| {
        let address = label.replace('-', separator).parse().ok()?;
        (dashed(address) == label).then_some(address)
    })
}

/// The name that a PTR query for `address` asks for.
pub fn reverse_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => {
            let [a, b, c, d] = address.octets();
            format!("{d}.{c}.{b}.{a}.in-addr.arpa")
        }
        IpAddr::V6(address) => {
            let bytes = address.octets().into_iter().rev();
            let nibbles = bytes.fold(String::new(), |mut name, byte| {
                let _ = write!(name, "{:x}.{:x}.", byte & 0xf, byte >> 4);
                name
            });
            nibbles + "ip6.arpa"
        }
    }
}

/// The address whose [`reverse_name`] this is.
pub fn address_of_reverse(name: &str) -> Option<IpAddr> {
    let parsed = Name::from_ascii(format!("{name}.")).ok()?;
    let address = parsed.parse_arpa_name().ok()?.addr();
    (reverse_name(address) == name).then_some(address)
}

/// Checks a name that a person or a server gave, and brings it into the zone's spelling.
fn normalize(text: &str) -> Result<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    ensure!(
        name.len() <= MAX_NAME,
        "a name has at most {MAX_NAME} characters, and this one has {}",
        name.len()
    );
    ensure!(
        name.split('.').all(is_label),
        "{text:?} is no DNS name: use labels of 1 to {MAX_LABEL} letters, digits, '-' or '_', joined by dots"
    );
    Ok(name)
}

/// What `name` has before `.suffix`.
fn before<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix)?.strip_suffix('.')
}

/// A whole name, such as the cluster's domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Domain(String);

impl Domain {
    /// The domain of a cluster that chose no other.
    pub fn cluster_local() -> Self {
        Self("cluster.local".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `name`, in the zone's spelling, is this domain or lies under it.
    pub fn contains(&self, name: &str) -> bool {
        name == self.0 || before(name, &self.0).is_some()
    }

    /// What `name` has before this domain, if it is a legal name under it.
    pub fn stem_of(&self, name: &str) -> Option<Stem> {
        before(name, &self.0)?.parse().ok()
    }

    /// The whole names that a person may mean by this one, in a cluster with `domain`. It may be
    /// whole already, or end at `svc` or at the namespace.
    pub fn readings(&self, domain: &Self) -> Vec<Self> {
        let last = self.0.rsplit('.').next();
        let is_whole = domain.contains(&self.0) || self.contains(&domain.0);
        let middles: &[&str] = match last {
            Some("svc") if !is_whole => &["."],
            _ if is_whole || last == Some("arpa") || self.0.contains(".svc.") => &[],
            _ => &[".", ".svc."],
        };
        let longer = middles
            .iter()
            .filter_map(|middle| format!("{self}{middle}{domain}").parse().ok());
        std::iter::once(self.clone()).chain(longer).collect()
    }

    /// The whole name of `stem`.
    pub fn qualify(&self, stem: &Stem) -> String {
        format!("{stem}.{self}")
    }
}

impl FromStr for Domain {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        normalize(text).map(Self)
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A name without the cluster's domain, such as `web-0.nginx.default.svc`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stem(String);

impl Stem {
    /// The stem with these labels before a Service's own, if all are legal.
    pub fn under(service: &Key, labels: &[&str]) -> Option<Self> {
        let own = [service.name.as_str(), &service.namespace, "svc"];
        let all = || labels.iter().chain(&own);
        let mut stem = String::with_capacity(all().map(|label| label.len() + 1).sum());
        for label in all() {
            if !is_label(label) {
                return None;
            }
            stem.push_str(label);
            stem.push('.');
        }
        stem.pop();
        Some(Self(stem))
    }

    /// The Service that this stem is or lies under, and the labels before the Service's.
    pub fn split_service(&self) -> Option<(Key, Option<&str>)> {
        let mut labels = before(&self.0, "svc")?.rsplitn(3, '.');
        let (namespace, name) = (labels.next()?, labels.next()?);
        Some((Key::new(namespace, name), labels.next()))
    }

    /// Whether only a Service can make this name exist. CoreDNS answers the others by itself.
    pub fn is_deniable(&self) -> bool {
        match self.last_labels(1).as_str() {
            "pod" | "dns" | "dns-version" => false,
            // CoreDNS answers every name that starts with `ns.dns.<domain>`.
            _ if self.0.starts_with("ns.dns.") => false,
            "svc" => self.split_service().is_some(),
            _ => true,
        }
    }

    /// The stem's last `count` labels, or all if it has fewer.
    #[must_use]
    pub fn last_labels(&self, count: usize) -> Self {
        let cut = self.0.rmatch_indices('.').nth(count.saturating_sub(1));
        Self(self.0[cut.map_or(0, |(dot, _)| dot + 1)..].to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Stem {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        normalize(text).map(Self)
    }
}

impl fmt::Display for Stem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

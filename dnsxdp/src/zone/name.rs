//! Names as the zone spells them: lower case, dotted, without a final dot.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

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

    /// Whether `name`, in the zone's spelling, is this one or lies under it.
    pub fn contains(&self, name: &str) -> bool {
        name == self.0 || before(name, &self.0).is_some()
    }

    /// What `name` has before this domain, if it lies under it.
    pub fn stem_of(&self, name: &Self) -> Option<Stem> {
        before(&name.0, &self.0).map(|stem| Stem(stem.to_owned()))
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

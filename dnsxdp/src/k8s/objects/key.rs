//! The identity of an object.

use std::{fmt, str::FromStr};

use compact_str::CompactString;
use serde::Deserialize;

/// The namespace and name that identify an object within its kind.
///
/// It deserializes from an object's `metadata`. As with `kubectl apply`, a missing namespace is
/// `default`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(from = "Metadata")]
pub struct Key {
    pub namespace: CompactString,
    pub name: CompactString,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub(super) fn or_default_namespace(
        namespace: Option<CompactString>,
        name: CompactString,
    ) -> Self {
        let namespace = namespace
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or(CompactString::const_new("default"));
        Self { namespace, name }
    }
}

#[derive(Deserialize)]
#[serde(expecting = "metadata with a name")]
struct Metadata {
    namespace: Option<CompactString>,
    name: CompactString,
}

impl From<Metadata> for Key {
    fn from(metadata: Metadata) -> Self {
        Self::or_default_namespace(metadata.namespace, metadata.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A manifest can put anything in a name, and keys end up in logs and on terminals.
        write!(
            f,
            "{}/{}",
            self.namespace.escape_debug(),
            self.name.escape_debug()
        )
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let legal = |part: &str| {
            (1..=253).contains(&part.len())
                && part
                    .bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        match text.split_once('/') {
            Some((namespace, name)) if legal(namespace) && legal(name) => {
                Ok(Self::new(namespace, name))
            }
            _ => Err("expected NAMESPACE/NAME in lower case, such as kube-system/kube-dns"),
        }
    }
}

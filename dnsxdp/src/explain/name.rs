//! What a person asks for, and the shapes of the cluster's names.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Result, anyhow};
use hickory_proto::rr::Name;

use crate::k8s::objects::Key;
use crate::zone::{Domain, reverse_name};

#[derive(Clone, Debug)]
pub enum Subject {
    /// As a program would pass it to its resolver. A final dot makes it absolute.
    Name {
        name: Domain,
        absolute: bool,
    },
    Pod(PodName),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name { name, .. } => write!(f, "{name}"),
            Self::Pod(pod) => write!(f, "pod/{}", pod.name),
        }
    }
}

impl FromStr for Subject {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('/') {
            return text.parse().map(Self::Pod);
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return format!("{}.", reverse_name(address)).parse();
        }
        Ok(Self::Name {
            name: text.parse()?,
            absolute: text.ends_with('.'),
        })
    }
}

/// `pod/NAME` or `pod/NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct PodName {
    namespace: Option<String>,
    name: String,
}

impl PodName {
    pub fn key(&self, default_namespace: &str) -> Key {
        Key::new(
            self.namespace.as_deref().unwrap_or(default_namespace),
            &self.name,
        )
    }
}

impl FromStr for PodName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || anyhow!("expected pod/NAME or pod/NAMESPACE/NAME, in lower case");
        let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            ["pod" | "pods" | "po", name] => (None, name),
            ["pod" | "pods" | "po", namespace, name] => (Some(namespace), name),
            _ => return Err(wrong()),
        };
        let key = format!("{}/{name}", namespace.unwrap_or("default"));
        key.parse::<Key>().map_err(|_| wrong())?;
        Ok(Self {
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        })
    }
}

/// A name under a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub part: Part,
    pub service: Key,
}

/// What stands before `<service>.<namespace>.svc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Host(String),
    /// Without their underscores.
    Port {
        name: String,
        protocol: String,
    },
}

impl Part {
    pub fn from_labels(labels: &[&str]) -> Option<Self> {
        match labels {
            [] => Some(Self::Whole),
            [host] => Some(Self::Host((*host).to_owned())),
            [name, protocol] => Some(Self::Port {
                name: name.strip_prefix('_')?.to_owned(),
                protocol: protocol.strip_prefix('_')?.to_owned(),
            }),
            _ => None,
        }
    }
}

impl ServiceName {
    /// Reads `[part.]service.namespace`.
    pub fn from_labels(labels: &[&str]) -> Option<Self> {
        let [part @ .., service, namespace] = labels else {
            return None;
        };
        Some(Self {
            part: Part::from_labels(part)?,
            service: Key::new(namespace, service),
        })
    }

    /// Reads a whole name.
    pub fn parse(name: &str, domain: &Domain) -> Option<Self> {
        let stem = name.strip_suffix(domain.as_str())?.strip_suffix(".svc.")?;
        Self::from_labels(&stem.split('.').collect::<Vec<_>>())
    }

    pub fn host(host: &str, service: &Key) -> Self {
        Self {
            part: Part::Host(host.to_owned()),
            service: service.clone(),
        }
    }

    pub fn stem(&self) -> String {
        let Key { namespace, name } = &self.service;
        match &self.part {
            Part::Whole => format!("{name}.{namespace}.svc"),
            Part::Host(host) => format!("{host}.{name}.{namespace}.svc"),
            Part::Port {
                name: port,
                protocol,
            } => format!("_{port}._{protocol}.{name}.{namespace}.svc"),
        }
    }

    pub fn whole(&self, domain: &Domain) -> String {
        format!("{}.{domain}", self.stem())
    }
}

/// The address that a reverse name stands for.
pub fn reversed(name: &str) -> Option<IpAddr> {
    let network = Name::from_ascii(format!("{name}."))
        .ok()?
        .parse_arpa_name()
        .ok()?;
    (network.prefix_len() == network.max_prefix_len()).then(|| network.addr())
}

/// The address that a dashed label stands for.
pub fn undashed(label: &str) -> Option<IpAddr> {
    let v4 = label
        .replace('-', ".")
        .parse::<Ipv4Addr>()
        .map(IpAddr::from);
    v4.or_else(|_| {
        label
            .replace('-', ":")
            .parse::<Ipv6Addr>()
            .map(IpAddr::from)
    })
    .ok()
}

/// Splits `web-2` into `web` and 2.
pub fn numbered(name: &str) -> Option<(&str, i32)> {
    let (stem, digits) = name.rsplit_once('-')?;
    let number: i32 = digits.parse().ok()?;
    (!stem.is_empty() && number.to_string() == digits).then_some((stem, number))
}

/// The candidate that `wrong` is most likely a slip for.
pub fn nearest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = (wrong.len() / 4).clamp(1, 3);
    let scored = candidates
        .into_iter()
        .map(|right| (strsim::osa_distance(wrong, right), right));
    let (_, right) = scored
        .filter(|(distance, _)| (1..=allowed).contains(distance))
        .min()?;
    Some(right)
}

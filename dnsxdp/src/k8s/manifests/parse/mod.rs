//! From the bytes of a file to objects. It does no I/O.
//!
//! YAML is rewritten as JSON with every value on its original line. From there on, a manifest takes
//! the same path as a reply of the API server, and an error's line is the line in the file.

mod documents;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::path::Path;

use compact_str::CompactString;
use serde::Deserialize;
use serde_json::Value;

use crate::k8s::objects::{EndpointSlice, Labels, Object, Service, decode, printable};
use documents::Document;

/// How deep maps and lists may nest.
const MAX_DEPTH: usize = 100;
/// How many flaws of a file are described. All are counted.
const MAX_FLAWS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// YAML or JSON.
    Any,
    /// JSON only. A slip in JSON is often YAML that means something else.
    Json,
}

/// Something wrong in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// From 1.
    pub line: usize,
    pub cause: String,
}

/// The Services and slices of one file.
#[derive(Debug, Default, PartialEq)]
pub struct Manifest {
    /// Each with its own labels.
    pub services: Vec<(Service, Labels)>,
    pub slices: Vec<EndpointSlice>,
    /// The first of the objects that are of no use as they stand.
    pub flaws: Vec<Fault>,
    pub flaw_count: u64,
}

pub fn manifest(bytes: Vec<u8>, format: Format) -> Result<Manifest, Fault> {
    let json = text::to_json(bytes, format)?;
    let mut manifest = Manifest::default();
    documents::for_each(&json, |document| manifest.add(&document))?;
    Ok(manifest)
}

/// The objects of all kinds, whole.
pub fn values(bytes: Vec<u8>, format: Format) -> Result<Vec<Value>, Fault> {
    let json = text::to_json(bytes, format)?;
    let mut values = Vec::new();
    documents::for_each(&json, |document| {
        let mut object =
            serde_json::Map::deserialize(document.json).map_err(|e| document.fault_at(&e))?;
        object.insert("kind".into(), document.kind.into());
        if let Some(version) = document.api_version {
            object.insert("apiVersion".into(), version.into());
        }
        values.push(object.into());
        Ok(())
    })?;
    Ok(values)
}

impl Manifest {
    fn add(&mut self, document: &Document<'_>) -> Result<(), Fault> {
        // Other groups have kinds of these names, such as Knative's Service.
        let group = document
            .api_version
            .map(|version| match version.split_once('/') {
                Some((group, _)) => group,
                None => "",
            });
        match (document.kind, group) {
            ("Service", None | Some("")) => self.add_service(document),
            ("EndpointSlice", None | Some("" | "discovery.k8s.io")) => self.add_slice(document),
            (kind, None | Some("" | "discovery.k8s.io")) => {
                let mut known = ["Service", "EndpointSlice"].into_iter();
                match known.find(|known| known.eq_ignore_ascii_case(kind)) {
                    Some(known) if known != kind => {
                        Err(document.fault(format!("the kind {kind:?} is spelt {known:?}")))
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn add_service(&mut self, document: &Document<'_>) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Labelled {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            labels: Labels,
        }
        let (service, readable) = self.read::<Service>(document)?;
        self.check_names(document, [&service.key.namespace, &service.key.name]);
        let labelled = Labelled::deserialize(document.json);
        let labels = labelled.map(|object| object.metadata.labels);
        if readable && let Err(error) = &labels {
            let key = &service.key;
            let what =
                format!("the labels of Service {key} are malformed, so --selector sees none");
            self.flaw(|| document.fault_at(error).in_context(&what));
        }
        self.services.push((service, labels.unwrap_or_default()));
        Ok(())
    }

    fn add_slice(&mut self, document: &Document<'_>) -> Result<(), Fault> {
        let (slice, readable) = self.read::<EndpointSlice>(document)?;
        let key = &slice.key;
        if readable && slice.doubtful {
            self.flaw(|| {
                document.fault(format!(
                    "EndpointSlice {key} has an address that isn't an IP address in its standard \
                     form, so the names of its Service pass"
                ))
            });
        } else if readable && slice.service.is_none() {
            self.flaw(|| {
                document.fault(format!(
                    "EndpointSlice {key} belongs to no Service; give it the label \
                     kubernetes.io/service-name"
                ))
            });
        }
        self.check_names(document, slice.service.iter().chain([&key.namespace]));
        self.slices.push(slice);
        Ok(())
    }

    /// Such an object matches no query, which would otherwise go unexplained.
    fn check_names<'a>(
        &mut self,
        document: &Document<'_>,
        names: impl IntoIterator<Item = &'a CompactString>,
    ) {
        let legal = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let illegal =
            |name: &&CompactString| !(1..=63).contains(&name.len()) || !name.bytes().all(legal);
        if let Some(name) = names.into_iter().find(illegal) {
            self.flaw(|| {
                document.fault(format!(
                    "{name:?} can't name a Service or namespace, so this {} gives no records; use \
                     up to 63 lower-case letters, digits and dashes",
                    document.kind
                ))
            });
        }
    }

    /// The object and `true`, or its stand-in and `false`. Without a name there is no telling which
    /// answers it affects, so that breaks the file.
    fn read<T: Object>(&mut self, document: &Document<'_>) -> Result<(T, bool), Fault> {
        let malformed = match decode(document.json) {
            Ok(object) => return Ok((object, true)),
            Err(malformed) => *malformed,
        };
        let fault = |what: String| document.fault_at(&malformed.cause).in_context(&what);
        let kind = document.kind;
        let Some(stand_in) = malformed.stand_in else {
            return Err(fault(format!("can't read the name of this {kind}")));
        };
        let key = stand_in.key();
        self.flaw(|| fault(format!("{kind} {key} is malformed, so its names pass")));
        Ok((stand_in, false))
    }

    /// Lazy, because finding a line takes a pass over the file.
    fn flaw(&mut self, describe: impl FnOnce() -> Fault) {
        self.flaw_count += 1;
        if self.flaws.len() < MAX_FLAWS {
            self.flaws.push(describe());
        }
    }
}

impl Fault {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }

    fn in_context(self, what: &str) -> Self {
        Self::new(self.line, format!("{what}: {}", self.cause))
    }

    /// For an error in JSON that starts on `first_line`.
    fn from_json(first_line: usize, error: &serde_json::Error) -> Self {
        let text = error.to_string();
        let position = format!(" at line {} column {}", error.line(), error.column());
        let cause = text.strip_suffix(&position).unwrap_or(&text);
        Self::new(first_line + error.line().saturating_sub(1), cause)
    }

    pub fn in_file(&self, path: &Path) -> String {
        format!(
            "{}, line {}: {}",
            shown(path),
            self.line,
            printable(&self.cause)
        )
    }
}

/// A path, fit for a log.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// The line that `offset` is on.
fn line_at(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count()
}

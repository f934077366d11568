//! Finds the Kubernetes objects in a series of JSON values, taking lists apart.

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::fault::{Fault, line_at};

/// One Kubernetes object, still as JSON.
pub struct Document<'a> {
    pub kind: &'a str,
    pub api_version: Option<&'a str>,
    pub json: &'a RawValue,
    /// The whole text, which `json` is a part of.
    file: &'a str,
}

impl Document<'_> {
    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(self.line(), cause)
    }

    /// Places an error from deserializing `json` in the file.
    pub fn fault_at(&self, error: &serde_json::Error) -> Fault {
        Fault::from_json(self.line(), error)
    }

    fn line(&self) -> usize {
        let offset = self.json.get().as_ptr().addr() - self.file.as_ptr().addr();
        line_at(self.file, offset)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    #[serde(borrow)]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    api_version: Option<Cow<'a, str>>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
    metadata: Option<IgnoredAny>,
    spec: Option<IgnoredAny>,
    endpoints: Option<IgnoredAny>,
}

/// Calls `take` with each object in `file`, in order.
pub fn for_each(
    file: &str,
    mut take: impl FnMut(Document<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for json in serde_json::Deserializer::from_str(file).into_iter::<&RawValue>() {
        let document = Document {
            kind: "",
            api_version: None,
            json: json.map_err(|error| Fault::from_json(1, &error))?,
            file,
        };
        if !document.json.get().starts_with(['{', '[', 'n']) {
            return Err(document.fault("expected a Kubernetes object, with `kind` and `metadata`"));
        }
        visit(&document, &mut take)?;
    }
    Ok(())
}

/// Descends into lists. `found` carries the kind and version that its enclosing list implies, if
/// any.
fn visit(
    found: &Document<'_>,
    take: &mut impl FnMut(Document<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let text = found.json.get();
    if text.starts_with('[') {
        let items = Vec::<&RawValue>::deserialize(found.json).map_err(|e| found.fault_at(&e))?;
        let mut items = items.into_iter();
        return items.try_for_each(|json| visit(&Document { json, ..*found }, take));
    }
    if !text.starts_with('{') {
        return Ok(());
    }
    let header = Header::deserialize(found.json).map_err(|error| {
        let mut fault = found.fault_at(&error);
        if fault.cause.starts_with("duplicate field") {
            fault.cause += "; is a `---` missing between two objects?";
        }
        fault
    })?;
    let document = Document {
        kind: header.kind.as_deref().unwrap_or(found.kind),
        api_version: header.api_version.as_deref().or(found.api_version),
        ..*found
    };

    if document.kind.is_empty() {
        // A chart's values and other documents without a kind are skipped. But kubectl writes
        // `kind` after `items` and `endpoints`, so this is also what a dump looks like that was cut
        // short.
        let content = header.spec.is_some() || header.endpoints.is_some();
        let versioned = header.api_version.is_some();
        let named = header.metadata.is_some();
        if (versioned && (content || named || header.items.is_some())) || (named && content) {
            return Err(document.fault("this object has no `kind`; is the file cut short?"));
        }
        return Ok(());
    }
    match (document.kind.strip_suffix("List"), header.items) {
        // The items of a `ServiceList`, as the API sends it, have no kind of their own.
        (Some(kind), Some(json)) => {
            let api_version = document.api_version.filter(|_| !kind.is_empty());
            let items = Document {
                kind,
                api_version,
                json,
                file: found.file,
            };
            if !json.get().starts_with('[') {
                return Err(items.fault("`items` must be a list"));
            }
            visit(&items, take)
        }
        (Some(""), None) => Ok(()),
        _ => take(document),
    }
}

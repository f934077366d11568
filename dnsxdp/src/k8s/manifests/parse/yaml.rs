//! Rewrites YAML as JSON in one pass, line for line.
//!
//! No tree is built, so a dump of a whole cluster takes little more memory than its text.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    iter,
};

use granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Tag};
use serde_json::value::RawValue;

use super::{Fault, MAX_DEPTH, text::too_deep};

/// How much text anchors, aliases and merge keys may copy in one file.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// Kubernetes takes only text in these fields and maps, so `name: no` and `version: 2` are text.
const TEXT_FIELDS: [&str; 3] = ["name", "namespace", "hostname"];
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "selector", "matchLabels"];

pub fn to_json(text: &str) -> Result<String, Fault> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut writer = Writer {
        json: String::with_capacity(text.len()),
        line: 1,
        ..Writer::default()
    };
    for step in Parser::new_from_str_with_options(text, options) {
        let (event, span) = step.map_err(|error| syntax(text, &error))?;
        writer.write(event, span.start.line())?;
    }
    Ok(writer.json)
}

fn syntax(text: &str, error: &ScanError) -> Fault {
    let line = error.marker().line().max(1);
    if error.info().contains("recursion limit") {
        return too_deep(line);
    }
    let mut fault = Fault::new(line, error.info());
    if text
        .lines()
        .nth(line - 1)
        .is_some_and(|line| line.contains("{{"))
    {
        fault.cause += TEMPLATE;
    }
    fault
}

const TEMPLATE: &str = "; if this is a template, render it first (`helm template`)";

#[derive(Default)]
struct Writer<'a> {
    json: String,
    /// The line that `json` ends on.
    line: usize,
    open: Vec<Collection<'a>>,
    /// The JSON of each anchored node, on one line.
    anchors: HashMap<usize, String>,
    copied: usize,
}

struct Collection<'a> {
    is_map: bool,
    /// Where it starts in the JSON.
    start: usize,
    anchor: usize,
    /// The keys and values so far.
    nodes: usize,
    /// In a map, the last key.
    key: Cow<'a, str>,
    /// It has the merge key, `<<`.
    merges: bool,
}

impl<'a> Writer<'a> {
    fn write(&mut self, event: Event<'a>, line: usize) -> Result<(), Fault> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                let tagged_text = tag.as_deref().and_then(Tag::core_suffix) == Some("str");
                self.scalar(value, plain && !tagged_text, anchor_id, line)
            }
            Event::MappingStart { anchor_id, .. } => self.begin(true, anchor_id, line),
            Event::SequenceStart { anchor_id, .. } => self.begin(false, anchor_id, line),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, line),
            Event::DocumentEnd { .. } => {
                self.json.push(' ');
                self.anchors.clear();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Writes what goes before a node, and tells whether that node is a key.
    fn next_node(&mut self, line: usize) -> bool {
        let mut is_key = false;
        if let Some(parent) = self.open.last_mut() {
            is_key = parent.is_map && parent.nodes % 2 == 0;
            if parent.is_map && !is_key {
                self.json.push(':');
            } else if parent.nodes > 0 {
                self.json.push(',');
            }
            parent.nodes += 1;
        }
        let missing = line.saturating_sub(self.line);
        self.json.extend(iter::repeat_n('\n', missing));
        self.line += missing;
        is_key
    }

    fn scalar(
        &mut self,
        value: Cow<'a, str>,
        plain: bool,
        anchor: usize,
        line: usize,
    ) -> Result<(), Fault> {
        // An empty value is reported where the next token is.
        let is_key = self.next_node(if value.is_empty() { 0 } else { line });
        let start = self.json.len();
        match literal(&value).filter(|_| plain && !is_key) {
            Some(word) if word == "null" || !self.wants_text() => self.json.push_str(word),
            _ => quote(&mut self.json, &value),
        }
        if is_key && let Some(map) = self.open.last_mut() {
            map.merges |= plain && value == "<<";
            map.key = value;
        }
        self.remember(anchor, start)
    }

    fn wants_text(&self) -> bool {
        let mut keys = self.open.iter().rev().map(|outer| outer.key.as_ref());
        keys.next().is_some_and(|key| TEXT_FIELDS.contains(&key))
            || keys.next().is_some_and(|key| TEXT_MAPS.contains(&key))
    }

    fn begin(&mut self, is_map: bool, anchor: usize, line: usize) -> Result<(), Fault> {
        if self.next_node(line) {
            return Err(Fault::new(line, format!("a key must be text{TEMPLATE}")));
        }
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep(line));
        }
        self.open.push(Collection {
            is_map,
            start: self.json.len(),
            anchor,
            nodes: 0,
            key: Cow::Borrowed(""),
            merges: false,
        });
        self.json.push(if is_map { '{' } else { '[' });
        Ok(())
    }

    fn end(&mut self) -> Result<(), Fault> {
        let Some(ended) = self.open.pop() else {
            return Ok(());
        };
        self.json.push(if ended.is_map { '}' } else { ']' });
        if ended.merges {
            self.charge(self.json.len() - ended.start)?;
            let written = self.json.split_off(ended.start);
            let merged = merge(&written)
                .map_err(|_| Fault::new(self.line, "`<<` takes a map, or a list of maps"))?;
            // The entries have moved, so all of them count as on the map's first line.
            self.json.extend(merged.split('\n'));
            self.json.extend(written.matches('\n'));
        }
        self.remember(ended.anchor, ended.start)
    }

    fn alias(&mut self, anchor: usize, line: usize) -> Result<(), Fault> {
        let is_key = self.next_node(line);
        self.charge(self.anchors.get(&anchor).map_or(0, String::len))?;
        match self.anchors.get(&anchor) {
            None => Err(Fault::new(line, "an alias can't be part of its own anchor")),
            Some(node) if is_key && !node.starts_with('"') => {
                Err(Fault::new(line, "a key must be text"))
            }
            Some(node) => {
                self.json.push_str(node);
                Ok(())
            }
        }
    }

    fn remember(&mut self, anchor: usize, start: usize) -> Result<(), Fault> {
        /// About what an entry of the table takes.
        const OVERHEAD: usize = 64;
        if anchor != 0 {
            self.charge(self.json.len() - start + OVERHEAD)?;
            let node = self.json[start..].replace('\n', "");
            self.anchors.insert(anchor, node);
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.copied += bytes;
        if self.copied > MAX_COPIED_BYTES {
            let limit = MAX_COPIED_BYTES >> 20;
            let cause = format!("aliases expand to over {limit} MiB, which is the limit");
            return Err(Fault::new(self.line, cause));
        }
        Ok(())
    }
}

/// The JSON for a plain scalar that isn't text. Booleans are those of YAML 1.1, as for kubectl.
/// Fractions stay text: Kubernetes has none outside quantities, which may be text.
fn literal(plain: &str) -> Option<&str> {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Some("null"),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => {
            Some("true")
        }
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => {
            Some("false")
        }
        "0" => Some(plain),
        _ => {
            let digits = plain.strip_prefix('-').unwrap_or(plain);
            let decimal = matches!(digits.as_bytes(), [b'1'..=b'9', ..]);
            (decimal && plain.parse::<i64>().is_ok()).then_some(plain)
        }
    }
}

fn quote(json: &mut String, text: &str) {
    if text
        .bytes()
        .any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
    {
        json.push_str(&serde_json::Value::from(text).to_string());
    } else {
        json.extend(["\"", text, "\""]);
    }
}

/// Resolves `<<` in a map: its own keys win, then those of the earlier of the merged maps.
fn merge(map: &str) -> serde_json::Result<String> {
    type Entries<'a> = BTreeMap<String, &'a RawValue>;
    let mut own: Entries<'_> = serde_json::from_str(map)?;
    let merged: Vec<Entries<'_>> = match own.remove("<<").map(RawValue::get) {
        Some(list) if list.starts_with('[') => serde_json::from_str(list)?,
        Some(one) => vec![serde_json::from_str(one)?],
        None => Vec::new(),
    };
    for (key, value) in merged.into_iter().flatten() {
        own.entry(key).or_insert(value);
    }
    serde_json::to_string(&own)
}

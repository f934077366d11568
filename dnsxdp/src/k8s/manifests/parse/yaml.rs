//! Writes what `serde-saphyr` reads as JSON, with each value on its original line.
//!
//! No tree is built, so a dump of a whole cluster takes little more memory than its text.

use std::{cell::RefCell, fmt, panic, rc::Rc, thread};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{
    DefaultMessageFormatter, DuplicateKeyPolicy, Error, MessageFormatter, NonFiniteFloatPolicy,
    Options, Spanned, budget::BudgetBreach,
};

use super::fault::{Fault, MAX_DEPTH};

/// How many values the aliases of one file may copy. A short value, such as an address, takes about
/// 300 bytes once it is a record, so a limit on text alone wouldn't bound the agent's memory.
const MAX_COPIED_VALUES: usize = 200_000;
/// How much more text than the file's own its values may hold.
const MAX_COPIED_BYTES: usize = 16 << 20;
/// `serde-saphyr` recurses, and in a debug build [`MAX_DEPTH`] levels overflow a thread's usual 2
/// MiB.
const STACK_BYTES: usize = 8 << 20;

/// Kubernetes takes only text in these fields and maps, so `name: no` and `version: 2` are text.
const TEXT_FIELDS: [&str; 3] = ["name", "namespace", "hostname"];
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "selector", "matchLabels"];

thread_local! {
    /// `serde-saphyr` reads documents and [`Spanned`] values through `Deserialize`, which can't be
    /// handed a writer.
    static WRITER: RefCell<Writer> = RefCell::default();
}

pub fn to_json(yaml: String) -> Result<String, Fault> {
    let reader = thread::Builder::new().stack_size(STACK_BYTES);
    match reader.spawn(|| transcode(yaml)) {
        Ok(reader) => reader
            .join()
            .unwrap_or_else(|why| panic::resume_unwind(why)),
        Err(error) => Err(Fault::new(
            1,
            format!("can't start a thread to read YAML: {error}"),
        )),
    }
}

fn transcode(yaml: String) -> Result<String, Fault> {
    let yaml = Rc::new(yaml);
    WRITER.set(Writer {
        json: Vec::with_capacity(yaml.len()),
        yaml: Rc::clone(&yaml),
        line: 1,
        copied_values: 0,
    });
    let read = serde_saphyr::from_multiple_with_options::<Document>(&yaml, options(yaml.len()));
    let writer = WRITER.take();
    read.map_err(|error| fault(&yaml, &error, writer.line))?;
    Ok(String::from_utf8(writer.json).expect("serde_json writes UTF-8"))
}

fn options(file_bytes: usize) -> Options {
    // A copied value is up to three of the parser's events: its key, its start and its end.
    let copied_events = 3 * MAX_COPIED_VALUES;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_recorded_anchor_events: copied_events,
            max_recorded_anchor_bytes: MAX_COPIED_BYTES,
            max_total_scalar_bytes: file_bytes + MAX_COPIED_BYTES,
            // The limits on a file's size and on its copies bound all of these.
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_merge_keys: usize::MAX,
            max_nodes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        // This count starts anew in each document, so `Writer` keeps one for the whole file.
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: copied_events },
        // A repeated key matters only in the objects that dnsxdp reads, which report it themselves.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        emit_comments: false,
        ignore_binary_tag_for_string: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}

fn fault(yaml: &str, error: &Error, last_line: usize) -> Fault {
    let line = error.location().map(|at| at.line().try_into());
    let line = line.and_then(Result::ok).unwrap_or(last_line).max(1);
    let mut innermost = error;
    while let Error::AliasError { error, .. } = innermost {
        innermost = error;
    }
    let cause = match innermost {
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => return Fault::too_deep(line),
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => {
            return Fault::too_deep(line);
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => too_many_copies(),
        Error::RecursiveReferencesRequireWeakTypes { .. } => {
            "an alias can't be part of its own anchor".into()
        }
        other => DefaultMessageFormatter.format_message(other).into_owned(),
    };
    match yaml.lines().nth(line - 1) {
        Some(text) if text.contains("{{") => {
            let advice = "if this is a template, render it first (`helm template`)";
            Fault::new(line, format!("{cause}; {advice}"))
        }
        _ => Fault::new(line, cause),
    }
}

fn too_many_copies() -> String {
    format!(
        "anchors and aliases expand to over {MAX_COPIED_VALUES} values or {} MiB, which is the \
         limit; write the values out, or split the file",
        MAX_COPIED_BYTES >> 20
    )
}

#[derive(Default)]
struct Writer {
    yaml: Rc<String>,
    json: Vec<u8>,
    /// The line that `json` ends on.
    line: usize,
    copied_values: usize,
}

impl Writer {
    /// Moves the JSON from `start` on down to the line of `node`, and counts `node` if it is a copy.
    fn place<T, E: de::Error>(&mut self, start: usize, node: &Spanned<T>) -> Result<(), E> {
        let line = usize::try_from(node.referenced.line()).unwrap_or_default();
        if line > self.line {
            self.json
                .splice(start..start, (self.line..line).map(|_| b'\n'));
            self.line = line;
        }
        self.copied_values += usize::from(node.referenced != node.defined);
        if self.copied_values > MAX_COPIED_VALUES {
            return Err(E::custom(too_many_copies()));
        }
        Ok(())
    }
}

fn position() -> usize {
    WRITER.with_borrow(|writer| writer.json.len())
}

fn punctuate(mark: u8) {
    WRITER.with_borrow_mut(|writer| {
        if matches!(mark, b'}' | b']') {
            writer.json.pop_if(|last| *last == b',');
        }
        writer.json.push(mark);
    });
}

fn write<E: de::Error>(scalar: &(impl Serialize + ?Sized)) -> Result<(), E> {
    WRITER.with_borrow_mut(|writer| {
        serde_json::to_writer(&mut writer.json, scalar).map_err(E::custom)
    })
}

/// Replaces the JSON from `start` on with `node` as the file spells it: `no`, or `1.10`.
fn write_as_spelt<E: de::Error>(start: usize, node: &Spanned<Written>) -> Result<(), E> {
    let yaml = WRITER.with_borrow_mut(|writer| {
        writer.json.truncate(start);
        Rc::clone(&writer.yaml)
    });
    let span = node.defined.span();
    let spelling = || {
        let rest = yaml.get(usize::try_from(span.byte_offset()?).ok()?..)?;
        rest.get(..usize::try_from(span.byte_len()?).ok()?)
    };
    write(spelling().ok_or_else(|| E::custom("this value must be text; put it in quotes"))?)
}

/// A document that has gone to the writer.
struct Document;

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let start = position();
        let root = Spanned::<Written>::deserialize(deserializer)?;
        punctuate(b' ');
        WRITER.with_borrow_mut(|writer| writer.place(start, &root).map(|()| Self))
    }
}

/// A value that has gone to the writer.
enum Written {
    BooleanOrNumber,
    Other,
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Transcoder { text_map: false }.deserialize(deserializer)
    }
}

/// Sends one value, with all that it holds, to the writer.
struct Transcoder {
    /// The value's key is one of [`TEXT_MAPS`].
    text_map: bool,
}

impl<'de> DeserializeSeed<'de> for Transcoder {
    type Value = Written;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Written, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Transcoder {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Written, E> {
        write(&()).map(|()| Written::Other)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Written, E> {
        write(value).map(|()| Written::Other)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Written, E> {
        write(&value).map(|()| Written::BooleanOrNumber)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Written, E> {
        write(&value).map(|()| Written::BooleanOrNumber)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Written, E> {
        write(&value).map(|()| Written::BooleanOrNumber)
    }

    /// Kubernetes has fractions only in quantities, which may be text.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Written, E> {
        write(&format!("{value:?}")).map(|()| Written::BooleanOrNumber)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Written, A::Error> {
        punctuate(b'[');
        let mut start = position();
        while let Some(item) = list.next_element::<Spanned<Written>>()? {
            WRITER.with_borrow_mut(|writer| writer.place(start, &item))?;
            punctuate(b',');
            start = position();
        }
        punctuate(b']');
        Ok(Written::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Written, A::Error> {
        // The brace moves to the line of the first key, which is then the line of the object.
        let mut start = position();
        punctuate(b'{');
        while let Some(key) = map.next_key::<Spanned<Option<String>>>()? {
            WRITER.with_borrow_mut(|writer| writer.place(start, &key))?;
            let key = key.value.as_deref().unwrap_or("null");
            write(key)?;
            punctuate(b':');
            if self.text_map || TEXT_FIELDS.contains(&key) {
                let start = position();
                let node = map.next_value::<Spanned<Written>>()?;
                if let Written::BooleanOrNumber = node.value {
                    write_as_spelt(start, &node)?;
                }
            } else {
                let text_map = TEXT_MAPS.contains(&key);
                map.next_value_seed(Self { text_map })?;
            }
            punctuate(b',');
            start = position();
        }
        punctuate(b'}');
        Ok(Written::Other)
    }
}

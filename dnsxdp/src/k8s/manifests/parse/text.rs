//! Encodings, and the choice between JSON and YAML.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::de::IgnoredAny;

use super::{Fault, Format, MAX_DEPTH, line_at, yaml};

const BOM: char = '\u{feff}';
const NO_BREAK_SPACE: char = '\u{a0}';

/// Returns a series of valid JSON values, each on the lines that it has in the file.
pub fn to_json(bytes: Vec<u8>, format: Format) -> Result<String, Fault> {
    let text = decode(bytes);
    if let Some(offset) = memchr::memchr(0, text.as_bytes()) {
        let cause = "this isn't text; save the file as UTF-8 or UTF-16";
        return Err(Fault::new(line_at(&text, offset), cause));
    }
    if format == Format::Json || text.trim_start().starts_with(['{', '[']) {
        match syntax_error(&text) {
            None => return check_depth(text),
            // If it is too deep as well, that is the more useful thing to hear.
            Some(error) if format == Format::Json => {
                return check_depth(text).and(Err(Fault::from_json(1, &error)));
            }
            Some(_) => {}
        }
    }
    let json = yaml::to_json(&text)?;
    debug_assert!(syntax_error(&json).is_none(), "{json}");
    // Aliases can make it deeper than it was written.
    check_depth(json)
}

fn syntax_error(json: &str) -> Option<serde_json::Error> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.find_map(Result::err)
}

/// Bytes that aren't valid become U+FFFD. Names are ASCII, so that touches only comments and such.
fn decode(bytes: Vec<u8>) -> String {
    let encoding = match (Encoding::for_bom(&bytes), bytes.as_slice()) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=0x7f, 0, ..]) => UTF_16LE,
        (None, [0, 1..=0x7f, ..]) => UTF_16BE,
        (None, _) => UTF_8,
    };
    let mut text = if encoding == UTF_8 {
        String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    } else {
        encoding.decode_without_bom_handling(&bytes).0.into_owned()
    };
    // Files joined with `cat` have marks in the middle too.
    if text.contains(BOM) {
        text.retain(|character| character != BOM);
    }
    // Copied from a web page, these look like indentation but would become part of a key.
    if text.contains(NO_BREAK_SPACE) {
        text = text.replace(NO_BREAK_SPACE, " ");
    }
    text
}

fn check_depth(json: String) -> Result<String, Fault> {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for (offset, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' if depth == MAX_DEPTH => return Err(too_deep(line_at(&json, offset))),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(json)
}

pub fn too_deep(line: usize) -> Fault {
    let cause = format!("maps and lists nest over {MAX_DEPTH} deep, which is the limit");
    Fault::new(line, cause)
}

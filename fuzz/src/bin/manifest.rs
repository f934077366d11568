//! Feeds any bytes to the manifest reader.
//!
//! Beyond not crashing, hanging or exhausting memory, the reader must place every fault within the
//! file, and find the same objects in the same content written another way.
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "it uses a part of the agent's modules"
)]

// Included by path, to spare instrumenting the agent's other dependencies.
#[path = "../../../dnsxdp/src/k8s"]
mod k8s {
    pub mod objects;
}
#[path = "../../../dnsxdp/src/k8s/manifests/parse/mod.rs"]
mod parse;

use std::path::Path;

use parse::{Fault, Format, Manifest};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    let strict = parse::manifest(bytes.into(), Format::Json);
    let manifest = match parse::manifest(bytes.into(), Format::Any) {
        Ok(manifest) => manifest,
        Err(fault) => return check_fault(bytes, &fault),
    };
    for warning in &manifest.warnings {
        check_fault(bytes, warning);
    }
    if let Ok(strict) = strict {
        assert_same("strict JSON", &manifest, &strict);
    }

    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\0')
    {
        let marked = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        let utf16 = marked.flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse::manifest(utf16, Format::Any).as_ref(), Ok(&manifest));
    }

    // A repeated key gives a warning, and a tree of values would hide it.
    if manifest.warning_count == 0
        && let Ok(values) = parse::values(bytes.into(), Format::Any)
    {
        let documents: Vec<_> = values.iter().map(ToString::to_string).collect();
        let json = documents.join("\n");
        if !json.contains(['\u{feff}', '\u{a0}']) {
            let again = parse::manifest(json.into(), Format::Json);
            assert_same("as JSON", &manifest, &again.expect("it was readable"));
        }
    }
}

fn check_fault(bytes: &[u8], fault: &Fault) {
    let breaks = bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
    // The end of a file counts as a line of its own.
    assert!((1..=breaks + 2).contains(&fault.line), "{fault:?}");
    let message = fault.in_file(Path::new("file"));
    assert!(!message.contains(char::is_control), "{message:?}");
}

fn assert_same(how: &str, manifest: &Manifest, other: &Manifest) {
    assert_eq!(manifest.services, other.services, "{how}");
    assert_eq!(manifest.slices, other.slices, "{how}");
}

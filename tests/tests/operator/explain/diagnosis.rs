//! Checks on the JSON of `dnsxdp explain`.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::outcome::Outcome;

pub struct Diagnosis(pub Value);

impl Diagnosis {
    pub fn expect(mut command: Command, code: i32, causes: &[&str]) -> Result<Self> {
        let outcome = Outcome::of(command.arg("--json"))?.exits(code)?;
        let report = outcome.json()?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut found: Vec<_> = report["causes"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|cause| {
                let (code, object) = (text(&cause["code"]), &cause["object"]);
                if causes.contains(&&*code) {
                    code
                } else {
                    format!(
                        "{code} {}/{} {}",
                        text(&object["kind"]),
                        text(&object["name"]),
                        text(&cause["field"])
                    )
                }
            })
            .collect();
        // At the default level nearly every name has an AAAA query that passes.
        found.retain(|cause| !cause.starts_with("above-level "));
        found.sort();
        let mut expected = causes.to_vec();
        expected.sort_unstable();
        ensure!(
            found == expected,
            "expected {expected:?}, found {found:?} in {outcome}"
        );
        Ok(Self(report))
    }

    /// Checks that a field of the cause with this code holds `text`.
    pub fn cause(self, code: &str, field: &str, text: &str) -> Result<Self> {
        let mut causes = self.0["causes"].as_array().into_iter().flatten();
        let holds = causes.any(|cause| {
            cause["code"] == code
                && cause[field]
                    .as_str()
                    .is_some_and(|found| found.contains(text))
        });
        ensure!(
            holds,
            "expected {text:?} in the {field} of {code}: {:#}",
            self.0
        );
        Ok(self)
    }

    pub fn has(self, pointer: &str, value: impl Into<Value>) -> Result<Self> {
        let value = value.into();
        ensure!(
            self.0.pointer(pointer) == Some(&value),
            "expected {value} at {pointer}: {:#}",
            self.0
        );
        Ok(self)
    }
}

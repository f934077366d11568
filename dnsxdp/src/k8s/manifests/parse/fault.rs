//! What is wrong in a manifest, and on which line.

use std::path::Path;

use crate::k8s::objects::printable;

/// How deep maps and lists may nest. The readers recurse, so this bounds their stack.
pub const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The first line of a file is 1.
    pub line: usize,
    pub cause: String,
}

impl Fault {
    pub(super) fn new(line: usize, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }

    pub(super) fn too_deep(line: usize) -> Self {
        let cause = format!("maps and lists nest over {MAX_DEPTH} deep, which is the limit");
        Self::new(line, cause)
    }

    /// Places an error in a JSON value that starts on `first_line` of its file.
    pub(super) fn from_json(first_line: usize, error: &serde_json::Error) -> Self {
        let text = error.to_string();
        let position = format!(" at line {} column {}", error.line(), error.column());
        let cause = text.strip_suffix(&position).unwrap_or(&text);
        Self::new(first_line + error.line().saturating_sub(1), cause)
    }

    pub(super) fn in_context(self, context: &str) -> Self {
        Self::new(self.line, format!("{context}: {}", self.cause))
    }

    /// The message for the log: the file, the line and the cause.
    pub fn in_file(&self, path: &Path) -> String {
        let (path, cause) = (printable_path(path), printable(&self.cause));
        format!("{path}, line {}: {cause}", self.line)
    }
}

pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// The line of `text` that the byte at `offset` is on.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count()
}

//! Commands whose failure says what they printed.

use std::io::{self, Write};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Runs a command to its end.
pub trait CommandExt {
    /// Returns the standard output, or an error that holds all that a failed command printed.
    fn run(&mut self) -> Result<String>;

    /// Like [`run`](Self::run), with `input` on the standard input.
    fn run_with_input(&mut self, input: &str) -> Result<String>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<String> {
        let output = self.output();
        checked(self, output)
    }

    fn run_with_input(&mut self, input: &str) -> Result<String> {
        let mut file = NamedTempFile::new()?;
        file.write_all(input.as_bytes())?;
        self.stdin(file.reopen()?).run()
    }
}

fn checked(command: &Command, output: io::Result<Output>) -> Result<String> {
    let output = output.with_context(|| format!("starting {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let status = output.status;
    ensure!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    Ok(stdout)
}

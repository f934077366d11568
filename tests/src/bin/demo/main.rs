//! What `cargo xtask run` shows. It needs root, and works only in namespaces of its own.

mod cluster;
mod stop;
mod tour;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

fn main() -> ExitCode {
    match show() {
        Ok(()) => {
            println!("\nCleaned up.");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn show() -> Result<()> {
    stop::catch_signals()?;
    match env::args().nth(1).as_deref() {
        None => tour::give().map(drop),
        Some("--keep") => tour::give()?.keep(),
        Some("--cluster") => cluster::keep(),
        Some(other) => bail!("unknown argument {other:?}; see `cargo xtask run --help`"),
    }
}

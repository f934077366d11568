//! The facts that the release showed, in the files of `snapshot/`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::tools;

pub type Facts = BTreeSet<String>;

pub fn read(name: &str) -> Result<Facts> {
    let path = tools::repository().join(format!("tests/tests/release/snapshot/{name}.txt"));
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text.lines().map(str::to_owned).collect())
}

/// Fails unless `observed` has every fact of the snapshot called `name`.
///
/// It prints all that was observed, which is how a snapshot is taken.
pub fn still_holds(name: &str, observed: &Facts) -> Result<()> {
    for fact in observed {
        println!("{name}.txt: {fact}");
    }
    let released = read(name)?;
    let gone: Vec<_> = released.difference(observed).map(String::as_str).collect();
    ensure!(
        gone.is_empty(),
        "users of the release rely on these {name}, which are gone:\n{}",
        gone.join("\n")
    );
    Ok(())
}

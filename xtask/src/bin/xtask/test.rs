//! `cargo xtask test` and `cargo xtask soak`.

use std::path::PathBuf;

use anyhow::Result;
use xtask::image::Arch;

use crate::build::{self, Artifact};
use crate::lint;
use crate::setup::{self, Need};
use crate::shell::{Shown, both, cargo, say};
use crate::suites::{self, Length, Selection};

pub const NEEDS: &[Need] = &[
    Need::Build,
    Need::Static(Arch::HOST),
    Need::Lint,
    Need::Network,
    Need::Cluster,
    Need::Checks,
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Leave out formatting, the type check and clippy, as any selection does
    #[arg(long)]
    no_lint: bool,
    /// Test the static, optimized agent that is shipped, which takes minutes more to build
    #[arg(long)]
    release: bool,
}

pub fn test(args: &Args) -> Result<()> {
    let everything = args.selection.is_everything();
    let lint = everything && !args.no_lint;
    prepare()?;
    if lint {
        lint::formatting()?;
    }
    let (agent, built) = if args.release {
        build(lint)?
    } else {
        let built = build_suites(lint)?;
        let agent = build::given_agent_or(|| build::executable(&built, "dnsxdp"))?;
        (agent, built)
    };
    suites::run(built, &agent, &args.selection, Length::Short)?;
    if everything {
        say("Running the examples in the documentation comments");
        cargo().args(["test", "--workspace", "--doc"]).show()?;
    }
    say("All passed");
    Ok(())
}

pub fn soak(selection: &Selection) -> Result<()> {
    prepare()?;
    let (agent, built) = build(false)?;
    if selection.includes_suite("release") {
        build::released_agent()?;
    }
    if selection.includes_suite("hooks") {
        setup::ensure(&[Need::Static(Arch::Arm64), Need::Arm64Guest])?;
        build::static_agent(Arch::Arm64)?;
    }
    suites::run(built, &agent, selection, Length::Soak)
}

fn prepare() -> Result<()> {
    let fetch = || cargo().args(["fetch", "--quiet"]).show();
    both(fetch, || setup::ensure(NEEDS)).map(drop)
}

/// Builds the agent and the suites side by side, as each has stretches that use only one core.
fn build(lint: bool) -> Result<(PathBuf, Vec<Artifact>)> {
    let agent = || build::given_agent_or(|| build::static_agent(Arch::HOST));
    both(agent, || build_suites(lint))
}

fn build_suites(lint: bool) -> Result<Vec<Artifact>> {
    if lint {
        lint::types_and_lints()?;
    }
    say("Building the tests");
    build::artifacts(&["build", "--workspace", "--bins", "--tests"])
}

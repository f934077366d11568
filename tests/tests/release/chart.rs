//! The chart's values. Each line of the snapshot is an argument of Helm's `--set-json`.

use anyhow::Result;
use dnsxdp_tests::{CommandExt, tools};

use crate::snapshot::{self, still_holds};

/// Switches on the parts of the chart that the other values belong to.
const EVERY_PART: &str =
    "podMonitor.enabled=true,prometheusRule.enabled=true,flowSchema.enabled=true";

fn render(value: &str) -> Result<String> {
    let mut helm = tools::command("helm")?;
    helm.current_dir(tools::repository());
    helm.args(["template", "dnsxdp", "deploy/chart", "--set-json"]);
    helm.arg(format!("{EVERY_PART},{value}")).run()
}

/// A line is `NAME=VALUE`, with further values after ` | `. The chart must take each, and render
/// each differently, or it has stopped reading the value.
#[test]
fn no_chart_value_is_gone_or_ignored() -> Result<()> {
    let mut lines = snapshot::read("values")?;
    lines.retain(|line| {
        let (name, values) = line.split_once('=').unwrap_or_default();
        let values: Vec<_> = values.split(" | ").collect();
        let rendered: Result<snapshot::Facts> = (values.iter())
            .map(|value| render(&format!("{name}={value}")))
            .collect();
        let rendered = rendered.inspect_err(|error| eprintln!("{error:#}"));
        values.len() > 1 && rendered.is_ok_and(|distinct| distinct.len() == values.len())
    });
    still_holds("values", &lines)
}

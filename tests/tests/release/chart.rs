//! The chart's values. Each line of the snapshot is an argument of Helm's `--set-json`.

use std::fs;

use anyhow::Result;
use dnsxdp_tests::{CommandExt, tools};
use tempfile::TempDir;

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

/// `helm upgrade --reuse-values` puts the old chart's values in place of the new one's, so every
/// value that has been added since is missing.
#[test]
fn the_released_values_alone_give_the_released_selectors() -> Result<()> {
    let dir = TempDir::with_prefix("dnsxdp-chart-")?;
    let mut copy = tools::command("cp")?;
    copy.arg("-R").arg(tools::repository().join("deploy/chart"));
    copy.arg(dir.path()).run()?;
    let chart = dir.path().join("chart");
    fs::write(chart.join("values.yaml"), include_str!("values.yaml"))?;

    let mut helm = tools::command("helm")?;
    helm.args(["template", "dnsxdp"]).arg(chart);
    let rendered = helm
        .arg(format!("--set={EVERY_PART},uplinks={{auto}}"))
        .run()?;
    let words = rendered.split_whitespace().collect::<Vec<_>>().join(" ");
    for component in ["agent", "janitor"] {
        let selector = format!(
            "matchLabels: app.kubernetes.io/name: dnsxdp app.kubernetes.io/component: {component} \
             updateStrategy:"
        );
        assert!(words.contains(&selector), "{rendered}");
    }
    assert!(
        !words.contains("<no value>") && !words.contains("%!"),
        "{rendered}"
    );
    Ok(())
}

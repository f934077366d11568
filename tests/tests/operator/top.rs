//! `dnsxdp top`.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Process, RecordType, Signal, eventually};
use serde_json::{Value, json};

use crate::ring;
use crate::site::{STORE_0, Site, dnsxdp, on_terminal};

fn start(site: &Site, line: &str) -> Result<Process> {
    let top = Process::spawn(dnsxdp(&site.node, line)?)?;
    top.wait_for_log("Sampling queries.")?;
    Ok(top)
}

/// Keeps the same mix of queries going for as long as `work` takes.
fn under_traffic<T: Send>(site: &Site, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            site.ask(STORE_0, RecordType::A, 3)?;
            site.ask(STORE_0, RecordType::AAAA, 2)?;
            site.ask("example.com.cluster.local", RecordType::A, 1)?;
            thread::sleep(Duration::from_millis(20));
        }
        worker.join().unwrap()
    })
}

#[test]
fn off_a_terminal_top_prints_one_escaped_line_a_query() -> Result<()> {
    let mut site = Site::start(&[])?;
    site.ask("before.test", RecordType::A, 1)?;
    let mut text = start(&site, "top")?;
    site.ask(&STORE_0.to_uppercase(), RecordType::A, 2)?;
    site.client
        .dns6()
        .ask("a\x1b[2J\n b.test", RecordType::TXT)?;
    text.wait_for_log(" TXT ")?;
    let logs = text.logs();
    let lines: Vec<_> = logs
        .lines()
        .skip(1)
        .filter_map(|line| Some(line.split_once(' ')?.1))
        .collect();
    let answered = format!("{} veth0 A {STORE_0} answered records", site.client.v4);
    let odd = format!(
        r"{} veth0 TXT a\027\0912j\010\032b.test passed type",
        site.client.v6
    );
    assert_eq!(lines, [&answered, &answered, &odd]);

    let mut json = start(&site, "top --json")?;
    assert_eq!(text.wait()?.code(), Some(2));
    assert!(text.logs().contains("has taken over"));
    site.ask("example.test", RecordType::A, 1)?;
    json.wait_for_log("other_zone\"}")?;
    let query: Value = serde_json::from_str(json.logs().lines().last().unwrap())?;
    assert_eq!(
        (&query["name"], &query["client"]),
        (&json!("example.test"), &json!(site.client.v4))
    );

    site.agent.stop(Signal::SIGTERM)?;
    assert_eq!(json.wait()?.code(), Some(1));
    Ok(())
}

#[test]
fn the_kernel_samples_only_while_top_lives() -> Result<()> {
    let site = Site::start(&[])?;
    let samples_one = || {
        let before = ring::produced(&site.node)?;
        site.ask(STORE_0, RecordType::A, 1)?;
        anyhow::Ok(ring::produced(&site.node)? > before)
    };
    assert!(!samples_one()?);
    let mut top = start(&site, "top")?;
    eventually("it samples", || {
        samples_one()?.then_some(()).context("it doesn't")
    })?;
    top.stop(Signal::SIGKILL)?;
    // The sampling deadline is at most a second ahead. So few queries can't have filled the ring.
    thread::sleep(Duration::from_millis(1200));
    assert!(!samples_one()?);
    Ok(())
}

#[test]
fn a_dry_run_shows_what_would_be_saved_and_what_would_absorb_the_rest() -> Result<()> {
    let site = Site::start(&["--dry-run"])?;
    let summary = under_traffic(&site, || {
        site.run("top --summary --duration 2s --json")?
            .exits(0)?
            .json()
    })?;
    let count = |name: &str| summary["queries"][name].as_u64().unwrap();
    assert_eq!(count("answered"), 0);
    assert!(
        count("total") >= 12 && (count("would_answer") * 2).abs_diff(count("total")) <= 6,
        "{summary}"
    );
    assert_eq!(summary["names"][0]["name"], STORE_0);
    assert_eq!(summary["clients"][0]["client"], json!(site.client.v4));
    let passed = summary["passed"].as_array().unwrap().iter();
    let advice: Vec<_> = passed
        .map(|row| json!([row["type"], row["reason"], row["absorbed_by"]]))
        .collect();
    let expected = [
        json!(["A", "dry_run", "dropping --dry-run"]),
        json!(["AAAA", "type", "--answer headless"]),
        json!(["A", "no_record", "--answer cluster"]),
    ];
    assert_eq!(advice, expected);

    let screen = under_traffic(&site, || on_terminal(&site.node, "top --duration 2s"))?;
    let screen = screen
        .exits(0)?
        .says("would be answered")?
        .says("Busiest clients")?
        .says("--answer headless")?;
    ensure!(
        screen.stdout.matches("\x1b[H").count() >= 2,
        "no redraw in {screen}"
    );
    Ok(())
}

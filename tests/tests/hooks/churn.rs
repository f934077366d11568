//! A full node whose pods keep coming and going.

use std::fmt::Write;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Agent, Netns, Signal, eventually};

use crate::scene::{Scene, answered, descriptors, scaled, wait_metric};

const GROUPS: u32 = 5;
const GROUP_SIZE: u32 = 50;
const HOOKS: u32 = GROUPS * GROUP_SIZE + 1;

fn add_group(scene: &Scene, far: &Netns, group: u32) -> Result<()> {
    let (mut lines, far) = (String::new(), far.path());
    for member in 0..GROUP_SIZE {
        let name = format!("pod{group}x{member}");
        let peer = format!("peer name {name} netns {}", far.display());
        writeln!(lines, "link add {name} group {group} type veth {peer}")?;
    }
    scene.netns.ip(&lines).map(drop)
}

/// Waits until the agent holds a link for exactly the veths that exist.
fn wait_hooked(scene: &Scene, agent: &Agent) -> Result<()> {
    let listed = scene.netns.run("ip -oneline link show type veth")?;
    let indexes = listed.lines().filter_map(|line| line.split(':').next());
    let mut indexes: Vec<u32> = indexes.map(str::parse).collect::<Result<_, _>>()?;
    indexes.sort_unstable();
    eventually("every veth is hooked", || {
        ensure!(descriptors(agent, "ifindex")? == indexes);
        Ok(())
    })?;
    wait_metric(agent, "dnsxdp_hooks", HOOKS.into())
}

/// The agent's open descriptors, and its kilobytes of heap and stack.
fn footprint(agent: &Agent) -> Result<(usize, u64)> {
    let open = fs::read_dir(format!("/proc/{}/fd", agent.pid()))?.count();
    let status = fs::read_to_string(format!("/proc/{}/status", agent.pid()))?;
    let memory = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let memory = memory.context("no RssAnon")?.trim_end_matches("kB");
    Ok((open, memory.trim().parse()?))
}

fn processor_time(agent: &Agent) -> Result<Duration> {
    let mut total = 0;
    for task in fs::read_dir(format!("/proc/{}/task", agent.pid()))? {
        let line = fs::read_to_string(task?.path().join("schedstat"))?;
        total += line.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(total))
}

#[test]
fn soak_250_veths_come_and_go_without_a_leak() -> Result<()> {
    let (scene, far) = (Scene::new()?, Netns::new()?);
    let client = scene.add_client()?;
    (1..=GROUPS).try_for_each(|group| add_group(&scene, &far, group))?;
    let builder = scene.agent("")?;
    let began = Instant::now();
    let mut agent = builder.start()?;
    println!("ready in {:.1?}", began.elapsed());
    assert_eq!(agent.metric("dnsxdp_hooks")?, u64::from(HOOKS));

    let replace = |round: u32| {
        let group = round % GROUPS + 1;
        scene.netns.ip(&format!("link delete group {group}"))?;
        add_group(&scene, &far, group)
    };
    // So many netlink messages overflow the agent's socket, and it has to list the interfaces again.
    agent.signal(Signal::SIGSTOP)?;
    (0..2).try_for_each(replace)?;
    agent.signal(Signal::SIGCONT)?;
    wait_hooked(&scene, &agent)?;

    let (before, began) = (footprint(&agent)?, Instant::now());
    let mut rounds = 0;
    while rounds < 2 || began.elapsed() < scaled(Duration::ZERO, Duration::from_mins(10)) {
        replace(rounds)?;
        wait_hooked(&scene, &agent)?;
        assert!(answered(&client)?);
        rounds += 1;
    }
    let (after, replaced) = (footprint(&agent)?, rounds * GROUP_SIZE);
    println!("{replaced} veths replaced; descriptors and kB went from {before:?} to {after:?}");
    // The last scrape's connection may still be open.
    assert!(after.0 <= before.0 + 1 && after.1 <= before.1 + 1024);
    assert_eq!(agent.metric("dnsxdp_hook_failures")?, 0);

    if let Some(rest) = scaled(None, Some(Duration::from_secs(30))) {
        let before = processor_time(&agent)?;
        std::thread::sleep(rest);
        let used = processor_time(&agent)?.saturating_sub(before);
        println!(
            "idle: {:.3}% of a core",
            used.div_duration_f64(rest) * 100.0
        );
    }
    let began = Instant::now();
    scene.stop_cleanly(&mut agent)?;
    println!("stopped in {:.1?}", began.elapsed());
    Ok(())
}

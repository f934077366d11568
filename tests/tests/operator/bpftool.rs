//! The real bpftool on the agent's pins.

use anyhow::Result;
use serde_json::{Value, json};

use crate::site::{STORE_0, Site};

#[test]
fn bpftool_shows_each_name_as_text_beside_its_addresses() -> Result<()> {
    let site = Site::start(&["--answer=headless"])?;
    let bpftool =
        |line: &str| anyhow::Ok(serde_json::from_str::<Value>(&site.node.netns.run(line)?)?);
    let dump = bpftool(&format!(
        "bpftool map dump pinned {}/records",
        site.node.pin_dir().display()
    ))?;
    let elements = dump.as_array().unwrap();
    assert_eq!(elements.len() as u64, site.agent.metric("dnsxdp_records")?);
    assert!(
        elements
            .iter()
            .all(|element| element["value"]["name"].is_string()),
        "{dump}"
    );
    let store = elements
        .iter()
        .find(|element| element["value"]["name"] == STORE_0)
        .unwrap();
    assert_eq!(store["value"]["ipv4"][0], json!([10, 244, 1, 1]));

    // What `dump NAME` prints finds the name in whichever map holds it.
    let records = site.run("dump --json")?.json()?;
    let names = records["records"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|set| set["name"].as_str());
    let longest = names.max_by_key(|name| name.len()).unwrap();
    let mut maps = Vec::new();
    for name in [
        STORE_0,
        longest,
        "_api._tcp.store.statefulset.svc.cluster.local",
        "1.1.244.10.in-addr.arpa",
    ] {
        let printed = site.run(&format!("dump {name}"))?.exits(0)?;
        let command = printed
            .stdout
            .lines()
            .last()
            .unwrap()
            .trim_start_matches("; ");
        assert_eq!(bpftool(command)?["value"]["name"], name);
        maps.extend(
            command
                .split(' ')
                .nth(4)
                .and_then(|path| path.rsplit('/').next())
                .map(str::to_owned),
        );
    }
    assert_eq!(maps, ["records", "large_records", "answers", "pointers"]);
    Ok(())
}

//! What the responder logs under `--log-level debug`.

use std::time::Instant;

use anyhow::{Result, ensure};
use dnsxdp_tests::{Agent, Hook, Marker, RecordType, eventually};

use crate::scene::{NAME, Scene, answered};

const LINE: &str = "passed a query from";

fn lines(agent: &Agent, reason: &str) -> usize {
    let is_for_reason = |line: &&str| line.contains(LINE) && line.ends_with(reason);
    agent.logs().lines().filter(is_for_reason).count()
}

#[test]
pub fn each_reason_is_logged_at_a_bounded_rate() -> Result<()> {
    let scene = Scene::new()?;
    let client = scene.add_client()?;
    for hook in [Hook::Tc, Hook::GenericXdp] {
        let agent = scene.agent("--log-level=debug")?.hook(hook, &client);
        let mut agent = agent.start()?;
        assert!(answered(&client)?);

        let (start, resolver) = (Instant::now(), client.dns());
        for _ in 0..200 {
            assert!(Marker::sent(
                &resolver.ask("example.com.net", RecordType::A)?
            ));
        }
        let most = 11 + usize::try_from(start.elapsed().as_millis() / 100)?;
        // The flood of one reason doesn't hide another. Lines come in order, so this is the last.
        assert!(Marker::sent(&resolver.ask(NAME, RecordType::TXT)?));
        eventually("the last pass is logged", || {
            ensure!(lines(&agent, ": type") == 1, "{}", agent.logs());
            Ok(())
        })?;
        let logged = lines(&agent, ": other_zone");
        assert!((10..=most).contains(&logged), "{}", agent.logs());
        assert_eq!(lines(&agent, ""), logged + 1, "{}", agent.logs());
        scene.stop_cleanly(&mut agent)?;
    }
    Ok(())
}

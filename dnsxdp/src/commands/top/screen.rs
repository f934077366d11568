//! `top` on a terminal: takes it over, reads its keys, and gives it back as it was.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::terminal::window_size;
use tokio::signal::unix::{SignalKind, signal};

use super::filter::Filter;
use super::keys::Controls;
use super::session::{End, Session};
use super::summary::Tallies;
use super::view::View;
use crate::commands::stop::Stop;

/// How many samples are kept, so that a new filter has something to show at once.
const HISTORY: usize = 20_000;

/// Undoes raw mode and the alternate screen when dropped. ratatui's panic hook does the same.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        let _ = ratatui::try_restore();
    }
}

/// Whether standard output is a terminal with a size. `kubectl exec` sets that just after the start.
pub async fn is_available() -> bool {
    for _ in 0..20 {
        match io::stdout().is_terminal().then(window_size) {
            Some(Ok(size)) if size.rows > 0 && size.columns > 0 => return true,
            Some(Ok(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
            Some(Err(_)) | None => break,
        }
    }
    false
}

/// Redraws until the session ends or the user quits. Returns the last counts too.
pub async fn show(session: &mut Session<'_>, filter: Filter) -> Result<(End, Tallies)> {
    let (mut signals, mut quit) = (Stop::catch()?, signal(SignalKind::quit())?);
    let _restore = Restore;
    let terminal = ratatui::try_init();
    let mut terminal = terminal.context("can't use this terminal; try --summary or --json")?;
    let mut tallies = Tallies::new(filter.clone());
    let mut controls = Controls {
        filter,
        ..Controls::default()
    };
    let mut history = VecDeque::new();
    let mut is_stale = true;
    loop {
        let step = session.step()?;
        for query in step.queries {
            tallies.add(&query);
            if history.len() == HISTORY {
                history.pop_front();
            }
            history.push_back(query);
        }
        is_stale |= step.has_refreshed | read_events(&mut controls)?;
        if let Some(end) = step.end.or(controls.has_quit.then_some(End::Quit)) {
            return Ok((end, tallies));
        }
        if controls.filter != tallies.filter {
            tallies = Tallies::new(controls.filter.clone());
            for query in &history {
                tallies.add(query);
            }
        }
        if std::mem::take(&mut is_stale) {
            let rows = terminal.size()?.height.into();
            let view = View {
                summary: &session.summary(&tallies, rows)?,
                latest: session.latest.as_ref(),
                obstacle: session.obstacle.as_deref(),
                controls: &controls,
            };
            terminal.draw(|frame| view.draw(frame))?;
        }
        tokio::select! {
            () = tokio::time::sleep(step.pause) => {}
            () = signals.asked() => controls.has_quit = true,
            _ = quit.recv() => controls.has_quit = true,
        }
    }
}

/// Applies the keys that are waiting. Returns whether there was any event, such as a new size.
fn read_events(controls: &mut Controls) -> Result<bool> {
    // crossterm reads for ever from a terminal that has hung up.
    ensure!(io::stdout().is_terminal(), "the terminal is gone");
    let mut any = false;
    while event::poll(Duration::ZERO)? {
        any = true;
        if let Event::Key(key) = event::read()? {
            controls.press(key);
        }
    }
    Ok(any)
}

//! Waiting for a condition, instead of for a time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// The usual time limit. It is generous, because only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);

/// Repeats `attempt` until it succeeds, for up to a minute.
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, attempt)
}

/// Repeats `attempt` until it succeeds. Past `limit`, fails with its last error.
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= limit => {
                return Err(error.context(format!("waited {limit:?} until {what}")));
            }
            // The pause grows with the wait, so short waits end promptly and long ones cost little.
            Err(_) => thread::sleep(
                (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(300)),
            ),
        }
    }
}

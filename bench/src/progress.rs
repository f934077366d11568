//! Progress on standard error, and the order of turns.

use std::sync::LazyLock;
use std::time::Instant;

/// Announces a step, with the time since the first.
pub fn say(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {step}", seconds / 60, seconds % 60);
}

/// Yields the rounds' numbers from 0, and announces each round as it begins.
pub fn rounds(what: &str, count: usize) -> impl Iterator<Item = usize> {
    (0..count).inspect(move |round| say(&format!("  {what}, round {} of {count}", round + 1)))
}

/// The order of turns in a round. Every other round goes backwards, so that nobody always follows
/// the same contestant.
pub fn turns<T>(contestants: &[T], round: usize) -> Vec<&T> {
    let mut order: Vec<_> = contestants.iter().collect();
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

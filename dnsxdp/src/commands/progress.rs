//! Shows how far a long command has come.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// A progress bar on standard error, if that is a terminal. Dropping it wipes it.
pub struct Bar {
    done: usize,
    total: usize,
    drawn: Option<Instant>,
}

impl Bar {
    const WIDTH: usize = 40;

    pub fn new(total: usize) -> Self {
        Self {
            done: 0,
            total,
            drawn: None,
        }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        let is_due = self
            .drawn
            .is_none_or(|drawn| drawn.elapsed() > Duration::from_millis(100));
        if is_due && io::stderr().is_terminal() {
            let filled = "#".repeat(Self::WIDTH * self.done / self.total);
            eprint!(
                "\r[{filled:<width$}] {}/{}",
                self.done,
                self.total,
                width = Self::WIDTH
            );
            self.drawn = Some(Instant::now());
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            eprint!("\r\x1b[K");
        }
    }
}

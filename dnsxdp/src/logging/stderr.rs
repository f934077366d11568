//! Standard error for the log, which never waits for its reader and never fails.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::libc;

/// The lines that found no room, and that the log has not told of yet.
static DROPPED: AtomicU64 = AtomicU64::new(0);
/// Only the start of the last line found room.
static UNFINISHED: AtomicBool = AtomicBool::new(false);

/// Takes one line in each `write`, and drops it if the reader has fallen behind or has gone.
///
/// `O_NONBLOCK` would be simpler, but it holds for every process that shares the open file.
pub struct LossyStderr;

impl Write for LossyStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // The lock is reentrant, and keeps other threads from taking the room that was seen.
        let mut stderr = io::stderr().lock();
        // A pipe that has any room takes `PIPE_BUF` bytes without blocking.
        let mut put = |piece: &[u8]| has_room() && stderr.write_all(piece).is_ok();
        if UNFINISHED.load(Relaxed) && put(b"\n") {
            UNFINISHED.store(false, Relaxed);
        }
        if DROPPED.load(Relaxed) != 0 && has_room() {
            let lines = DROPPED.swap(0, Relaxed);
            tracing::warn!(
                lines,
                "the log's reader fell behind, and lines were dropped"
            );
        }
        let mut pieces = line.chunks(libc::PIPE_BUF);
        if let Some(failed) = pieces.position(|piece| !put(piece)) {
            DROPPED.fetch_add(1, Relaxed);
            UNFINISHED.fetch_or(failed != 0, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// False for a pipe or socket that is full or has no reader, and for a stopped terminal.
pub fn has_room() -> bool {
    let mut stderr = libc::pollfd {
        fd: libc::STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: the pointer is to one `pollfd`, which outlives the call.
    unsafe { libc::poll(&raw mut stderr, 1, 0) };
    stderr.revents == libc::POLLOUT
}

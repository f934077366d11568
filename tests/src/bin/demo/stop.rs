//! Turns Enter and Ctrl-C into a return, so that the guards get to clean up.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static ASKED: AtomicBool = AtomicBool::new(false);

pub fn catch_signals() -> Result<()> {
    extern "C" fn note(_: c_int) {
        ASKED.store(true, Ordering::Relaxed);
    }
    let handler = SigHandler::Handler(note);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(())
}

pub fn wait() {
    println!("\nPress Enter or Ctrl-C here to clean up.");
    thread::spawn(|| {
        // With no input at all, only a signal ends the wait.
        if io::stdin().lines().next().is_some() {
            ASKED.store(true, Ordering::Relaxed);
        }
    });
    while !ASKED.load(Ordering::Relaxed) {
        thread::sleep(Duration::from_millis(100));
    }
}

//! Threads for the parts of the agent that must not wait for each other.

use std::io;
use std::thread::{Builder, JoinHandle};

use tokio::{runtime, task::LocalSet};

/// Runs `work` on a new thread, with a runtime of its own. Its tasks end with it.
pub fn spawn(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Builder::new()
        .name(name.into())
        .spawn(move || LocalSet::new().block_on(&runtime, work()))
}

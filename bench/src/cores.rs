//! One core for the client, and another for the server.

use std::{panic, thread};

use anyhow::{Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy)]
pub struct Cores {
    pub client: usize,
    pub server: usize,
}

impl Cores {
    /// Picks the first two cores that this process may use.
    pub fn find() -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true));
        match (cores.next(), cores.next()) {
            (Some(client), Some(server)) => Ok(Self { client, server }),
            _ => bail!("the benchmark needs two cores, and may use only one"),
        }
    }

    /// Runs `work` on the client's core, in a thread of its own, as children inherit the pinning.
    pub fn as_client<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pinned = || {
            pin(THIS_THREAD, self.client)?;
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(pinned).join());
        outcome.unwrap_or_else(|why| panic::resume_unwind(why))
    }
}

pub fn pin(thread: Pid, core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core)?;
    Ok(sched_setaffinity(thread, &cores)?)
}

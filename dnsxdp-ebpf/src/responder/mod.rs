//! Turns a query into its reply, or leaves it untouched: parse, admit, look up, reply.
//!
//! Each step leaves what it found in a [`Query`], and fails with the reason to pass.

mod admit;
mod blocks;
mod cache;
mod dns;
mod environment;
mod fast_table;
mod found;
mod hash_maps;
mod locate;
mod opt;
mod packet;
mod query;
mod question;
mod records;
mod reply;
mod scratch;
mod step;

pub use admit::find_slot;
pub use dns::*;
pub use environment::{Hook, Maps};
pub use locate::{Datagram, Transport, locate};
pub use query::Query;
pub use records::{RECORD_HEADER, record_header};
pub use scratch::CpuMemory;

use crate::layout::{Interface, Outcome, Settings};
use crate::raw::{read_once, reload_barrier};
use step::{Step, expect, require};

/// Serves a [`Datagram`] to port 53 or to an endpoint, and leaves the outcome in the memory's query.
/// The packet changes only if that is an answer or a fault.
#[inline(always)]
pub fn respond(
    mut hook: impl Hook,
    datagram: Datagram,
    maps: &impl Maps,
    settings: &Settings,
    memory: &mut CpuMemory,
) {
    let query = &mut memory.query;
    query.start(datagram.transport);
    match steps(&mut hook, datagram.transport, maps, settings, query) {
        Ok(Some(outcome)) | Err(outcome) => query.outcome = outcome as u8,
        Ok(None) => hash_maps::serve(hook, maps, settings, memory),
    }
}

/// Gives nothing if the query is left to the hash maps.
#[inline(always)]
fn steps(
    hook: &mut impl Hook,
    transport: Transport,
    maps: &impl Maps,
    settings: &Settings,
    query: &mut Query,
) -> Step<Option<Outcome>> {
    query.interface = find_slot(settings, hook.interface()).map_or(Interface::NONE, |it| it.1);
    require(hook.gather(transport), Outcome::Unsupported)?;
    require(maps.now() < read_once(&settings.lease), Outcome::Lease)?;
    reload_barrier(query);
    let frame = &mut hook.frame();
    // SAFETY: nothing writes to the frame before `headers` is last used.
    let headers = expect(unsafe { frame.view(query.headers) }, Outcome::Malformed)?;
    packet::read(frame, headers, maps, settings, query)?;
    reload_barrier(query);
    packet::read_udp(headers, query)?;
    question::read(frame, headers, query)?;
    reload_barrier(query);
    question::hash_name(&mut hook.frame(), settings, query)?;
    reload_barrier(query);
    fast_table::serve(hook, maps, settings, query).transpose()
}

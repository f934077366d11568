//! Turns a query into its reply, or leaves it untouched: parse, admit, look up, reply.
//!
//! Each step leaves what it found in a [`Scratch`], and fails with the reason to pass.

mod admit;
mod cache;
mod deny;
mod dns;
mod endpoint;
mod environment;
mod locate;
mod lookup;
mod miss;
mod packet;
mod question;
mod reply;
mod scratch;
mod sections;
mod shortcut;
mod stem;
mod step;

pub use admit::find_slot;
pub use dns::*;
pub use environment::{Hook, Maps};
pub use locate::{Datagram, Transport, locate, locate_udp};
pub use scratch::Scratch;
pub use shortcut::{BARE_EDNS, NO_EDNS, Served, respond_quickly};

use crate::layout::{Interface, Outcome, Settings, flag};
use crate::raw::{read_once, reload_barrier};
use step::{Step, require};

/// The full path, for a [`Datagram`] to port 53 or to an endpoint. The packet changes only if the outcome
/// is an answer or a fault.
#[inline(always)]
pub fn respond(
    hook: &mut impl Hook,
    transport: Transport,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Outcome {
    match steps(hook, transport, maps, settings, scratch) {
        Ok(outcome) | Err(outcome) => outcome,
    }
}

#[inline(always)]
fn steps(
    hook: &mut impl Hook,
    transport: Transport,
    maps: &impl Maps,
    settings: &Settings,
    scratch: &mut Scratch,
) -> Step<Outcome> {
    scratch.start(transport);
    scratch.interface = find_slot(settings, hook.interface()).map_or(Interface::NONE, |it| it.1);
    require(hook.gather(transport), Outcome::Unsupported)?;
    reload_barrier(scratch);
    packet::read(hook.frame(), scratch)?;
    reload_barrier(scratch);
    require(maps.now() < read_once(&settings.lease), Outcome::Lease)?;
    let (source, destination) = (scratch.source, scratch.destination);
    admit::admit(
        scratch.interface,
        scratch.is_ipv4(),
        source,
        (destination, scratch.port as u16),
        maps,
        settings,
    )?;
    reload_barrier(scratch);

    let mut frame = hook.frame();
    question::read(&mut frame, scratch)?;
    reload_barrier(scratch);
    stem::read(&mut frame, settings, scratch)?;
    reload_barrier(scratch);
    packet::verify(scratch)?;
    lookup::look_up(&mut frame, maps, settings, scratch)?;
    reload_barrier(scratch);

    reply::check_size(scratch)?;
    if scratch.has(flag::DRY_RUN) {
        return Err(match scratch.answer() {
            Outcome::NxDomain => Outcome::DryRunDenial,
            _ => Outcome::DryRun,
        });
    }
    reply::grow(hook, scratch)?;
    reply::write(hook, scratch).ok_or(Outcome::Fault)
}

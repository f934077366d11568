//! The shortcut answers the commonest queries in straight-line code at fixed offsets: A or AAAA for
//! a short name in lower case, over untagged IPv4, without EDNS options.
//!
//! It makes every check of the full path, and at the least doubt leaves the packet to that path,
//! untouched. So it decides only how fast an answer comes.

mod headers;
mod name;
mod reply;

use super::admit;
use super::dns::{TYPE_A, TYPE_AAAA};
use super::environment::{Hook, Maps};
use super::locate::Transport;
use super::question::{OPT_HEADER, bare_opt};
use super::sections::{self, NAME_ERROR, NO_ERROR, SOA_LEN};
use super::step::{check, likely};
use crate::layout::{Head, Interface, Outcome, Settings, flag};
use crate::raw::{read, read_once};
use headers::{ADDITIONAL, DESTINATION, Headers, SOURCE};
use reply::{CheckedQuery, send};

pub const NO_EDNS: usize = 0;
pub const BARE_EDNS: usize = OPT_HEADER;

/// The shortcut's replies all fit this MTU.
const MIN_MTU: usize = 256;

/// What became of a query, and where it came from.
#[derive(Clone, Copy)]
pub struct Served {
    pub outcome: Outcome,
    pub interface: Interface,
}

/// For a packet that [`locate`](super::locate) took for DNS, and that ends in `OPT` bytes of an OPT
/// record: [`NO_EDNS`] or [`BARE_EDNS`]. If it gives nothing, go on to the full path.
///
/// `then` is inlined once for each outcome, so the outcome is a constant in it.
#[inline(always)]
pub fn respond_quickly<const OPT: usize, R>(
    hook: &mut impl Hook,
    transport: Transport,
    maps: &impl Maps,
    then: impl Fn(Served) -> R,
) -> Option<R> {
    check(transport == Transport::PLAIN_IPV4)?;
    check(hook.gather(transport))?;
    let settings = likely(maps.settings())?;
    let now = maps.now();
    check(now < read_once(&settings.lease))?;
    check(now >= read_once(&settings.sample_until))?;
    let off = flag::DRY_RUN | flag::NO_SHORTCUT | flag::paused(TYPE_A);
    check(read_once(&settings.flags) & off == 0)?;
    let index = hook.interface();
    let mut frame = hook.frame();
    let headers: &Headers = frame.peek()?;
    check(read::<u16>(headers, ADDITIONAL) == u16::from(OPT != NO_EDNS).to_be())?;
    let interface = admitted(headers, index, maps, settings)?;
    if OPT == BARE_EDNS {
        // Checked again later. Here it saves a query with options from a wasted lookup.
        let start = frame.size() - OPT;
        bare_opt(frame.at(start).peek()?)?;
    }
    let then = |outcome| then(Served { outcome, interface });

    // The lookup comes first, with few values live, as a BPF call preserves only r6 to r9. The other
    // checks then run while the CPU waits for the slot's cache line.
    let (head, stem_sum) = name::find::<OPT>(hook, maps, settings)?;
    let mut frame = hook.frame();
    let len = frame.size();
    let (kind, sum) = name::read_ending::<OPT>(&mut frame, len, stem_sum, settings)?;
    let sums = headers::verify(frame.peek()?, len, sum)?;
    let query = CheckedQuery::<OPT> { len, sums };

    if head != Head::EMPTY && kind == type_and_class(TYPE_A) {
        let reply_header = sections::reply_header(NO_ERROR, 1, 0, settings);
        let record = sections::a_record(head.address(), settings);
        return Some(if send::<16, _, _, _>(hook, query, reply_header, record)? {
            then(Outcome::Records)
        } else {
            then(Outcome::Fault)
        });
    }
    let flags = read_once(&settings.flags);
    check(flags & (flag::ALL_TYPES | flag::paused(TYPE_AAAA)) == flag::ALL_TYPES)?;
    let stem_len = name::stem_len(len - OPT, settings)?;
    let (code, outcome) = if head == Head::EMPTY {
        check(kind == type_and_class(TYPE_A) || kind == type_and_class(TYPE_AAAA))?;
        let needs_tables = flag::SPARE_SUFFIXES | flag::CONFIRM | flag::CACHE_IN_USE;
        check(flags & (flag::DENY | needs_tables) == flag::DENY)?;
        check(name::cannot_exist(&mut frame, stem_len, maps, settings)?)?;
        (NAME_ERROR, Outcome::NxDomain)
    } else {
        check(kind == type_and_class(TYPE_AAAA))?;
        check(!head.has_ipv6())?;
        (NO_ERROR, Outcome::NoData)
    };
    let reply_header = sections::reply_header(code, 0, 1, settings);
    let record = sections::soa_record(stem_len, settings);
    let written = send::<SOA_LEN, _, _, _>(hook, query, reply_header, record)?;
    Some(then(if written { outcome } else { Outcome::Fault }))
}

#[inline(always)]
fn admitted(
    headers: &Headers,
    index: u32,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<Interface> {
    let interface = Interface(read_once(&settings.interfaces[Interface::slot(index, 0)]));
    check(interface.index() == index)?;
    check(interface.mtu() >= MIN_MTU)?;
    let (source, destination) = (read(headers, SOURCE), read(headers, DESTINATION));
    check(admit::admits_ipv4(
        interface,
        source,
        destination,
        maps,
        settings,
    ))?;
    Some(interface)
}

/// A type in class IN, as it lies in a packet.
#[inline(always)]
const fn type_and_class(kind: u16) -> u32 {
    ((kind as u32) << 16 | 1).to_be()
}

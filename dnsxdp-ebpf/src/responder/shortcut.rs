//! What C resolvers send, answered in straight-line code at fixed offsets: A or AAAA for a short
//! name in lower case, over untagged IPv4, without EDNS.
//!
//! It makes every check of the full path, and at the least doubt leaves the packet to that path,
//! untouched. So it decides only how fast an answer comes.

use bytemuck::Pod;

use super::deny::{self, NO_LABELS};
use super::packet::UDP;
use super::question::{COPIED_FLAGS, ONE_QUESTION, QUERY_FLAGS};
use super::sections::{self, NAME_ERROR, NO_ERROR};
use super::{Hook, Maps, Served, TYPE_A, TYPE_AAAA, Transport, admit, lookup, reply};
use crate::checksum::Sum;
use crate::hash::{END, hash};
use crate::layout::{Head, Interface, Outcome, STEM_WORDS, Settings, flag};
use crate::raw::{Frame, Pair, fresh};

const IP: usize = 14;
const SOURCE: usize = 26;
const DESTINATION: usize = 30;
const PORTS: usize = 34;
const UDP_LEN: usize = 38;
const UDP_CHECKSUM: usize = 40;
const DNS: usize = 42;
const NAME: usize = 54;
/// Two words that end with the domain, then the type and class.
const ENDING: usize = 20;
const MAX_QUERY_FRAME: usize = NAME + STEM_WORDS * 8 + ENDING;
/// No reply from here is longer.
const MIN_MTU: usize = 256;
const MAX_LABELS: usize = 12;

type Headers = [u8; NAME];

/// Answers the commonest queries at half the cost. If it gives nothing, go on to the full path.
#[inline(always)]
pub fn respond_quickly<R>(
    hook: &mut impl Hook,
    maps: &impl Maps,
    then: impl Fn(Served) -> R,
) -> Option<R> {
    is_dns(hook.frame().peek()?).then_some(())?;
    check(hook.gather(Transport { ip: IP, udp: PORTS }))?;
    let settings = maps.settings()?;
    let now = maps.now();
    check(now < fresh(&settings.lease) && now >= fresh(&settings.sample_until))?;
    check(fresh(&settings.flags) & (flag::DRY_RUN | flag::ODD_DOMAIN) == 0)?;
    let index = hook.interface();
    let interface = Interface(fresh(&settings.interfaces[Interface::slot(index, 0)]));
    check(interface.index() == index && interface.mtu() >= MIN_MTU)?;

    let mut frame = hook.frame();
    let len = frame.size();
    let headers: &Headers = frame.peek()?;
    check_headers(headers, len)?;
    check(admit::admits_ipv4(
        interface,
        read(headers, SOURCE),
        read(headers, DESTINATION),
        settings,
    ))?;

    let stem_len = len.wrapping_sub(NAME + 4 + fresh(&settings.domain.len) as usize);
    check(stem_len.wrapping_sub(1) < STEM_WORDS * 8 - 1)?;
    let kind = read_ending(&mut frame, len, settings)?;
    let (head, stem_sum) = find(&mut frame, stem_len, maps, settings)?;
    let question_sum = stem_sum + (settings.domain.sum + Sum::of(kind.into())).moved(len);
    check_checksum(frame.peek()?, question_sum)?;

    let served = |outcome| then(Served { outcome, interface });
    if head != Head::EMPTY && kind == asking(TYPE_A) {
        let (verdict, record) = (
            sections::verdict(NO_ERROR, 1, 0),
            sections::a_record(head.address(), settings),
        );
        let written = send::<16, _, _>(hook, len, verdict, record, question_sum)?;
        return Some(if written {
            served(Outcome::Records)
        } else {
            served(Outcome::Fault)
        });
    }
    let flags = fresh(&settings.flags);
    check(flags & flag::ALL_TYPES != 0)?;
    let (code, outcome) = if head == Head::EMPTY {
        check(kind == asking(TYPE_A) || kind == asking(TYPE_AAAA))?;
        check(flags & (flag::DENY | flag::SPARE_SUFFIXES) == flag::DENY)?;
        check(is_impossible(&mut frame, stem_len, maps, settings)?)?;
        (NAME_ERROR, Outcome::NxDomain)
    } else {
        check(kind == asking(TYPE_AAAA) && !head.has_ipv6())?;
        (NO_ERROR, Outcome::NoData)
    };
    let (verdict, record) = (
        sections::verdict(code, 0, 1),
        sections::soa_record(stem_len, settings),
    );
    let written = send::<{ sections::SOA_LEN }, _, _>(hook, len, verdict, record, question_sum)?;
    Some(served(if written { outcome } else { Outcome::Fault }))
}

/// Whole UDP to port 53, in IPv4 without options.
#[inline(always)]
fn is_dns(headers: &Headers) -> bool {
    let word = u32::from_le_bytes;
    read::<u32>(headers, IP + 6) & word([!0x40, 0xff, 0, 0xff]) == word([0, 0, 0, UDP])
        && read::<u16>(headers, PORTS + 2) == 53u16.to_be()
        && read::<u32>(headers, IP - 2) & word([0xff, 0xff, 0xff, 0]) == word([8, 0, 0x45, 0])
}

#[inline(always)]
fn check(condition: bool) -> Option<()> {
    if !condition {
        core::hint::cold_path();
        return None;
    }
    Some(())
}

#[inline(always)]
fn read<T: Pod>(bytes: &[u8], at: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[at..at + size_of::<T>()])
}

#[inline(always)]
fn write<T: Pod>(bytes: &mut [u8], at: usize, value: T) {
    bytes[at..at + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

/// The sum of `count` times four bytes.
#[inline(always)]
fn sum(bytes: &[u8], at: usize, count: usize) -> Sum {
    let part = |index| Sum::of(read::<u32>(bytes, at + index * 4).into());
    (0..count).fold(Sum::default(), |sum, index| sum + part(index))
}

#[inline(always)]
const fn asking(kind: u16) -> u32 {
    ((kind as u32) << 16 | 1).to_be()
}

#[inline(always)]
fn check_headers(headers: &Headers, len: usize) -> Option<()> {
    let number = |at| usize::from(u16::from_be(read(headers, at)));
    check(number(IP + 2) + IP == len && number(UDP_LEN) + PORTS == len)?;
    check((headers[0] | headers[6]) & 1 == 0 && headers[IP + 8] > 1)?;
    check(matches!(headers[SOURCE], 1..224) && read::<u16>(headers, PORTS) != 0)?;
    check(sum(headers, IP, 5).is_whole())?;
    check(read::<u64>(headers, DNS + 2) & !QUERY_FLAGS == ONE_QUESTION)?;
    check(read::<u16>(headers, DNS + 10) == 0)
}

/// Checks the domain, and gives the type and class.
#[inline(always)]
fn read_ending(frame: &mut Frame, len: usize, settings: &Settings) -> Option<u32> {
    let domain = &settings.domain;
    let ending: &[u8; ENDING] = frame.at(len - ENDING).take()?;
    check(read::<u64>(ending, 0) & domain.first_mask == domain.words[0])?;
    check(read::<u64>(ending, 8) == domain.words[1])?;
    Some(read(ending, 16))
}

/// The stem's entry in the front table, or an empty one, and the stem's sum.
#[inline(always)]
fn find(
    frame: &mut Frame,
    len: usize,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<(Head, Sum)> {
    // A copy for each length has no loop, and keeps the words in registers.
    match len {
        24..32 => find_with::<4>(frame, len, maps, settings),
        32..40 => find_with::<5>(frame, len, maps, settings),
        16..24 => find_with::<3>(frame, len, maps, settings),
        40..48 => find_with::<6>(frame, len, maps, settings),
        48.. => find_with::<7>(frame, len, maps, settings),
        8..16 => find_with::<2>(frame, len, maps, settings),
        ..8 => find_with::<1>(frame, len, maps, settings),
    }
}

#[inline(always)]
fn find_with<const WORDS: usize>(
    frame: &mut Frame,
    len: usize,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<(Head, Sum)> {
    // The last word runs on into the domain.
    let Pair(_, stem) = frame.peek::<Pair<Headers, [[u8; 8]; WORDS]>>()?;
    let mut words = stem.map(u64::from_le_bytes);
    let shift = len % 8 * 8;
    words[WORDS - 1] &= (1 << shift) - 1;
    let sum = Sum::of_all(words);
    // Not folded: a name with capitals is not found, and the full path answers it.
    words[WORDS - 1] |= END << shift;
    let head = lookup::in_front(hash(settings.seed, words), &words, maps, settings);
    Some((head.unwrap_or(Head::EMPTY), sum))
}

#[inline(always)]
fn is_impossible(
    frame: &mut Frame,
    stem_len: usize,
    maps: &impl Maps,
    settings: &Settings,
) -> Option<bool> {
    let (mut at, mut starts) = (0, NO_LABELS);
    for _ in 0..MAX_LABELS {
        let [len, _] = *frame.at(NAME + at).take()?;
        check(matches!(len, 1..64))?;
        starts = starts << 8 | at as u64;
        at += usize::from(len) + 1;
        if at >= stem_len {
            break;
        }
    }
    check(at == stem_len)?;
    let stem = deny::Stem {
        start: NAME,
        len: stem_len,
        label_starts: starts,
    };
    deny::is_impossible::<STEM_WORDS>(frame, stem, false, maps, settings)
}

#[inline(always)]
fn pseudo_header(headers: &Headers) -> Sum {
    sum(headers, SOURCE, 2)
        + Sum::of(read::<u16>(headers, UDP_LEN).into())
        + Sum::of_number(UDP.into())
}

#[inline(always)]
fn check_checksum(headers: &Headers, question_sum: Sum) -> Option<()> {
    let (field, pseudo_header) = (read::<u16>(headers, UDP_CHECKSUM), pseudo_header(headers));
    let finished = (pseudo_header + sum(headers, PORTS, 4) + question_sum).is_whole();
    check(finished || field == pseudo_header.folded() || field == 0)
}

/// Adds one record of `LEN` bytes. Gives nothing if the packet could not grow, and so is unchanged,
/// and `false` on a fault.
#[inline(always)]
fn send<const LEN: usize, const WORDS: usize, H: Hook>(
    hook: &mut H,
    len: usize,
    verdict: u64,
    record: [u64; WORDS],
    question_sum: Sum,
) -> Option<bool> {
    if !hook.resize(len, len + LEN) {
        core::hint::cold_path();
        check(hook.grow_at_front::<MAX_QUERY_FRAME>(len, len + LEN))?;
    }
    let mut frame = hook.frame();
    let Some(end) = frame.at(len).take::<[u8; LEN]>() else {
        // The packet has several buffers, and it was the last that grew.
        core::hint::cold_path();
        hook.resize(len + LEN, len);
        return None;
    };
    end.copy_from_slice(&bytemuck::bytes_of(&record)[..LEN]);
    // Summed now, so that the record's registers are free for the headers.
    let sum = (question_sum + Sum::of_all(record).moved(len)).settled();
    let Some(headers) = frame.peek() else {
        return Some(false);
    };
    let (headers_sum, pseudo_header) = turn_round(headers, len + LEN, verdict);
    let datagram = headers_sum + sum;
    if H::FINISHES_CHECKSUMS {
        write(headers, UDP_CHECKSUM, (datagram + pseudo_header).field());
        return Some(true);
    }
    Some(
        hook.set_checksum(UDP_CHECKSUM, datagram, pseudo_header)
            .is_some(),
    )
}

/// Gives the sums of the UDP and DNS headers, and of the pseudo-header.
#[inline(always)]
fn turn_round(headers: &mut Headers, len: usize, verdict: u64) -> (Sum, Sum) {
    let (to, from): ([u8; 6], [u8; 6]) = (read(headers, 0), read(headers, 6));
    write(headers, 0, from);
    write(headers, 6, to);

    let (source, destination): (u32, u32) = (read(headers, SOURCE), read(headers, DESTINATION));
    let addresses = Sum::of(source.into()) + Sum::of(destination.into());
    write(headers, SOURCE, destination);
    write(headers, DESTINATION, source);
    let (first, second) = reply::ipv4_header(len - IP, addresses);
    write(headers, IP, first);
    write(headers, IP + 8, second);

    let (port, udp_len) = (read::<u16>(headers, PORTS), ((len - PORTS) as u16).to_be());
    write(headers, PORTS, 53u16.to_be());
    write(headers, PORTS + 2, port);
    write(headers, UDP_LEN, udp_len);
    write(headers, UDP_CHECKSUM, u16::MAX);
    let middle = verdict | u64::from(read::<u16>(headers, DNS + 2)) & COPIED_FLAGS;
    write(headers, DNS + 2, middle);

    let both = Sum::of(udp_len.into());
    let id = Sum::of(read::<u16>(headers, DNS).into());
    let own = Sum::of(port.into()) + Sum::of_number(53) + id + Sum::of(middle);
    (both + own, both + addresses + Sum::of_number(UDP.into()))
}

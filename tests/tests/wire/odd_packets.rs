//! What only a real veth shows: offloads, split buffers, and buffers without room.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use dnsxdp_tests::frames::{
    Checksum, Datagram, Envelope, judge_payload, judge_reply, raw_query, with_edns,
};
use dnsxdp_tests::{Hook, Marker, Message, RecordType, eventually, scenarios};
use etherparse::{IpFragOffset, Ipv4Header};
use nix::sys::socket::{self, MsgFlags, sockopt};

use crate::bed::Bed;
use crate::tap::Tap;

const POD: &str = "store-0.store.statefulset.svc.cluster.local";
const LARGE: &str = "h28.big.large.svc.cluster.local";

fn query(name: &str) -> Vec<u8> {
    raw_query(name.split('.').map(str::as_bytes), RecordType::A.into())
}

scenarios! {
    {
        native_xdp: hooked_with(Hook::NativeXdp),
        generic_xdp: hooked_with(Hook::GenericXdp),
        tc: hooked_with(Hook::Tc),
    }
    padded_and_tagged_frames_are_answered,
    fragments_pass,
    a_query_split_over_two_buffers_is_answered,
    a_batch_of_segments_loses_no_query,
    any_tailroom_is_enough,
    a_checksum_is_finished_unless_left_to_the_nic,
    a_reply_over_the_mtu_passes,
}

fn hooked_with(hook: Hook, scenario: fn(&Bed) -> Result<()>) -> Result<()> {
    scenario(&Bed::start(hook, &[])?)
}

fn padded_and_tagged_frames_are_answered(bed: &Bed) -> Result<()> {
    let tap = Tap::open(&bed.client)?;
    for envelope in [Envelope::IPV4, Envelope::IPV6] {
        let plain = envelope.around(&query(POD));
        let tagged = Envelope {
            vlan: Some(7),
            ..envelope
        }
        .around(&query(POD));
        for frame in [
            [&plain[..], &[0; 5]].concat(),
            [&plain[..], &[9; 60]].concat(),
            tagged,
        ] {
            tap.send(&frame)?;
            assert_eq!(judge_reply(&plain, &tap.reply()?)?.answers.len(), 1);
        }
    }
    Ok(())
}

fn fragments_pass(bed: &Bed) -> Result<()> {
    let tap = Tap::open(&bed.client)?;
    let frame = Envelope::IPV4.around(&query(POD));
    let (mut header, datagram) = Ipv4Header::from_slice(&frame[14..])?;
    header.dont_fragment = false;
    for (offset, part) in [(0, &datagram[..64]), (8, &datagram[64..])] {
        header.more_fragments = offset == 0;
        header.fragment_offset = IpFragOffset::try_new(offset)?;
        header.set_payload_len(part.len())?;
        header.header_checksum = header.calc_header_checksum();
        tap.send(&[&frame[..14], &header.to_bytes(), part].concat())?;
    }
    assert!(Marker::sent(&Message::from_vec(
        &Datagram::decode(&tap.reply()?)?.payload
    )?));
    assert_eq!(bed.marker.take_datagrams(), [query(POD)]);
    Ok(())
}

/// The kernel puts what is added to a corked datagram into a page of its own.
fn a_query_split_over_two_buffers_is_answered(bed: &Bed) -> Result<()> {
    let (socket, query) = (bed.client.dns().socket()?, query(POD));
    socket::send(
        socket.as_raw_fd(),
        &query[..20],
        MsgFlags::from_bits_retain(nix::libc::MSG_MORE),
    )?;
    socket.send(&query[20..])?;
    let mut reply = [0; 512];
    let len = socket.recv(&mut reply)?;
    assert_eq!(judge_payload(&query, &reply[..len])?.answers.len(), 1);
    Ok(())
}

/// A `UDP_SEGMENT` batch passes whole, unless native XDP makes the sender cut it up first.
fn a_batch_of_segments_loses_no_query(bed: &Bed) -> Result<()> {
    let (socket, query) = (bed.client.dns().socket()?, query(POD));
    socket::setsockopt(&socket, sockopt::UdpGsoSegment, &query.len().try_into()?)?;
    socket.send(&query.repeat(3))?;
    let passes = bed.hook != Hook::NativeXdp;
    for _ in 0..3 {
        let mut reply = [0; 512];
        let len = socket.recv(&mut reply)?;
        assert_eq!(Marker::sent(&Message::from_vec(&reply[..len])?), passes);
    }
    assert_eq!(
        bed.marker.take_datagrams(),
        vec![query; if passes { 3 } else { 0 }]
    );
    Ok(())
}

/// The tailroom behind a packet depends on its length. Each query is answered, and counted once.
fn any_tailroom_is_enough(bed: &Bed) -> Result<()> {
    let counts = || {
        Ok::<_, anyhow::Error>((
            bed.counted("records")?,
            bed.agent.metric("dnsxdp_queries_total")?,
        ))
    };
    let (answered, all) = counts()?;
    for (padding, (name, count)) in (0..130).flat_map(|len| [(len, (POD, 1)), (len, (LARGE, 28))]) {
        let query = with_edns(query(name), 1232, &[(12, &vec![0; padding])]);
        assert_eq!(
            judge_payload(&query, &bed.client.dns().exchange(&query)?)?
                .answers
                .len(),
            count
        );
    }
    assert!(Marker::sent(
        &bed.client.dns().ask("example.com", RecordType::A)?
    ));
    assert_eq!(counts()?, (answered + 260, all + 261));
    Ok(())
}

/// A receiver trusts a checksum that was left to a NIC, so look at the field itself.
fn a_checksum_is_finished_unless_left_to_the_nic(bed: &Bed) -> Result<()> {
    for offload in [true, false] {
        bed.client.set_offload(offload)?;
        let left_to_nic = offload && bed.hook == Hook::Tc;
        for dns in [bed.client.dns(), bed.client.dns6()] {
            let tap = Tap::open(&bed.client)?;
            assert_eq!(dns.ask(POD, RecordType::A)?.answers.len(), 1);
            let expected = if left_to_nic {
                Checksum::Unfinished
            } else {
                Checksum::Finished
            };
            assert_eq!(Datagram::decode(&tap.reply()?)?.checksum, expected);
        }
    }
    Ok(())
}

fn a_reply_over_the_mtu_passes(bed: &Bed) -> Result<()> {
    bed.client.set_mtu(500)?;
    eventually("the large reply is left to the stack", || {
        let reply = bed
            .client
            .dns()
            .timeout(std::time::Duration::from_secs(1))
            .ask(LARGE, RecordType::A)?;
        Marker::sent(&reply).then_some(()).context("answered")
    })?;
    assert!(bed.counted("too_large")? > 0);
    Ok(())
}

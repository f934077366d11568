//! Answers a second to a client in XDP, whose packets go through the veth's driver both ways.
//!
//! Each end's receive work runs in a NAPI thread. The client's has one core, and all of a server's
//! work, that thread included, has the other.

use std::collections::BTreeSet;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use aya::programs::XdpMode;
use bytemuck::{Zeroable, must_cast};
use dnsxdp_tests::frames::Envelope;
use dnsxdp_tests::{DNS_V4, Hook, NODE_V4, Netns, eventually};
use dnsxdp_yardsticks::{CLIENT_PORT, ClientQuery, ClientTurn, STARTER_LEN};
use nix::unistd::Pid;

use crate::cores::{self, Cores};
use crate::figures::{Figures, real};
use crate::lineup::{Contestant, Lineup, Reply, Work, set_in_sysfs};
use crate::names::FEW;
use crate::queries::PodQuery;
use crate::sockets::RATE;
use crate::yardsticks::Yardsticks;
use crate::{progress, usage};

pub const HOOK: Hook = Hook::NativeXdp;
const SERVER_CPU: &str = "server's CPU, ns an answer";
/// A veth's ring holds 256 frames, and half as many in flight halve the rate.
const IN_FLIGHT: usize = 240;

type TurnBytes = [u8; size_of::<ClientTurn>()];

struct XdpClient<'a> {
    server: &'a Contestant,
    programs: Yardsticks,
    /// A socket at the server's end.
    starter: UdpSocket,
    /// The processes and the NAPI thread that do the server's work.
    workers: Vec<u32>,
}

pub fn measure(quick: bool) -> Result<Figures> {
    let (rounds, milliseconds) = if quick { (3, 150) } else { (21, 250) };
    let span = Duration::from_millis(milliseconds);
    let cores = Cores::find()?;
    let lineup = Lineup::start(&[HOOK], FEW, cores.server)?;
    let queries = PodQuery::list(FEW)?;
    let attach = |it| XdpClient::attach(it, &queries, cores).context(it.name.clone());
    let mut clients = (lineup.contestants.iter().map(attach)).collect::<Result<Vec<_>>>()?;
    // The first turn fills CoreDNS's cache.
    clients
        .iter_mut()
        .try_for_each(|it| it.turn(span).map(drop))?;

    let mut figures = Figures::default();
    for _ in progress::rounds("driver", rounds) {
        for client in &mut clients {
            let name = &client.server.name;
            let (rate, cpu) = client.turn(span).context(name.clone())?;
            figures.note(name, RATE, rate);
            figures.note(name, SERVER_CPU, cpu);
        }
        clients.reverse();
    }
    Ok(figures)
}

impl<'a> XdpClient<'a> {
    fn attach(server: &'a Contestant, queries: &[PodQuery], cores: Cores) -> Result<Self> {
        let client = &server.client;
        let envelope = Envelope {
            source: SocketAddr::from((client.v4, CLIENT_PORT)),
            destination: SocketAddr::from((DNS_V4, server.port)),
            ..Envelope::IPV4
        };
        let mut programs = Yardsticks::load(0)?;
        let mut list = programs.array::<[u8; size_of::<ClientQuery>()]>("client_queries")?;
        for (id, query) in (0..).zip(queries) {
            let frame = envelope.around(&query.bytes);
            let mut stored = ClientQuery::zeroed();
            stored.rest[..frame.len() - 12].copy_from_slice(&frame[12..]);
            stored.len = (frame.len() - 12).try_into()?;
            stored.ending = match server.reply {
                Reply::Answer => query.address.octets(),
                Reply::Reflection => *frame.last_chunk().context("no frame")?,
            };
            list.set(id, must_cast::<_, [u8; _]>(stored), 0)?;
        }
        let program = programs.xdp("client")?;
        (client.netns).enter(|| Ok(program.attach("eth0", XdpMode::Driver).map(drop)?))?;
        // A veth takes XDP's frames only if it has NAPI, which GRO gives it.
        (server.node).run(&format!("ethtool -K {} gro on", client.interface))?;
        give_thread(&client.netns, "eth0", cores.client)?;
        let mut workers = give_thread(&server.node, &client.interface, cores.server)?;
        if let Work::Processes(pids) = &server.work {
            workers.extend(pids);
        }
        let starter = server.node.enter(|| Ok(UdpSocket::bind((NODE_V4, 0))?))?;
        starter.connect((client.v4, CLIENT_PORT))?;
        Ok(Self {
            server,
            programs,
            starter,
            workers,
        })
    }

    /// Returns the answers a second, and the server's nanoseconds for each.
    fn turn(&mut self, span: Duration) -> Result<(f64, f64)> {
        let mut state = self.programs.array::<TurnBytes>("client_turn")?;
        let turn = ClientTurn {
            queries: FEW.into(),
            answers: (self.server.reply == Reply::Answer).into(),
            span: span.as_nanos().try_into()?,
            ..ClientTurn::zeroed()
        };
        state.set(0, must_cast::<_, TurnBytes>(turn), 0)?;
        let before = usage::process_time(&self.workers)?;
        for _ in 0..IN_FLIGHT {
            self.starter.send(&[0; STARTER_LEN])?;
        }
        thread::sleep(span);
        let turn = eventually("the client stops", || {
            let turn: ClientTurn = must_cast(state.get(&0, 0)?);
            ensure!(turn.ended != 0, "it has {} answers", turn.right);
            Ok(turn)
        })?;
        // The queries that are still in flight are answered meanwhile.
        thread::sleep(Duration::from_millis(30));
        let cpu = usage::process_time(&self.workers)?.saturating_sub(before);
        ensure!(turn.wrong == 0, "{} replies were wrong", turn.wrong);
        let (answers, elapsed) = (real(turn.right), real(turn.ended - turn.started));
        Ok((answers * 1e9 / elapsed, cpu.as_secs_f64() * 1e9 / answers))
    }
}

/// Moves an interface's NAPI into threads on one core, and returns their ids.
fn give_thread(netns: &Netns, interface: &str, core: usize) -> Result<Vec<u32>> {
    let before = napi_threads(interface)?;
    set_in_sysfs(netns, interface, "threaded", "1")?;
    let new: Vec<_> = napi_threads(interface)?
        .difference(&before)
        .copied()
        .collect();
    ensure!(!new.is_empty(), "{interface} got no NAPI thread");
    for id in &new {
        cores::pin(Pid::from_raw((*id).try_into()?), core)?;
    }
    Ok(new)
}

fn napi_threads(interface: &str) -> Result<BTreeSet<u32>> {
    let start = format!("napi/{interface}-");
    let ids = fs::read_dir("/proc")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let name = |id: &u32| fs::read_to_string(format!("/proc/{id}/comm"));
    Ok(ids
        .filter(|id| name(id).is_ok_and(|it| it.starts_with(&start)))
        .collect())
}

//! The one client that asks every contestant. A lost or wrong reply ends the measurement.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use anyhow::{Context, Result, bail};
use nix::libc;

use crate::lineup::Reply;
use crate::queries::PodQuery;

const BATCH: usize = 32;
/// Queries in flight: enough that a server never runs dry, and too few to overflow its socket.
const IN_FLIGHT: usize = 4 * BATCH;
const REPLY_ROOM: usize = 320;

pub struct Asker<'a> {
    socket: &'a UdpSocket,
    queries: &'a [PodQuery],
    expected: Reply,
    next: usize,
    /// How many replies each id is still owed, so that none counts twice.
    awaited: Vec<u32>,
}

impl<'a> Asker<'a> {
    pub fn new(socket: &'a UdpSocket, queries: &'a [PodQuery], expected: Reply) -> Self {
        Self {
            socket,
            queries,
            expected,
            next: 0,
            awaited: vec![0; queries.len()],
        }
    }

    /// Asks in batches until `enough` says so, given the replies so far. Returns their number.
    pub fn flood(&mut self, enough: impl Fn(usize) -> bool) -> Result<usize> {
        let mut buffers = vec![[0; REPLY_ROOM]; IN_FLIGHT];
        let mut reply_vectors: Vec<_> = (buffers.iter_mut())
            .map(|buffer| vector(buffer.as_mut_ptr(), REPLY_ROOM))
            .collect();
        let mut replies: Vec<_> = reply_vectors.iter_mut().map(header).collect();
        let (mut sent, mut received) = (0, 0);
        loop {
            let stopping = enough(received);
            while !stopping && sent - received + BATCH <= IN_FLIGHT {
                self.send_batch()?;
                sent += BATCH;
            }
            if sent == received {
                return Ok(received);
            }
            // SAFETY: each header points at one vector and that at one buffer, and all of them live.
            let count = unsafe {
                libc::recvmmsg(
                    self.socket.as_raw_fd(),
                    replies.as_mut_ptr(),
                    replies.len().try_into()?,
                    libc::MSG_WAITFORONE,
                    ptr::null_mut(),
                )
            };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error());
            let count = count.with_context(|| format!("{} got no reply", sent - received))?;
            for (reply, buffer) in replies.iter().zip(&buffers).take(count) {
                self.check(&buffer[..reply.msg_len as usize])?;
            }
            received += count;
        }
    }

    /// Asks one query at a time, and returns the round trips.
    pub fn ping(&mut self, span: Duration) -> Result<Vec<Duration>> {
        let (begin, mut times) = (Instant::now(), Vec::new());
        let mut reply = [0; REPLY_ROOM];
        while times.is_empty() || begin.elapsed() < span {
            let query = self.take_query();
            let start = Instant::now();
            self.socket.send(query)?;
            let length = self.socket.recv(&mut reply).context("no reply")?;
            times.push(start.elapsed());
            self.check(&reply[..length])?;
        }
        Ok(times)
    }

    fn send_batch(&mut self) -> Result<()> {
        let mut vectors = [vector(ptr::null_mut(), 0); BATCH];
        for slot in &mut vectors {
            let query = self.take_query();
            *slot = vector(query.as_ptr().cast_mut(), query.len());
        }
        let mut headers = vectors.each_mut().map(header);
        let (socket, count) = (self.socket.as_raw_fd(), BATCH.try_into()?);
        // SAFETY: each header points at one live vector, whose query the kernel only reads.
        let sent = unsafe { libc::sendmmsg(socket, headers.as_mut_ptr(), count, 0) };
        if usize::try_from(sent) != Ok(BATCH) {
            return Err(io::Error::last_os_error()).context("sending a batch");
        }
        Ok(())
    }

    fn take_query(&mut self) -> &'a [u8] {
        let id = self.next;
        self.next = (id + 1) % self.queries.len();
        self.awaited[id] += 1;
        &self.queries[id].bytes
    }

    fn check(&mut self, reply: &[u8]) -> Result<()> {
        if let Some(id) = reply.first_chunk().copied().map(u16::from_be_bytes)
            && let Some(query) = self.queries.get(usize::from(id))
            && self.awaited[usize::from(id)] > 0
            && query.accepts(reply, self.expected)
        {
            self.awaited[usize::from(id)] -= 1;
            return Ok(());
        }
        bail!("a wrong or unasked reply: {}", reply.escape_ascii())
    }
}

fn vector(start: *mut u8, length: usize) -> libc::iovec {
    libc::iovec {
        iov_base: start.cast(),
        iov_len: length,
    }
}

fn header(vector: &mut libc::iovec) -> libc::mmsghdr {
    // SAFETY: zeros make a valid header, with neither address nor control data.
    let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
    header.msg_hdr.msg_iov = vector;
    header.msg_hdr.msg_iovlen = 1;
    header
}

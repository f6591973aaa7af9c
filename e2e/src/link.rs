//! A TCP proxy that fails on demand.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::address::{free_address, listen};

/// A link stops reading from one side while this many bytes are on their way to the other. It is about as much as
/// TCP allows, so a delay lets a burst through whole.
const WINDOW_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Delayed(Duration),
    Stalled,
    Cut,
}

/// Forwards connections from its own address to a target.
pub struct Link {
    address: SocketAddr,
    state: watch::Sender<State>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    /// Opens a link to this address.
    pub async fn to(target: SocketAddr) -> Self {
        let address = free_address();
        let listener = listen(address).await;
        let (state, watched) = watch::channel(State::Open);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(forward(client, target, watched.clone()));
            }
        });
        Self { address, state, _task: AbortOnDropHandle::new(task) }
    }

    /// The address that clients connect to in place of the target's.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and each new one, until the link is restored.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Keeps connections open and passes no byte. What was sent meanwhile arrives when the link is restored.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }

    /// Holds every byte back for this long in each direction, until the link is restored.
    pub fn delay(&self, latency: Duration) {
        self.state.send_replace(State::Delayed(latency));
    }

    /// Ends a cut, a stall or a delay.
    pub fn restore(&self) {
        self.state.send_replace(State::Open);
    }
}

/// Serves one connection. The result only lets `?` end it.
async fn forward(mut client: TcpStream, target: SocketAddr, state: watch::Receiver<State>) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).ok()?;
    server.set_nodelay(true).ok()?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let mut until_cut = state.clone();
    tokio::select! {
        biased;
        _ = until_cut.wait_for(|state| *state == State::Cut) => None,
        ended = pump(from_client, to_server, state.clone()) => ended,
        ended = pump(from_server, to_client, state) => ended,
    }
}

/// Bytes that a link has read and not yet passed on. An empty chunk stands for the end of the stream.
struct Chunk {
    read_at: Instant,
    bytes: Vec<u8>,
}

/// Copies one direction. It goes on reading while earlier bytes wait, so that delays do not add up.
async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut state: watch::Receiver<State>) -> Option<()> {
    let mut buffer = vec![0; READ_BYTES];
    let mut waiting: VecDeque<Chunk> = VecDeque::new();
    let mut waiting_bytes = 0;
    loop {
        let has_ended = waiting.back().is_some_and(|chunk| chunk.bytes.is_empty());
        let may_read = !has_ended && waiting_bytes < WINDOW_BYTES;
        tokio::select! {
            biased;
            Some(()) = until_due(waiting.front(), &mut state) => {
                let chunk = waiting.pop_front().filter(|chunk| !chunk.bytes.is_empty())?;
                waiting_bytes -= chunk.bytes.len();
                to.write_all(&chunk.bytes).await.ok()?;
            }
            read = from.read(&mut buffer), if may_read => {
                let length = read.unwrap_or(0);
                waiting_bytes += length;
                waiting.push_back(Chunk { read_at: Instant::now(), bytes: buffer[..length].to_vec() });
            }
            else => return None,
        }
    }
}

/// Waits until the link lets this chunk pass. Returns `None` if there is no chunk, or no link any more.
async fn until_due(chunk: Option<&Chunk>, state: &mut watch::Receiver<State>) -> Option<()> {
    let read_at = chunk?.read_at;
    loop {
        let current = *state.borrow_and_update();
        match current {
            State::Open => return Some(()),
            State::Delayed(latency) => tokio::select! {
                () = sleep_until(read_at + latency) => return Some(()),
                changed = state.changed() => changed.ok()?,
            },
            State::Stalled | State::Cut => state.changed().await.ok()?,
        }
    }
}

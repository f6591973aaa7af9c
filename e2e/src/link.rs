//! A TCP proxy that fails on demand.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::address::{free_address, listen};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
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

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and each new one, until restored.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Keeps connections open and passes no byte. What was sent meanwhile arrives when the link is restored.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }

    pub fn restore(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn forward(mut client: TcpStream, target: SocketAddr, state: watch::Receiver<State>) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut until_cut = state.clone();
    tokio::select! {
        biased;
        _ = until_cut.wait_for(|state| *state == State::Cut) => None,
        ended = pump(from_client, to_server, state.clone()) => ended,
        ended = pump(from_server, to_client, state) => ended,
    }
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut state: watch::Receiver<State>) -> Option<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        state.wait_for(|state| *state == State::Open).await.ok()?;
        if read == 0 {
            return None;
        }
        to.write_all(&buffer[..read]).await.ok()?;
    }
}

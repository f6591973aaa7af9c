//! Loopback addresses that no other test will take.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};

/// Below the range that the kernel hands to outgoing connections, so a port stays free while its server is down.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 50;

struct Pool {
    unused: Range<u16>,
    /// A UDP socket on a block's first port claims the block against other test processes, until this one ends.
    claims: Vec<UdpSocket>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { unused: 0..0, claims: Vec::new() });

/// An address on 127.0.0.1 that is free now and is never handed out again.
pub fn free_address() -> SocketAddr {
    let mut pool = POOL.lock();
    loop {
        let Some(port) = pool.unused.next() else {
            pool.claim_block();
            continue;
        };
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        if bind(address).is_ok() {
            return address;
        }
    }
}

impl Pool {
    fn claim_block(&mut self) {
        let mut firsts: Vec<u16> = PORTS.step_by(BLOCK.into()).collect();
        fastrand::shuffle(&mut firsts);
        let (first, claim) = firsts
            .into_iter()
            .find_map(|first| Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?)))
            .expect("a free block of loopback ports");
        self.unused = first..first + BLOCK;
        self.claims.push(claim);
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Listens on an address, which may be one that this process has only just closed.
pub(crate) async fn listen(address: SocketAddr) -> TcpListener {
    // A child that is between fork and exec still holds the old socket, for a moment.
    let attempt = async || bind(address).and_then(|socket| socket.listen(4096));
    crate::eventually_within(std::time::Duration::from_secs(5), &format!("{address} is free"), attempt).await
}

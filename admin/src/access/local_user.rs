//! Which user of this machine is at the other end of a connection on loopback.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;

const ROOT: u32 = 0;
/// The state of a socket that is connected. One that has been closed is listed as root's.
const ESTABLISHED: &str = "01";
/// The kernel's list can miss a socket while others come and go.
const TRIES: usize = 3;

/// Whether the socket at `peer`, which is connected to our `port`, belongs to this process's user or to root.
pub async fn is_owner_or_root(peer: SocketAddr, port: u16) -> bool {
    tokio::task::spawn_blocking(move || look_up(peer, port)).await.unwrap_or(false)
}

fn look_up(peer: SocketAddr, port: u16) -> bool {
    let own = std::fs::metadata("/proc/self").map(|process| process.uid()).ok();
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().cycle().take(2 * TRIES);
    let user =
        tables.filter_map(|table| std::fs::read_to_string(table).ok()).find_map(|table| user_in(&table, peer, port));
    user.is_some_and(|user| user == ROOT || Some(user) == own)
}

fn user_in(table: &str, peer: SocketAddr, port: u16) -> Option<u32> {
    table.lines().find_map(|line| {
        let [_, local, remote, ESTABLISHED, _, _, _, user, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_it = address(local)? == (peer.ip().to_canonical(), peer.port()) && address(remote)?.1 == port;
        user.parse().ok().filter(|_| is_it)
    })
}

/// The kernel writes an address in hexadecimal, as words of four bytes in the machine's own byte order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for word in words.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn our_own_connection_is_known_until_it_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let (_server, peer) = listener.accept().unwrap();
        assert!(look_up(peer, port));
        drop(client);
        assert!(!look_up(peer, port));
    }
}

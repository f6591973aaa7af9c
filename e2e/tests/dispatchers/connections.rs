//! Connections do not outlive their lifetime, so traffic follows an address that has moved.

use std::net::SocketAddr;

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use waystation_e2e::{Hub, Receiver, destination, eventually_within, free_address, throughout};

use crate::keyed::{Load, progress};
use crate::support::A_WHILE;

/// A proxy that behaves like a DNS name. A new connection goes to the current target, and an open one keeps its own.
async fn serve_name(listener: TcpListener, target: watch::Receiver<SocketAddr>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let target = *target.borrow();
        connections.spawn(async move {
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
        });
    }
}

#[tokio::test]
async fn traffic_follows_a_name_to_its_new_address_while_the_old_one_still_answers() {
    let old = Receiver::start().await;
    let new = Receiver::start().await;
    let name = free_address();
    let (points_at, target) = watch::channel(old.address());
    let _name = AbortOnDropHandle::new(tokio::spawn(serve_name(TcpListener::bind(name).await.unwrap(), target)));
    // With one handler the one connection is always busy, so nothing but its age can end it.
    let billing = destination("billing", json!({"url": format!("http://{name}"), "dispatcher": {"handlers": 1}}));
    let hub = Hub::builder().flags("dispatcher", &["--connection-lifetime=2s"]).start(&[billing]).await;
    let load = Load::start(&[hub.sender().clone()], 2);
    progress(&old, 20).await;

    points_at.send_replace(new.address());

    eventually_within(A_WHILE * 15, "the new address gets traffic", async || new.count() > 0).await;
    let left_behind = old.count();
    throughout(A_WHILE, "the old address gets no more", async || old.count() == left_behind).await;
    let accepted = load.finish().await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(old.count() + new.count(), accepted.len());
}

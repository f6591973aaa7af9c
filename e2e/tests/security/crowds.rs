//! A thousand greedy or slow connections at once.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use waystation_e2e::{Hub, Receiver, eventually, repository, throughout};

use crate::support::to;

const CROWD: usize = 1000;
const MAX_BODY_BYTES: usize = 4 << 20;

/// What the chart allows an ingest pod, in bytes.
fn memory_limit() -> u64 {
    let values = std::fs::read(repository().join("charts/waystation/values.yaml")).expect("the chart's values");
    let values: serde_json::Value = serde_yaml::from_slice(&values).expect("YAML");
    let limit = values["ingest"]["resources"]["limits"]["memory"].as_str().and_then(|text| text.strip_suffix("Mi"));
    limit.and_then(|number| number.parse::<u64>().ok()).expect("a limit in Mi") << 20
}

async fn announce_largest(address: SocketAddr) -> std::io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    // A small buffer keeps the kernel from buffering gigabytes for the crowd.
    socket.set_send_buffer_size(64 * 1024)?;
    let mut stream = socket.connect(address).await?;
    stream
        .write_all(format!("POST /crowd HTTP/1.1\r\nHost: hub\r\nContent-Length: {MAX_BODY_BYTES}\r\n\r\n").as_bytes())
        .await?;
    Ok(stream)
}

/// Opens a crowd of connections to a hub. Each announces the largest body and then does what `behave` says. Asserts
/// that ordinary messages are accepted all the while, and delivered.
async fn assert_withstood<Member>(behave: impl Fn(TcpStream) -> Member)
where
    Member: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit on open files");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("a higher limit on open files");
    let receiver = Receiver::start().await;
    let sink = Receiver::stopped();
    let hub = Hub::separate(&[
        to("ordinary", &receiver, json!({"include": [{"cel": "path == '/'"}]})),
        to(
            "crowd",
            &sink,
            json!({"suspend": true, "include": [{"cel": "path == '/crowd'"}], "storage": {"queue": "256Mi"}}),
        ),
    ])
    .await;

    let mut crowd = JoinSet::new();
    for _ in 0..CROWD {
        crowd.spawn(behave(announce_largest(hub.sender().address()).await.expect("a connection")));
    }
    let mut count = 0;
    throughout(Duration::from_secs(5), "ordinary messages are accepted", async || {
        let answer = hub.sender().post(format!("{count:1024}")).await;
        count += 1;
        if answer.status == 202 { Ok(()) } else { Err(answer) }
    })
    .await;

    receiver.wait_for_bodies((0..count).map(|number| format!("{number:1024}"))).await;
    let peak = hub.ingests[0].peak_rss();
    assert!(peak < memory_limit(), "ingest took {} MiB", peak >> 20);

    crowd.shutdown().await;
    let largest = Bytes::from(vec![b'x'; MAX_BODY_BYTES]);
    eventually("the largest body is taken again", async || {
        hub.sender()
            .request(http::Method::POST, "/", &[], largest.clone())
            .await
            .is_ok_and(|answer| answer.status == 202)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_connections_sending_the_largest_body_leave_room_for_ordinary_requests() {
    let body = Bytes::from(vec![b'x'; MAX_BODY_BYTES]);
    let ended = Arc::new(AtomicUsize::new(0));
    assert_withstood(|mut stream| {
        let body = body.clone();
        let ended = ended.clone();
        async move {
            let (mut reader, mut writer) = stream.split();
            let _ = tokio::join!(writer.write_all(&body), reader.read_u8());
            ended.fetch_add(1, Ordering::Relaxed);
            Ok(())
        }
    })
    .await;
    assert!(ended.load(Ordering::Relaxed) > 0, "no member of the crowd was answered");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_connections_withholding_their_last_byte_leave_room_for_ordinary_requests() {
    let body = Bytes::from(vec![b'x'; MAX_BODY_BYTES - 1]);
    assert_withstood(|mut stream| {
        let body = body.clone();
        async move {
            stream.write_all(&body).await?;
            std::future::pending().await
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_connections_dripping_the_largest_body_leave_room_for_ordinary_requests() {
    assert_withstood(|mut stream| async move {
        loop {
            stream.write_all(b"x").await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    })
    .await;
}

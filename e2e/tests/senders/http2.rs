//! HTTP/2 with prior knowledge, under the limits of HTTP/1.1.

use std::io;
use std::iter::repeat_n;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use waystation_e2e::{Hub, PATIENCE, eventually};

use crate::support::open_hub;

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The preface, and an empty `SETTINGS` frame.
const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// One HTTP/2 connection.
#[derive(Clone)]
struct Client(SendRequest<Body>);

impl Client {
    async fn connect(hub: &Hub) -> Self {
        let socket = TcpStream::connect(hub.sender().address()).await.unwrap();
        let (requests, connection) = handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Self(requests)
    }

    /// The status of the answer, if one comes.
    async fn post(&self, headers: &[(String, String)], body: Body) -> Option<u16> {
        let mut request = Request::post("http://hub/in?a=1");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let answer = self.0.clone().send_request(request.body(body).unwrap()).await;
        answer.ok().map(|answer| answer.status().as_u16())
    }
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A body of no stated length that has this many bytes, and then never ends.
fn unfinished(length: usize) -> Body {
    let start = stream::iter([Ok(Frame::data(Bytes::from(vec![b'x'; length])))]);
    StreamBody::new(start.chain(stream::pending())).boxed_unsync()
}

#[tokio::test]
async fn many_streams_share_a_connection_and_a_large_body_arrives_whole() {
    let (hub, receiver) = open_hub(&["--max-connections=1"]).await;
    let client = Client::connect(&hub).await;
    let large = Vec::from_iter((0..1_000_000_u32).map(|number| (number % 251) as u8));

    assert_eq!(client.post(&[], whole(large.clone())).await, Some(202));
    let statuses = join_all((0..300).map(|number| client.post(&[], whole(number.to_string())))).await;

    assert_eq!(statuses, [Some(202); 300]);
    let first = receiver.wait_for(301).await.into_iter().find(|request| request.body == large).unwrap();
    assert_eq!(first.header("waystation-path"), Some("/in?a=1"));
    assert!(first.header("via").unwrap().starts_with("2 "));
    // The connection is idle now, so it gives way.
    hub.sender().post("m").await.accepted();
}

#[tokio::test]
async fn a_request_that_is_too_large_too_slow_or_cut_short_is_not_stored() {
    let (hub, receiver) = open_hub(&["--request-timeout=2s"]).await;
    let client = Client::connect(&hub).await;
    let large = |size| [("x-large".to_owned(), "x".repeat(size))];
    let many = Vec::from_iter((0..101).map(|number| (format!("x-{number}"), String::new())));

    assert_eq!(client.post(&large(33 << 10), whole("m")).await, Some(431));
    assert_eq!(client.post(&many, whole("m")).await, Some(431));
    assert_eq!(client.post(&[], whole(vec![0; (4 << 20) + 1])).await, Some(413));
    assert_eq!(client.post(&[], unfinished(1)).await, Some(408));
    // These frames are a POST to `/`, one byte of its body, and a reset that cancels it.
    let mut cancelling = TcpStream::connect(hub.sender().address()).await.unwrap();
    let begun = b"\0\0\x03\x01\x04\0\0\0\x01\x83\x86\x84\0\0\x01\0\0\0\0\0\x01m";
    cancelling.write_all(&[OPENING, begun].concat()).await.unwrap();
    assert_eq!(client.post(&large(31 << 10), whole("whole")).await, Some(202));
    cancelling.write_all(b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08").await.unwrap();
    hub.wait_for_metric("ingest_messages_total", &[("result", "bad_request")], 1).await;
    hub.wait_for_metric("ingest_messages_total", &[("result", "timeout")], 1).await;
    receiver.wait_for(1).await;
    assert_eq!(receiver.delivered(), ["whole"]);
}

/// Opens a connection whose first request's headers never end, although a further byte of them keeps coming.
/// The task ends when ingest has closed the connection.
async fn trickle_headers(hub: &Hub) -> JoinHandle<()> {
    let mut socket = TcpStream::connect(hub.sender().address()).await.unwrap();
    // This is the start of a frame of 16,000 bytes of headers.
    socket.write_all(&[OPENING, b"\0\x3e\x80\x01\x04\0\0\0\x01"].concat()).await.unwrap();
    // Ingest's own settings show that the connection has a slot.
    socket.read_u8().await.unwrap();
    tokio::spawn(async move {
        while socket.write_all(b"\x83").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    })
}

#[tokio::test]
async fn headers_that_never_end_meet_the_idle_timeout() {
    let (hub, receiver) = open_hub(&["--idle-timeout=1s"]).await;

    let slow = trickle_headers(&hub).await;

    timeout(PATIENCE, slow).await.expect("the connection is closed").unwrap();
    assert_eq!(receiver.count(), 0);
}

#[tokio::test]
async fn headers_that_never_end_give_their_slot_to_a_new_sender() {
    let (hub, receiver) = open_hub(&["--max-connections=1", "--idle-timeout=1h"]).await;
    let slow = trickle_headers(&hub).await;

    eventually("a new sender gets in", async || hub.sender().post("new").await.status == 202).await;

    timeout(PATIENCE, slow).await.expect("the connection is closed").unwrap();
    receiver.wait_for_bodies(["new"]).await;
}

/// Begins a request for each client whose body of `length` bytes never ends, and waits until one of them is refused.
/// The others stay open until the result is dropped.
async fn overfill(clients: impl Iterator<Item = Client>, length: usize) -> JoinSet<Option<u16>> {
    let mut open = JoinSet::from_iter(clients.map(|client| async move { client.post(&[], unfinished(length)).await }));
    let first_answer = timeout(PATIENCE, open.join_next()).await.expect("a request is refused");
    assert_eq!(first_answer.unwrap().unwrap(), Some(503));
    open
}

#[tokio::test]
async fn streams_are_bounded_by_the_pods_memory() {
    let (hub, _receiver) = open_hub(&["--ingest-memory=16Mi"]).await;
    let client = Client::connect(&hub).await;

    let _open = overfill(repeat_n(client.clone(), 4), 3 << 20).await;

    assert!(hub.metrics().await.count("ingest_messages_total", &[("result", "overloaded")]) > 0);
    assert_eq!(client.post(&[], whole("ordinary")).await, Some(202));
}

#[tokio::test]
async fn streams_are_bounded_by_their_number() {
    let (hub, _receiver) = open_hub(&["--max-connections=4"]).await;
    let (one, other) = (Client::connect(&hub).await, Client::connect(&hub).await);

    // The pod takes 100 streams, so the refusal of one of these shows that all the others are open.
    let _open = overfill(repeat_n(one, 51).chain(repeat_n(other.clone(), 50)), 1).await;

    assert_eq!(other.post(&[], whole("m")).await, Some(503));
    hub.sender().post("HTTP/1.1 is unaffected").await.accepted();
}

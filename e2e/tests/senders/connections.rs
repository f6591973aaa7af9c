//! Idle connections, and what a proxy in front of ingest needs.

use std::time::Duration;

use http::Method;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use waystation_e2e::{Sender, Signal, eventually, free_address, start_nginx};

use crate::support::{now, open_hub, recipes, start};

const REQUEST: &str = "POST / HTTP/1.1\r\nHost: hub\r\nContent-Length: 1\r\n\r\nm";

#[tokio::test]
async fn nginx_can_use_a_connection_that_has_been_idle_for_longer_than_headers_may_take() {
    let (hub, receiver) = open_hub(&["--request-timeout=1s"]).await;
    let folder = tempfile::tempdir().unwrap();
    let address = free_address();
    let config = format!(
        "access_log off; upstream hub {{ server {}; keepalive 4; }}
         server {{ listen {address}; location / {{
             proxy_pass http://hub; proxy_http_version 1.1; proxy_set_header Connection ''; }} }}",
        hub.sender().address()
    );
    let _nginx = start_nginx("nginx", folder.path(), address, &config).await;
    let proxy = Sender::new(address);
    // nginx would replace a closed connection unseen, so one of the test's own shows that ingest keeps it. Its stray
    // line break is not the start of a slow request.
    let mut direct = hub.sender().connect().await;
    direct.write(REQUEST).await;
    direct.answer().await.unwrap().accepted();
    direct.write("\r\n").await;

    // Each pause ends at about the moment at which the headers of a request would time out.
    for pause in [0, 995, 1000, 1005] {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        for answer in futures::future::join_all((0..4).map(|_| proxy.post("m"))).await {
            answer.accepted();
        }
    }

    direct.write(REQUEST).await;
    direct.answer().await.expect("the connection is still open").accepted();
    receiver.wait_for(18).await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_the_idle_timeout_with_no_answer() {
    let (hub, _receiver) = open_hub(&["--idle-timeout=1s"]).await;
    let mut connection = hub.sender().connect().await;
    connection.write(REQUEST).await;
    connection.answer().await.unwrap().accepted();

    assert!(connection.answer().await.is_none());
}

#[tokio::test]
async fn new_senders_get_in_when_every_slot_has_an_idle_connection() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let (hub, _receiver) = open_hub(&[]).await;
    let mut busy = hub.sender().connect().await;
    busy.write(&REQUEST[..REQUEST.len() - 1]).await;
    let mut idle = Vec::new();
    for number in 1..4096 {
        let mut connection = hub.sender().connect().await;
        // An answer now and then keeps the test from running ahead of the listener's backlog.
        if number % 50 == 1 {
            connection.write(REQUEST).await;
            connection.answer().await.unwrap().accepted();
        }
        idle.push(connection);
    }

    for answer in futures::future::join_all((0..20).map(|_| hub.sender().raw(REQUEST))).await {
        answer.accepted();
    }

    assert!(idle[0].answer().await.is_none(), "the connection that was idle for longest has given way");
    busy.write("m").await;
    busy.answer().await.unwrap().accepted();
}

#[tokio::test]
async fn the_health_path_needs_no_proof_and_takes_no_message() {
    let (hub, _receiver) = start(recipes(&["stripe"])).await;

    for method in [Method::GET, Method::HEAD] {
        assert_eq!(hub.sender().request(method, "/healthz", &[], "").await.unwrap().status, 200);
    }
    hub.sender().post_to("/healthz", &[], "m").await.refused(401);
    hub.wait_for_metric("ingest_messages_total", &[], 1).await;
}

#[tokio::test]
async fn a_pod_that_is_shutting_down_fails_its_health_check_and_still_accepts() {
    let (mut hub, _receiver) = open_hub(&["--shutdown-delay=60s"]).await;
    hub.main().signal(Signal::SIGTERM);

    let health = async || hub.sender().request(Method::GET, "/healthz", &[], "").await.unwrap().status;
    eventually("the health check fails", async || health().await == 503).await;
    hub.sender().post("m").await.accepted();
}

#[tokio::test]
async fn an_answer_says_whether_its_connection_closes() {
    let (hub, _receiver) = start(recipes(&["stripe"])).await;
    let signed = &*format!("POST /stripe HTTP/1.1\r\nStripe-Signature: t={},v1={}", now(), "0".repeat(64));
    let many_headers = format!("POST / HTTP/1.1{}", "\r\nX-Note: a".repeat(200));
    // The bodies of the requests that must close never arrive whole.
    let cases = [
        (signed, "Content-Length: 900000000\r\n\r\nm", 413, true),
        (signed, "Transfer-Encoding: chunked\r\n\r\nnonsense\r\n", 400, true),
        ("POST / HTTP/1.1", "Content-Length: 9\r\n\r\nm", 401, true),
        ("POST / HTTP/1.1", "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n", 401, true),
        ("PATCH /stripe HTTP/1.1", "Transfer-Encoding: chunked\r\n\r\n9\r\nm", 405, true),
        ("GET /healthz HTTP/1.1", "Content-Length: 9\r\n\r\nm", 200, true),
        ("POST / HTTP/1.1", "Content-Length: nine\r\n\r\n", 400, true),
        (&many_headers, "\r\n", 431, true),
        ("POST / HTTP/1.1", "Content-Length: 0\r\n\r\n", 401, false),
        (signed, "Content-Length: 1\r\n\r\nm", 401, false),
        (signed, "Transfer-Encoding: chunked\r\n\r\n1\r\nm\r\n0\r\n\r\n", 401, false),
    ];

    for (start, rest, status, closes) in cases {
        let mut connection = hub.sender().connect().await;
        connection.write(format!("{start}\r\nHost: hub\r\n{rest}")).await;
        let answer = connection.answer().await.unwrap();
        assert_eq!((answer.status, answer.header("connection")), (status, closes.then_some("close")), "{rest}");
        connection.write("GET /healthz HTTP/1.1\r\nHost: hub\r\n\r\n").await;
        assert_eq!(connection.answer().await.is_none(), closes, "{rest}");
    }
}

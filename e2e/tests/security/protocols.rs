//! HTTP as receivers really speak it, and what status says when no answer comes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use waystation_e2e::{Authority, Hub, Identity, PATIENCE, Receiver, cli, destination};

use crate::support::{offline_cause, reference, secret, to};

/// Offers HTTP/2 and HTTP/1.1 over TLS, answers 200, and passes on each request.
async fn serve_both_versions(listener: TcpListener, identity: Identity, seen: mpsc::UnboundedSender<Request<Vec<u8>>>) {
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a PEM key");
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback tests do not need")]
    let builder = rustls::ServerConfig::builder();
    let config = builder.with_no_client_auth().with_single_cert(vec![identity.der()], key);
    let mut config = config.expect("a matching certificate and key");
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    while let Ok((socket, _)) = listener.accept().await {
        let Ok(socket) = acceptor.accept(socket).await else { continue };
        let seen = seen.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let seen = seen.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.expect("a whole body").to_bytes();
                _ = seen.send(Request::from_parts(head, body.to_vec()));
                Ok::<_, Infallible>(Response::new(String::new()))
            }
        });
        if socket.get_ref().1.alpn_protocol() == Some(b"h2") {
            tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service));
        } else {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }
}

#[tokio::test]
async fn http_2_is_used_when_it_is_offered_unless_the_destination_sets_its_own_host() {
    let authority = Authority::generate();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let tls = json!({"caRef": reference("ca")});
    let hub = Hub::run(&[
        secret("ca", &authority.pem()),
        destination("plain", json!({"url": format!("{url}/plain"), "tls": tls})),
        destination("hosted", json!({"url": format!("{url}/hosted"), "tls": tls, "headers": {"Host": "a.example"}})),
    ])
    .await;
    let (seen, mut requests) = mpsc::unbounded_channel();
    let _server =
        AbortOnDropHandle::new(tokio::spawn(serve_both_versions(listener, authority.issue_for_loopback(), seen)));
    let body: Vec<u8> = (0..300_000_u32).map(|number| (number % 251) as u8).collect();

    hub.sender().post(body.clone()).await.accepted();

    for _ in 0..2 {
        let request = timeout(PATIENCE, requests.recv()).await.unwrap().unwrap();
        assert!(*request.body() == body);
        assert_eq!(request.headers()["content-length"], "300000");
        let host = request.headers().get("host").map(|host| host.to_str().unwrap());
        match request.uri().path() {
            "/plain" => assert_eq!((request.version(), host), (Version::HTTP_2, None)),
            _ => assert_eq!((request.version(), host), (Version::HTTP_11, Some("a.example"))),
        }
    }
}

#[tokio::test]
async fn a_success_with_odd_headers_is_a_success() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let hub = Hub::run(&[destination("odd", json!({"url": url, "dispatcher": {"handlers": 1}}))]).await;
    let many = "Set-Cookie: a=b\r\n".repeat(300);

    for odd in ["X-Note: a\r\n folded\r\n", "X-Note : a\r\n", "no colon here\r\n", &many] {
        hub.sender().post("the end").await.accepted();
        let (mut socket, _) = timeout(PATIENCE, listener.accept()).await.unwrap().unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"the end") {
            request.push(socket.read_u8().await.unwrap());
        }
        let answer = format!("HTTP/1.1 200 OK\r\n{odd}Connection: close\r\nContent-Length: 0\r\n\r\n");
        socket.write_all(answer.as_bytes()).await.unwrap();
        hub.wait_for_queues("odd", [0, 0, 0]).await;
    }
    hub.wait_for_metric("delivery_attempts_total", &[("destination", "odd")], 4).await;
}

#[tokio::test]
async fn the_cause_of_a_missing_answer_is_named_without_the_url() {
    let untrusted = Receiver::start_tls(&Authority::generate().issue_for_loopback(), None).await;
    let hanging = Receiver::start().await;
    hanging.hang();
    let stopped = Receiver::stopped();
    let hub = Hub::run(&[
        to("refusing", &stopped, json!({"url": format!("{}/path?key=abc", stopped.url())})),
        to("untrusted", &untrusted, json!({})),
        to("hanging", &hanging, json!({"timeout": "1s"})),
    ])
    .await;

    hub.sender().post("m").await.accepted();

    assert_eq!(offline_cause(&hub, "refusing").await, "tcp connect error: Connection refused (os error 111)");
    let untrusted = offline_cause(&hub, "untrusted").await;
    assert!(untrusted.starts_with("TLS handshake failed: the issuer of the receiver's certificate is not trusted."));
    assert!(offline_cause(&hub, "hanging").await.starts_with("timeout: no "));
}

#[tokio::test]
async fn a_command_gives_up_on_an_address_that_accepts_connections_and_says_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let search = ["show", "billing", "0199f3a2-0000-7000-8000-000000000000", "--admin-url", &url];

    let both = futures::future::join(cli(["status", "--admin-url", &url]), cli(search));
    let (status, show) = timeout(Duration::from_secs(60), both).await.expect("the commands end");

    for printed in [status, show] {
        assert_eq!(printed.code, Some(4), "{}", printed.text());
        assert!(printed.stderr.contains(&url) && printed.stderr.contains("no answer within"), "{}", printed.stderr);
    }
}

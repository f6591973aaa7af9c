//! A receiver that says, in HTTP/2, whether it has processed a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use h2::Reason;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use waystation_e2e::{Authority, Hub, Receiver, merge};

use crate::support::{secret, to, trusting};

/// Resets its first streams, and answers the later ones with 200. It passes HTTP/1.1 on to a [`Receiver`].
struct Resetting {
    manifests: [Value; 2],
    streams: Arc<AtomicUsize>,
    http1: Arc<Receiver>,
    _server: AbortOnDropHandle<()>,
}

impl Resetting {
    /// Its destination is `once`, which is not durable and so has one attempt for each message.
    async fn start(reason: Reason, resets: usize) -> Self {
        let authority = Authority::generate();
        let identity = authority.issue_for_loopback();
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a PEM key");
        #[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().expect("TLS versions").with_no_client_auth();
        let mut tls = builder.with_single_cert(vec![identity.der()], key).expect("a certificate and its key");
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("https://{}", listener.local_addr().expect("an address"));
        let manifests = [
            secret("ca", json!({"tls.crt": authority.pem()})),
            to("once", &url, merge(trusting("ca"), json!({"durable": false}))),
        ];
        let streams = Arc::new(AtomicUsize::new(0));
        let http1 = Arc::new(Receiver::start().await);
        let site = Site { acceptor, reason, resets, streams: streams.clone(), http1: http1.clone() };
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(site.clone().serve(socket));
            }
        });
        Self { manifests, streams, http1, _server: AbortOnDropHandle::new(server) }
    }

    fn streams(&self) -> usize {
        self.streams.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
struct Site {
    acceptor: TlsAcceptor,
    reason: Reason,
    resets: usize,
    streams: Arc<AtomicUsize>,
    http1: Arc<Receiver>,
}

impl Site {
    async fn serve(self, socket: TcpStream) -> anyhow::Result<()> {
        let mut socket = self.acceptor.accept(socket).await?;
        if socket.get_ref().1.alpn_protocol() != Some(b"h2") {
            tokio::io::copy_bidirectional(&mut socket, &mut TcpStream::connect(self.http1.address()).await?).await?;
            return Ok(());
        }
        let mut connection = h2::server::handshake(socket).await?;
        while let Some((_request, mut response)) = connection.accept().await.transpose()? {
            if self.streams.fetch_add(1, Ordering::Relaxed) < self.resets {
                response.send_reset(self.reason);
            } else {
                response.send_response(http::Response::new(()), true)?;
            }
        }
        Ok(())
    }
}

/// Posts one message, and returns how many streams its one attempt took to reach this result.
async fn streams_until(result: &str, reason: Reason, resets: usize) -> usize {
    let receiver = Resetting::start(reason, resets).await;
    let hub = Hub::run(&receiver.manifests).await;
    hub.sender().post("m").await.accepted();
    hub.wait_for_metric("delivery_attempts_total", &[], 1).await;
    assert_eq!(hub.metrics().await.count("delivery_attempts_total", &[("result", result)]), 1);
    receiver.streams()
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_in_the_same_attempt_up_to_five_times() {
    assert_eq!(streams_until("success", Reason::REFUSED_STREAM, 5).await, 6);
    assert_eq!(streams_until("offline", Reason::REFUSED_STREAM, usize::MAX).await, 6);
}

#[tokio::test]
async fn a_stream_that_may_have_been_processed_is_not_sent_again() {
    assert_eq!(streams_until("offline", Reason::INTERNAL_ERROR, 1).await, 1);
}

#[tokio::test]
async fn a_receiver_that_requires_http_1_1_gets_it_from_then_on() {
    let receiver = Resetting::start(Reason::HTTP_1_1_REQUIRED, usize::MAX).await;
    let hub = Hub::run(&receiver.manifests).await;

    for body in ["first", "second"] {
        hub.sender().post(body).await.accepted();
        receiver.http1.wait_for_bodies([body]).await;
    }

    assert_eq!((receiver.streams(), receiver.http1.count()), (1, 2));
}

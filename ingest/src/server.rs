//! The listener and its connections.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;
use waystation_queue::Member;

use crate::accept::{Intake, LARGEST_HEAD};
use crate::answer::Refused;
use crate::headers::Peer;
use crate::{Options, metrics};

/// How long the headers of a request may take, and so how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Connections over the limit that are told so. Any more are just closed.
const MOST_TURNED_AWAY: usize = 1024;
/// How long the rest of a refused request is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

struct Server {
    intake: Intake,
    http: http1::Builder,
    /// Answers ask the sender to reconnect, which takes it to another pod.
    leaving: AtomicBool,
    closed: CancellationToken,
}

/// Accepts messages until `stop`, and returns once every request that was begun has its answer.
pub async fn serve(listener: TcpListener, member: Arc<Member>, options: Options, stop: CancellationToken) {
    metrics::introduce();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT.min(options.request_timeout));
    // A sender that closes its side after sending still gets its message stored, and its answer.
    http.half_close(true).writev(false).max_buf_size(LARGEST_HEAD + (8 << 10));
    let (intake, leaving, closed) = (Intake::new(member, &options), AtomicBool::new(false), CancellationToken::new());
    let server = Arc::new(Server { intake, http, leaving, closed });
    let [places, excuses] = [options.max_connections, MOST_TURNED_AWAY].map(|n| Arc::new(Semaphore::new(n)));
    let connections = TaskTracker::new();
    let accepting = async {
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            if let Ok(place) = places.clone().try_acquire_owned() {
                let server = server.clone();
                connections.spawn(async move { (server.converse(socket, address.ip()).await, place) });
            } else if let Ok(excuse) = excuses.clone().try_acquire_owned() {
                connections.spawn(async move { (close(socket, Some(Refused::Overloaded)).await, excuse) });
            } else {
                metrics::record(Refused::Overloaded.result(), 0, Duration::ZERO);
            }
        }
    };
    let leaving = async {
        stop.cancelled().await;
        server.leaving.store(true, Ordering::Relaxed);
        sleep(options.shutdown_delay).await;
    };
    tokio::select! { () = accepting => {}, () = leaving => {} }
    drop(listener);
    server.closed.cancel();
    connections.close();
    _ = timeout(options.request_timeout + HEAD_TIMEOUT, connections.wait()).await;
}

impl Server {
    async fn converse(&self, socket: TcpStream, address: IpAddr) {
        _ = socket.set_nodelay(true);
        let (peer, refused) = (&Peer::new(address), &AtomicBool::new(false));
        let service = service_fn(move |request| {
            Box::pin(async move {
                let mut reply = self.intake.answer(request, peer).await;
                refused.store(!reply.status().is_success(), Ordering::Relaxed);
                if self.leaving.load(Ordering::Relaxed) {
                    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(reply)
            })
        });
        let mut connection = self.http.serve_connection(TokioIo::new(socket), service);
        let closed = self.closed.child_token();
        let ended = tokio::select! {
            biased;
            ended = std::future::poll_fn(|cx| connection.poll_without_shutdown(cx)) => ended,
            () = closed.cancelled() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                std::future::poll_fn(|cx| connection.poll_without_shutdown(cx)).await
            }
        };
        let (socket, had_begun) = {
            let parts = connection.into_parts();
            (parts.io.into_inner(), !parts.read_buf.is_empty())
        };
        match ended {
            Err(error) if error.is_timeout() && had_begun => close(socket, Some(Refused::TooSlow)).await,
            // The library has answered these itself.
            Err(error) if error.is_parse() => {
                let refused = if error.is_parse_too_large() { Refused::HeadTooLarge } else { Refused::BadBody };
                metrics::record(refused.result(), 0, Duration::ZERO);
                close(socket, None).await;
            }
            _ if refused.load(Ordering::Relaxed) => close(socket, None).await,
            _ => {}
        }
    }
}

/// Closing with unread bytes resets the connection, and a sender that is still writing would never see its answer.
async fn close(mut socket: TcpStream, refused: Option<Refused>) {
    let farewell = async {
        if let Some(refused) = refused {
            metrics::record(refused.result(), 0, Duration::ZERO);
            socket.write_all(refused.last_words().as_bytes()).await?;
        }
        socket.shutdown().await?;
        let mut sink = vec![0; 16 << 10];
        while socket.read(&mut sink).await? > 0 {}
        std::io::Result::Ok(())
    };
    _ = timeout(LINGER, farewell).await;
}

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
/// How many connections beyond the limit may be getting their 503 at once. Any more are closed with no answer.
const MOST_TURNED_AWAY: usize = 1024;
/// How long the rest of a refused request is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);
/// How long accepting pauses after it has failed, as it does when the process has run out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A connection's buffer holds the largest head and this much more.
const BUFFER_MARGIN: usize = 8 << 10;

struct Server {
    intake: Intake,
    http: http1::Builder,
    /// The pod is shutting down. Each answer then asks the sender to reconnect, which takes it to another pod.
    leaving: AtomicBool,
    /// The listener is closed. Each connection then ends after the request that it has begun.
    closed: CancellationToken,
}

/// Accepts messages until `stop`, and returns once every request that was begun has its answer.
pub async fn serve(listener: TcpListener, member: Arc<Member>, options: Options, stop: CancellationToken) {
    metrics::introduce();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT.min(options.request_timeout));
    // A sender that closes its side after sending still gets its message stored, and its answer.
    http.half_close(true);
    http.writev(false).max_buf_size(LARGEST_HEAD + BUFFER_MARGIN);
    let server = Arc::new(Server {
        intake: Intake::new(member, &options),
        http,
        leaving: AtomicBool::new(false),
        closed: CancellationToken::new(),
    });
    let connections = TaskTracker::new();
    let leaving = async {
        stop.cancelled().await;
        server.leaving.store(true, Ordering::Relaxed);
        sleep(options.shutdown_delay).await;
    };
    tokio::select! {
        () = accept_forever(&listener, &server, &connections, options.max_connections) => {}
        () = leaving => {}
    }
    drop(listener);
    server.closed.cancel();
    connections.close();
    _ = timeout(options.request_timeout + HEAD_TIMEOUT, connections.wait()).await;
}

/// Serves each connection in a task of its own, and turns away those beyond `max_connections`.
async fn accept_forever(listener: &TcpListener, server: &Arc<Server>, tasks: &TaskTracker, max_connections: usize) {
    let serving = Arc::new(Semaphore::new(max_connections));
    let turning_away = Arc::new(Semaphore::new(MOST_TURNED_AWAY));
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        if let Ok(permit) = serving.clone().try_acquire_owned() {
            let server = server.clone();
            tasks.spawn(async move {
                server.serve_connection(socket, address.ip()).await;
                drop(permit);
            });
        } else if let Ok(permit) = turning_away.clone().try_acquire_owned() {
            tasks.spawn(async move {
                close(socket, Some(Refused::Overloaded)).await;
                drop(permit);
            });
        } else {
            metrics::record(Refused::Overloaded.result(), 0, Duration::ZERO);
        }
    }
}

impl Server {
    async fn serve_connection(&self, socket: TcpStream, address: IpAddr) {
        _ = socket.set_nodelay(true);
        let peer = &Peer::new(address);
        let last_was_refused = &AtomicBool::new(false);
        let service = service_fn(move |request| {
            Box::pin(async move {
                let mut reply = self.intake.answer(request, peer).await;
                last_was_refused.store(!reply.status().is_success(), Ordering::Relaxed);
                if self.leaving.load(Ordering::Relaxed) {
                    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(reply)
            })
        });
        let mut connection = self.http.serve_connection(TokioIo::new(socket), service);
        let closed = self.closed.child_token();
        // hyper leaves the socket open, so that it can be closed gently below.
        let ended = tokio::select! {
            biased;
            ended = std::future::poll_fn(|cx| connection.poll_without_shutdown(cx)) => ended,
            () = closed.cancelled() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                std::future::poll_fn(|cx| connection.poll_without_shutdown(cx)).await
            }
        };
        let parts = connection.into_parts();
        let socket = parts.io.into_inner();
        let request_had_begun = !parts.read_buf.is_empty();
        drop(parts.read_buf);
        match ended {
            Err(error) if error.is_timeout() && request_had_begun => close(socket, Some(Refused::TooSlow)).await,
            // hyper has answered these itself.
            Err(error) if error.is_parse() => {
                let refused = if error.is_parse_too_large() { Refused::HeadTooLarge } else { Refused::BadBody };
                metrics::record(refused.result(), 0, Duration::ZERO);
                close(socket, None).await;
            }
            _ if last_was_refused.load(Ordering::Relaxed) => close(socket, None).await,
            _ => {}
        }
    }
}

/// Sends the refusal, if there is one, and closes the connection once the sender has stopped writing.
///
/// Closing with unread bytes would reset the connection, and a sender that is still writing would never see its answer.
async fn close(mut socket: TcpStream, refused: Option<Refused>) {
    let closing = async {
        if let Some(refused) = refused {
            metrics::record(refused.result(), 0, Duration::ZERO);
            socket.write_all(refused.last_words().as_bytes()).await?;
        }
        socket.shutdown().await?;
        let mut sink = vec![0; 16 << 10];
        while socket.read(&mut sink).await? > 0 {}
        std::io::Result::Ok(())
    };
    _ = timeout(LINGER, closing).await;
}

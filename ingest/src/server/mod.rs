//! The listener and its connections.
//!
//! A new connection gets one of the pod's `slots`. Its first bytes say whether `http1` or `http2` serves it. Both keep
//! an `activity` record, which says when the connection has been slow or idle for too long.

mod activity;
mod closing;
mod connection;
mod http1;
mod http2;
mod slots;
mod socket;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;
use waystation_cluster::Member;

use self::activity::{Activity, Ending, Timeouts};
use self::closing::{count, refuse, turn_away};
use self::connection::{Connection, MAX_BEYOND_LIMIT, Server, Streams};
use self::slots::Slots;
use self::socket::{Protocol, Socket};
use crate::accept::Intake;
use crate::answer::Refused;
use crate::headers::Peer;
use crate::{Options, metrics};

/// How long the headers of a request may take.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long accepting pauses after it has failed, as it does when the process has run out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Accepts messages until `stop`, and returns once every request that was begun has its answer.
pub async fn serve(listener: TcpListener, member: Arc<Member>, options: Options, stop: CancellationToken) {
    metrics::introduce();
    crate::refusals::report_to(member.troubles());
    let server = Arc::new(Server {
        intake: Intake::new(member, &options),
        slots: Slots::new(options.max_connections),
        streams: Streams::new(options.max_connections),
        timeouts: Timeouts {
            first_byte: options.idle_timeout.min(options.request_timeout),
            head: HEAD_TIMEOUT.min(options.request_timeout),
            idle: options.idle_timeout,
        },
        longest_request: options.request_timeout + HEAD_TIMEOUT,
        tasks: TaskTracker::new(),
        leaving: AtomicBool::new(false),
        closed: CancellationToken::new(),
    });
    let leaving = async {
        stop.cancelled().await;
        server.leaving.store(true, Ordering::Relaxed);
        sleep(options.shutdown_delay).await;
    };
    tokio::select! {
        () = accept_forever(&listener, &server) => {}
        () = leaving => {}
    }
    drop(listener);
    server.closed.cancel();
    server.tasks.close();
    _ = timeout(server.longest_request, server.tasks.wait()).await;
}

/// Serves each connection in a task of its own. At the limit it takes an idle one's slot, or else is turned away.
async fn accept_forever(listener: &TcpListener, server: &Arc<Server>) {
    let beyond_limit = Arc::new(Semaphore::new(MAX_BEYOND_LIMIT));
    loop {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let tasks = &server.tasks;
        let server = server.clone();
        if let Some(slot) = server.slots.take_free() {
            tasks.spawn(async move {
                serve_connection(&server, stream, address.ip()).await;
                drop(slot);
            });
        } else if let Ok(place) = beyond_limit.clone().try_acquire_owned() {
            tasks.spawn(async move {
                let Some(slot) = server.slots.take_from_idle().await else { return turn_away(stream).await };
                drop(place);
                serve_connection(&server, stream, address.ip()).await;
                drop(slot);
            });
        } else {
            count(&Refused::Overloaded);
        }
    }
}

async fn serve_connection(server: &Arc<Server>, stream: TcpStream, address: IpAddr) {
    _ = stream.set_nodelay(true);
    let activity = Arc::new(Activity::new());
    let mut socket = Socket::new(stream, activity.clone());
    let closed = server.closed.child_token();
    let protocol = tokio::select! {
        biased;
        protocol = socket.detect_protocol() => protocol,
        () = closed.cancelled() => return,
        ending = activity.ending(server.timeouts, &server.slots) => {
            if ending == Ending::SlowHead {
                refuse(socket.into_stream(), Refused::TooSlow).await;
            }
            return;
        }
    };
    let connection = Connection { server: server.clone(), activity, peer: Peer::new(address), closed };
    match protocol {
        Ok(Protocol::Http1) => http1::serve(&connection, socket).await,
        Ok(Protocol::Http2) => Box::pin(http2::serve(Arc::new(connection), socket)).await,
        // The sender has left without a request.
        Err(_) => {}
    }
}

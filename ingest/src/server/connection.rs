//! What the connections of one listener share, and what the requests of one connection share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Version};
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use waystation_crds::config::HEALTH_PATH;

use super::activity::{Activity, Ending, Timeouts};
use super::slots::Slots;
use crate::accept::{Intake, MAX_HEAD_BYTES};
use crate::answer::{self, Reply};
use crate::headers::Peer;

/// How many connections beyond the limit may be waiting for a slot, or getting their 503. Any more are closed with no
/// answer.
pub(super) const MAX_BEYOND_LIMIT: usize = 1024;

/// The most that hyper holds of a request's head. The margin lets a head that is a little too large get a full answer.
pub(super) const HEAD_BUFFER: usize = MAX_HEAD_BYTES + (8 << 10);

pub(super) const STREAMS_PER_CONNECTION: u32 = 100;

/// The limits on the streams of all connections together. In HTTP/1.1 the limit on connections also bounds the memory
/// for open requests. These keep that bound when one connection can have many.
pub(super) struct Streams {
    /// A permit for each request that is being read or stored. Further ones are answered 503.
    pub requests: Arc<Semaphore>,
    /// A permit for each stream, until its answer has been sent. Further ones are reset.
    pub open: Arc<Semaphore>,
}

impl Streams {
    pub(super) fn new(max_connections: usize) -> Self {
        let requests = max_connections.max(STREAMS_PER_CONNECTION as usize);
        Self {
            requests: Arc::new(Semaphore::new(requests)),
            open: Arc::new(Semaphore::new(requests + MAX_BEYOND_LIMIT)),
        }
    }
}

pub(super) struct Server {
    pub intake: Intake,
    pub slots: Slots,
    pub streams: Streams,
    pub timeouts: Timeouts,
    /// The longest that a request can take, from its headers to the end of its answer.
    pub longest_request: Duration,
    /// The tasks that a pod waits for before it exits.
    pub tasks: TaskTracker,
    /// The pod is shutting down. Each answer then asks the sender to reconnect, which takes it to another pod.
    pub leaving: AtomicBool,
    /// The listener is closed. Each connection then ends after the requests that it has begun.
    pub closed: CancellationToken,
}

impl Server {
    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }
}

/// What the requests of one connection share.
pub(super) struct Connection {
    pub server: Arc<Server>,
    pub activity: Arc<Activity>,
    pub peer: Peer,
    /// The listener is closed.
    pub closed: CancellationToken,
}

impl Connection {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> Reply {
        let is_http1 = request.version() < Version::HTTP_2;
        let has_body = !request.body().is_end_stream();
        let is_health_check =
            matches!(*request.method(), Method::GET | Method::HEAD) && request.uri().path() == HEALTH_PATH;
        let mut body_size = None;
        let mut reply = if is_health_check {
            answer::health(self.server.is_leaving())
        } else {
            self.server.intake.answer(request, &self.peer, &mut body_size).await
        };
        // In HTTP/1 no request can follow a body that is left unread.
        let is_body_unread = has_body && body_size.is_none();
        if is_http1 && (is_body_unread || self.server.is_leaving()) {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }

    /// Waits until the connection has been slow or idle for too long, or its slot is wanted.
    pub(super) async fn ending(&self) -> Ending {
        self.activity.ending(self.server.timeouts, &self.server.slots).await
    }
}

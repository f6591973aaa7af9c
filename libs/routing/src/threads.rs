//! Running the filters on a message without holding up the pod's other work.
//!
//! A message is first routed with a small allowance of steps, which is enough for ordinary filters. That happens on the
//! caller's own thread, or in the lane for large bodies. A message that needs more is *costly*, and is routed again in
//! a lane of its own, so that it waits only behind other costly messages.
//!
//! A lane is a few threads outside the async runtime, with a line in front of them. A caller that gives up leaves the
//! line, or stops the evaluation if that has begun.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::{HeaderMap, Method};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use waystation_message::{Envelope, clip};

use crate::body::is_slow_to_read;
use crate::body::split::{Items, Split, SplitError};
use crate::budget::Allowance;
use crate::{FilterError, Interrupted, Match, Request, Router, is_binary_cloud_event};

/// The lane for reading large or compressed bodies. Its width bounds the memory and the threads that this can take.
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);

/// The lane for costly messages. It has one thread, so that they can never take more than one core.
static COSTLY_FILTERS: Semaphore = Semaphore::const_new(1);

/// The size of the messages that are in the costly lane or wait for it, as [`PlaceInLine`] counts it.
static COSTLY_LINE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A waiting message keeps its share of ingest's memory for bodies, so the line may hold only a small part of that.
const MAX_COSTLY_LINE_BYTES: usize = 16 << 20;

/// A small message counts as this large, so that the line has at most 128 places.
const MIN_PLACE_BYTES: usize = 128 << 10;

const MAX_FAILURE_BYTES: usize = 300;
/// How much of the value of each of `history.fields` is kept.
pub const MAX_KEPT_FIELD_BYTES: usize = 256;

/// A message that is to be routed.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    /// The method that the sender used.
    pub method: &'a Method,
    /// The headers as they are stored.
    pub headers: &'a HeaderMap,
    /// The path and query that it was posted to.
    pub target: &'a str,
    /// The sender's name, which is empty when ingest is open to all.
    pub sender: &'a str,
    /// The body, as it arrived.
    pub body: &'a Bytes,
}

impl<'a> Incoming<'a> {
    /// A stored message, whose `headers` and `body` the caller has read from it.
    pub fn stored(envelope: &'a Envelope, headers: &'a HeaderMap, body: &'a Bytes) -> Self {
        Self { method: &envelope.method, headers, target: envelope.target(), sender: envelope.sender(), body }
    }

    /// Whether `discardEmptyMessages` applies to this message. A binary CloudEvent has its content in its headers,
    /// and a `DELETE` or a `PUT` may have it in its path.
    pub fn is_empty(&self) -> bool {
        self.body.is_empty() && self.method == Method::POST && !is_binary_cloud_event(self.headers)
    }

    fn request(&self) -> Request<'a> {
        let Self { method, headers, target, sender, body } = *self;
        Request { method: method.as_str(), headers, target, sender, body }
    }
}

/// What to find out about a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// The message will be held, so no filter needs to run.
    IdempotencyKey,
    /// The idempotency key, the destinations and the ordering keys.
    Everything,
}

/// What the filters made of a message. Positions are in the list that the router was made from.
#[derive(Default)]
pub struct Decision {
    /// The destinations whose filters have not turned it down.
    pub matches: Vec<Match>,
    /// The sender's own key for the message.
    pub idempotency_key: Option<String>,
    /// The start of the value of each of `history.fields`.
    pub fields: Vec<Option<String>>,
}

/// The field of the filter and the cause, in at most 300 bytes.
pub fn describe_failure(error: &FilterError) -> String {
    clip(&format!("spec.{error}"), MAX_FAILURE_BYTES).to_owned()
}

/// The message is costly to route, and the line of such messages is full. Nothing has been decided.
#[derive(Debug, thiserror::Error)]
#[error("too many messages that are costly to filter are waiting")]
pub struct Busy;

/// Routes messages to a fixed list of destinations.
#[derive(Clone)]
pub struct MessageRouter(Arc<Router>);

impl From<Router> for MessageRouter {
    fn from(router: Router) -> Self {
        Self(Arc::new(router))
    }
}

impl MessageRouter {
    /// Routes a message, however long the line is. The caller must bound how many messages it has waiting.
    pub async fn route(&self, message: Incoming<'_>, wanted: Wanted) -> Decision {
        match self.route_ordinary(message, wanted).await {
            Ok(decision) => decision,
            Err(Interrupted) => self.route_costly(message, wanted).await,
        }
    }

    /// Routes a message whose sender can try again, and refuses a costly one if the line is full.
    pub async fn route_unless_busy(&self, message: Incoming<'_>, wanted: Wanted) -> Result<Decision, Busy> {
        if let Ok(decision) = self.route_ordinary(message, wanted).await {
            return Ok(decision);
        }
        let _place = PlaceInLine::take(&COSTLY_LINE_BYTES, message.body.len())?;
        Ok(self.route_costly(message, wanted).await)
    }

    async fn route_ordinary(&self, message: Incoming<'_>, wanted: Wanted) -> Result<Decision, Interrupted> {
        let route =
            move |router: &Router, request: Request<'_>| decide(router, request, wanted, &router.ordinary_allowance());
        if self.0.is_slow_to_read(&message.request()) {
            self.in_lane(&LARGE_BODIES, message, route).await
        } else {
            route(&self.0, message.request())
        }
    }

    async fn route_costly(&self, message: Incoming<'_>, wanted: Wanted) -> Decision {
        let caller_left = CancellationToken::new();
        let _cancel_on_drop = caller_left.clone().drop_guard();
        let route = move |router: &Router, request: Request<'_>| {
            decide(router, request, wanted, &Allowance::until(&|| caller_left.is_cancelled()))
        };
        self.in_lane(&COSTLY_FILTERS, message, route).await.expect("only the caller's leaving interrupts this lane")
    }

    /// Waits for a permit of `lane`, and then runs `route` on another thread.
    async fn in_lane(
        &self,
        lane: &'static Semaphore,
        message: Incoming<'_>,
        route: impl FnOnce(&Router, Request<'_>) -> Result<Decision, Interrupted> + Send + 'static,
    ) -> Result<Decision, Interrupted> {
        let permit = lane.acquire().await;
        let router = self.0.clone();
        let method = message.method.clone();
        let headers = message.headers.clone();
        let target = message.target.to_owned();
        let sender = message.sender.to_owned();
        let body = message.body.clone();
        let routing = tokio::task::spawn_blocking(move || {
            // The permit lasts as long as the work, even if the caller has left.
            let _permit = permit;
            let message =
                Incoming { method: &method, headers: &headers, target: &target, sender: &sender, body: &body };
            route(&router, message.request())
        });
        // A panic must not pass for "matches nothing".
        routing.await.expect("routing does not panic")
    }
}

/// Divides a message into its items. A large or compressed body waits for the lane for those.
pub async fn split(split: &Split, message: Incoming<'_>) -> Result<Items, SplitError> {
    if !is_slow_to_read(message.headers, message.body) {
        return split.items(message.target, message.headers, message.body);
    }
    let permit = LARGE_BODIES.acquire().await;
    let (split, target) = (split.clone(), message.target.to_owned());
    let (headers, body) = (message.headers.clone(), message.body.clone());
    let splitting = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        split.items(&target, &headers, &body)
    });
    splitting.await.expect("splitting does not panic")
}

fn decide(
    router: &Router,
    request: Request<'_>,
    wanted: Wanted,
    allowance: &Allowance<'_>,
) -> Result<Decision, Interrupted> {
    let fields = router.fields(request);
    // A message whose key cannot be read is never taken for a repeat.
    let idempotency_key = fields.idempotency_key().unwrap_or_default().map(String::from);
    let mut decision = Decision { idempotency_key, ..Decision::default() };
    decision.fields = fields.kept().map(|value| Some(clip(&value?, MAX_KEPT_FIELD_BYTES).into())).collect();
    if wanted == Wanted::IdempotencyKey {
        return Ok(decision);
    }
    decision.matches = router.route(&fields, allowance)?.matches;
    Ok(decision)
}

/// A message's share of a line whose size is counted in `line_bytes`. Dropping it leaves the line.
struct PlaceInLine<'a> {
    line_bytes: &'a AtomicUsize,
    bytes: usize,
}

impl<'a> PlaceInLine<'a> {
    /// An empty line takes a message of any size.
    fn take(line_bytes: &'a AtomicUsize, body_bytes: usize) -> Result<Self, Busy> {
        let bytes = body_bytes.max(MIN_PLACE_BYTES);
        let ahead = line_bytes.fetch_add(bytes, Ordering::Relaxed);
        let place = Self { line_bytes, bytes };
        if ahead > 0 && ahead + bytes > MAX_COSTLY_LINE_BYTES { Err(Busy) } else { Ok(place) }
    }
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        self.line_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::{Criterion, Expression, Filter, HubSources, Route, Standing};

    fn router(expressions: &[&str]) -> MessageRouter {
        let route = |cel: &&str| {
            let include = vec![Criterion::Cel(Expression::compile(cel).unwrap())];
            let filter = Arc::new(Filter { include, exclude: Vec::new() });
            Route::of(filter)
        };
        let sources = HubSources {
            company: Vec::new(),
            application: Vec::new(),
            idempotency_key: Vec::new(),
            idempotency_key_by_sender: Default::default(),
            kept: Vec::new(),
        };
        Router::new(&sources, expressions.iter().map(route).collect()).into()
    }

    async fn route(router: &MessageRouter, body: &Value) -> Result<Decision, Busy> {
        let body = Bytes::from(body.to_string());
        let message =
            Incoming { method: &Method::POST, headers: &HeaderMap::new(), target: "/", sender: "", body: &body };
        router.route_unless_busy(message, Wanted::Everything).await
    }

    #[tokio::test]
    async fn only_costly_messages_wait_for_the_costly_lane_and_their_line_is_bounded() {
        let router = router(&["body.a.exists(x, body.b.exists(y, x == y))"]);
        let costly = json!({"a": Vec::from_iter(0..150), "b": Vec::from_iter(149..299)});
        let lane = COSTLY_FILTERS.acquire().await.unwrap();

        let mut line = Vec::new();
        for _ in 0..MAX_COSTLY_LINE_BYTES / MIN_PLACE_BYTES {
            let mut waiting = Box::pin(route(&router, &costly));
            assert!((&mut waiting).now_or_never().is_none());
            line.push(waiting);
        }
        assert!(route(&router, &costly).await.is_err());
        for ordinary in [json!({"a": [1], "b": [1]}), json!({"a": [49_999], "b": Vec::from_iter(0..50_000)})] {
            assert_eq!(route(&router, &ordinary).await.unwrap().matches.len(), 1);
        }

        line.truncate(1);
        assert_eq!(COSTLY_LINE_BYTES.load(Ordering::Relaxed), MIN_PLACE_BYTES);
        drop(lane);
        assert_eq!(line.remove(0).await.unwrap().matches.len(), 1);
    }

    #[tokio::test]
    async fn a_failure_names_its_field_and_cause_and_nothing_of_the_message() {
        let router = router(&["body.absent == 1", "int(body.card) > 1"]);
        let matches = route(&router, &json!({"card": "secret"})).await.unwrap().matches;
        let [Match { destination: 1, standing: Standing::Undecided(error), .. }] = &matches[..] else {
            panic!("{matches:?}");
        };
        assert_eq!(describe_failure(error), "spec.include[0].cel: `int` cannot convert its argument");
    }

    #[test]
    fn a_binary_cloud_event_is_not_empty() {
        let event = HeaderMap::from_iter([("ce-specversion".parse().unwrap(), "1.0".parse().unwrap())]);
        let is_empty = |headers| {
            Incoming { method: &Method::POST, headers, target: "/", sender: "", body: &Bytes::new() }.is_empty()
        };
        assert!(!is_empty(&event));
        let plain = HeaderMap::new();
        assert!(is_empty(&plain));
    }
}

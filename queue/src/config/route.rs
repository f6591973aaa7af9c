//! Running the filters on a message without holding up the pod's other work.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::Semaphore;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::routing::{Request, Router};

/// Bounds the memory and the threads that reading large or compressed bodies can take.
static COSTLY_ROUTES: Semaphore = Semaphore::const_new(2);

/// A message that is to be routed.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    /// The headers as they are stored.
    pub headers: &'a HeaderMap,
    /// The path and query that it was posted to.
    pub target: &'a str,
    /// The sender's name, which is empty when ingest is open to all.
    pub sender: &'a str,
    /// The body, as it arrived.
    pub body: &'a Bytes,
}

impl Incoming<'_> {
    /// Whether `discardEmptyMessages` applies to this message.
    pub fn is_empty(&self) -> bool {
        self.body.is_empty()
    }
}

/// What to find out about a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// The message will be held, so no filter needs to run.
    IdempotencyKey,
    Everything,
}

/// What the filters made of a message. Positions are in the list that the router was made from.
#[derive(Default)]
pub(crate) struct Decision {
    /// The position of each matching destination, and the message's ordering key there.
    pub matches: Vec<(usize, Option<u128>)>,
    /// At most one for each destination.
    pub failures: Vec<FilterFailure>,
    pub idempotency_key: Option<String>,
}

/// A destination's filter could not be evaluated on a message.
pub(crate) struct FilterFailure {
    pub destination: usize,
    /// The field of the filter and the cause, in at most 300 bytes.
    pub message: String,
    /// The only cause is that the message lacks a key that the filter reads.
    pub is_missing_key: bool,
}

/// Routes messages to a fixed list of destinations.
#[derive(Clone)]
pub(crate) struct MessageRouter(Arc<Router>);

impl MessageRouter {
    pub(crate) fn new(settings: &Settings, destinations: Vec<Arc<DestinationConfig>>) -> Self {
        Self(Arc::new(Router::new(settings, destinations)))
    }

    /// Costly work is done on another thread, so that other requests and the pod's lease do not wait for it.
    pub(crate) async fn route(&self, message: Incoming<'_>, wanted: Wanted) -> Decision {
        let Incoming { headers, target, sender, body } = message;
        let request = Request { headers, target, sender, body };
        if !self.0.is_costly(&request) {
            return self.route_here(request, wanted);
        }
        let turn = COSTLY_ROUTES.acquire().await;
        let (router, headers, body) = (self.clone(), headers.clone(), body.clone());
        let (target, sender) = (target.to_owned(), sender.to_owned());
        let routing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            router.route_here(Request { headers: &headers, target: &target, sender: &sender, body: &body }, wanted)
        });
        // A failure must not pass for "matches nothing".
        routing.await.expect("routing does not panic")
    }

    fn route_here(&self, request: Request<'_>, wanted: Wanted) -> Decision {
        let fields = self.0.fields(request);
        let idempotency_key = fields.idempotency_key().map(String::from);
        if wanted == Wanted::IdempotencyKey {
            return Decision { idempotency_key, ..Decision::default() };
        }
        let routing = self.0.route(&fields);
        let failure = |&destination| FilterFailure { destination, message: String::new(), is_missing_key: false };
        Decision {
            matches: routing.matches.iter().map(|found| (found.destination, found.key)).collect(),
            failures: routing.errors.iter().map(failure).collect(),
            idempotency_key,
        }
    }
}

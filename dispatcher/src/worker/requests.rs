//! A session's HTTP requests, and the client that makes them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use waystation_cluster::Target;
use waystation_message::Timestamp;
use waystation_telemetry::traces::AttemptSpan;

use super::clients::Clients;
use super::ended::{Ended, Results};
use super::state::Worker;
use crate::http::Client;
use crate::pod::Pod;
use crate::schedule::{Fate, Id, Item};

/// A request that is under way.
struct Request {
    id: Id,
    ending: BoxFuture<'static, Ended>,
}

impl Future for Request {
    type Output = Ended;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Ended> {
        self.ending.as_mut().poll(context)
    }
}

/// The requests under way.
pub(super) struct Requests {
    under_way: FuturesUnordered<Request>,
    clients: Clients<Client>,
}

impl Requests {
    pub(super) fn new(pod: &Pod) -> Self {
        let clients = Clients::new(pod.slots.open(), pod.options.connection_lifetime);
        Self { under_way: FuturesUnordered::new(), clients }
    }

    /// How many more requests the pod's limit on connections lets start. It is zero only while some are under way.
    pub(super) fn room(&self) -> usize {
        self.clients.room()
    }

    pub(super) fn len(&self) -> usize {
        self.under_way.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.under_way.is_empty()
    }

    fn client(&mut self, worker: &Worker, now: Timestamp) -> Arc<Client> {
        self.clients
            .for_request(now, || Client::new(&worker.target, &worker.egress, &worker.pod.options, &worker.lasting))
    }

    /// Starts a request for one message.
    pub(super) fn start(&mut self, item: Item, worker: &Worker, now: Timestamp) {
        let (id, client, target) = (item.id, self.client(worker, now), worker.target.clone());
        let ending = Box::pin(async move {
            if let Err(withheld) = target.filter(&item.envelope).await {
                return Ended { started: now, results: Results::One(item, Err(withheld)) };
            }
            let mut span = start_span(&target, &item, now);
            let attempt = client.deliver(&item.envelope, item.number, &mut span).await;
            span.end(attempt.outcome.label(), attempt.status);
            Ended { started: now, results: Results::One(item, Ok(attempt)) }
        });
        self.under_way.push(Request { id, ending });
    }

    /// Starts a request for a batch, which has at least one item.
    pub(super) fn start_batch(&mut self, items: Vec<Item>, max_bytes: usize, worker: &Worker, now: Timestamp) {
        let (id, client, target) = (items[0].id, self.client(worker, now), worker.target.clone());
        let ending = Box::pin(async move {
            let spans = Vec::from_iter(items.iter().map(|item| start_span(&target, item, now)));
            let fates = client.deliver_batch(&target, &items, max_bytes).await;
            for (span, fate) in spans.into_iter().zip(&fates) {
                match fate {
                    Fate::Attempted(attempt) => span.end(attempt.outcome.label(), attempt.status),
                    Fate::Suspected(status) => span.end("split", *status),
                    Fate::Withheld(_) | Fate::PutBack => {}
                }
            }
            Ended { started: now, results: Results::Batch(items.into_iter().zip(fates).collect()) }
        });
        self.under_way.push(Request { id, ending });
    }

    /// The next request to end, or nothing if none is under way.
    pub(super) async fn next(&mut self) -> Option<Ended> {
        self.under_way.next().await
    }

    /// Drops the requests under way.
    pub(super) fn abandon(&mut self) {
        self.under_way.clear();
    }

    /// Drops these requests.
    pub(super) fn abandon_some(&mut self, ids: &[Id]) {
        let under_way = std::mem::take(&mut self.under_way);
        self.under_way = under_way.into_iter().filter(|request| !ids.contains(&request.id)).collect();
    }

    /// Gives new requests new connections. Those under way keep the old client, which closes when they have ended.
    pub(super) fn renew_connections(&mut self) {
        self.clients.renew();
    }

    /// Renews the connections if they have reached their lifetime, or if other destinations need their slots.
    pub(super) fn review_connections(&mut self, now: Timestamp) {
        self.clients.review(now);
    }

    /// When the connections must next be reviewed.
    pub(super) fn next_review(&self) -> Option<Timestamp> {
        self.clients.next_review()
    }
}

fn start_span(target: &Target, Item { envelope, number, .. }: &Item, now: Timestamp) -> AttemptSpan {
    let mut span = AttemptSpan::start(target.config.id.as_str(), envelope, *number, now.since(envelope.accepted));
    span.set_server(target.config.address.url());
    span
}

//! Routing a message to the subscribers, a stream or the API.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;

use super::stream::{Change, Removal, Stream};
use super::subscribers::Subscribers;
use super::wire::{ApiError, message, status};

/// What JetStream does with a message.
pub(super) enum Response {
    /// It has no subscription for that subject.
    NotListening,
    /// It answers with this payload.
    Answer(String),
    /// It has taken the request, and sends its answers by itself.
    Taken,
}

/// A NATS cluster with JetStream.
#[derive(Default)]
pub struct Server {
    pub(super) now: Duration,
    pub(super) streams: BTreeMap<String, Stream>,
    pub(super) subscribers: Subscribers,
    pub(super) changes: Vec<Change>,
    /// Until when each of these streams is denied.
    pub(super) denied_until: BTreeMap<String, Duration>,
}

impl Server {
    /// Every stream, in the order of their names.
    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.values()
    }

    /// The stream with this name.
    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.get(name)
    }

    /// Every change since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Takes the leader from a stream and its consumers, and elects another after `election`.
    pub fn replace_leader(&mut self, stream: &str, election: Duration) {
        let Some(stream) = self.streams.get_mut(stream) else { return };
        stream.leader_since = self.now + election;
        for consumer in stream.consumers.values_mut() {
            consumer.end_pulls("Leadership Change", &mut self.subscribers);
        }
    }

    /// Has reads of a stream say that it does not exist, as a starting server does. It stays on the cluster's record.
    pub fn deny(&mut self, stream: &str, span: Duration) {
        self.denied_until.insert(stream.into(), self.now + span);
    }

    /// The stream that stores a subject, or that a request on it names.
    pub(super) fn stream_behind(&self, subject: &str) -> Option<&Stream> {
        self.streams().find(|stream| stream.takes(subject) || subject.split('.').any(|token| token == stream.name()))
    }

    /// Lets time pass, and sends what the consumers have for their pulls.
    pub(super) fn advance(&mut self, now: Duration) {
        self.now = now;
        for stream in self.streams.values_mut() {
            stream.enforce_limits(now);
            self.changes.append(&mut stream.changes);
            for consumer in stream.consumers.values_mut() {
                consumer.serve(&stream.records, now, &mut self.subscribers);
            }
        }
    }

    /// Acts on a client's message.
    pub(super) fn receive(&mut self, request: &Message) {
        let subject = request.subject.as_str();
        let response = if let Some(operation) = subject.strip_prefix("$JS.API.") {
            self.call(operation, request)
        } else if let Some(receipt) = subject.strip_prefix("$JS.ACK.") {
            self.acknowledge(receipt)
        } else {
            self.store(request)
        };
        for stream in self.streams.values_mut() {
            self.changes.append(&mut stream.changes);
        }
        self.route(request, response);
    }

    /// Passes a message on to the subscribers, and answers it. NATS says that nobody responds only if nobody at all
    /// has subscribed.
    pub(super) fn route(&mut self, request: &Message, response: Response) {
        let has_subscribers = self.subscribers.send(&request.subject, request);
        let Some(reply) = &request.reply else { return };
        let answer = match response {
            Response::Answer(payload) => message(reply, Bytes::from(payload)),
            Response::NotListening if !has_subscribers => status(reply, 503, "", &[]),
            Response::NotListening | Response::Taken => return,
        };
        self.subscribers.send(reply, &answer);
    }

    fn store(&mut self, request: &Message) -> Response {
        match self.streams.values_mut().find(|stream| stream.takes(&request.subject)) {
            Some(stream) if self.now >= stream.leader_since => {
                Response::Answer(stream.store(request, self.now).unwrap_or_else(ApiError::answer).to_string())
            }
            _ => Response::NotListening,
        }
    }

    fn acknowledge(&mut self, receipt: &str) -> Response {
        let tokens: Vec<&str> = receipt.split('.').collect();
        let [stream, consumer, _count, sequence, ..] = tokens[..] else { return Response::NotListening };
        let stream = self.streams.get_mut(stream).filter(|stream| self.now >= stream.leader_since);
        let Some(stream) = stream.filter(|stream| stream.consumers.contains_key(consumer)) else {
            return Response::NotListening;
        };
        assert!(stream.rules.is_work_queue, "the fake has consumers only for work queues");
        stream.remove(sequence.parse().expect("a receipt has a sequence"), Removal::Acknowledged);
        Response::Answer(String::new())
    }
}

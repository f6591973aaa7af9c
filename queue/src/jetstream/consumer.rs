//! A lane's messages, in order and with no gaps, for its one owner.
//!
//! The feed deletes any other consumer and creates its own, which fences a former owner and starts again from the
//! first message that is still stored. It does the same whenever it may have missed a message. So its reader sees
//! repeats, and never sees a message before an earlier one.

use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures::StreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::jetstream::connection::{LONG_TIMEOUT, REQUEST_TIMEOUT};
use crate::{Envelope, Error, Lane, Lease, Queue, Queues, Receipt, Record, Stream};

const PULL_EXPIRY: Duration = Duration::from_secs(5);
/// After this a message that was not acknowledged comes again, which is how a lost acknowledgement mends.
const ACK_WAIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pull {
    pub messages: usize,
    pub bytes: usize,
}

impl Pull {
    /// Enough for any one message. One that was stored under a higher `max_payload` makes pulls come back empty,
    /// and each of those `oversize_pulls` doubles this.
    pub fn bytes_for_any(max_payload: usize, oversize_pulls: u32) -> usize {
        (max_payload + (16 << 10)) << oversize_pulls.min(8)
    }
}

/// Why a pull ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullEnd {
    /// The pull got all that it asked for, or its time ran out.
    Finished,
    /// The next message is larger than the bytes that the pull had left.
    NextTooLarge,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a record")]
pub enum ConsumerEvent {
    Record(Record),
    /// Ends each pull.
    Ended(Result<PullEnd, Error>),
}

pub struct Consumer {
    pulls: mpsc::UnboundedSender<Pull>,
    _task: AbortOnDropHandle<()>,
}

impl Consumer {
    /// Starts a feed whose events go to `emit`.
    pub fn start(
        queues: &Queues,
        lane: Lane,
        lease: Lease,
        emit: impl Fn(ConsumerEvent) + Send + Sync + 'static,
    ) -> Self {
        let (pulls, mut wanted) = mpsc::unbounded_channel();
        let queues = queues.clone();
        let task = tokio::spawn(async move {
            let mut consumer = Session::open(&queues, lane, &lease).await.ok();
            while let Some(pull) = wanted.recv().await {
                let ended = async {
                    let mut open = match consumer.take() {
                        Some(open) => open,
                        None => Session::open(&queues, lane, &lease).await?,
                    };
                    let ended = open.pull(pull, &emit).await;
                    consumer = Some(open).filter(|open| !open.broken);
                    ended
                };
                let ended = ended.await;
                if ended.is_err() {
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                emit(ConsumerEvent::Ended(ended));
            }
        });
        Self { pulls, _task: AbortOnDropHandle::new(task) }
    }

    /// Asks for messages. The next pull may follow once this one has ended.
    pub fn pull(&self, pull: Pull) {
        _ = self.pulls.send(pull);
    }
}

struct Session {
    stream: Stream,
    /// `<stream>.<consumer>`, as the API wants it.
    path: String,
    inbox: String,
    messages: Subscriber,
    connections: watch::Receiver<()>,
    pulls: u64,
    delivered: u64,
    in_doubt: bool,
    broken: bool,
}

impl Session {
    async fn open(queues: &Queues, lane: Lane, lease: &Lease) -> Result<Self, Error> {
        let (stream, nats) = (queues.stream(Queue::Queue).clone(), queues.nats());
        let (own, sibling) = if lane == Lane::Durable { ("durable_", "once_") } else { ("once_", "durable_") };
        let held = || lease.is_held().then_some(()).ok_or_else(|| Error::unexpected("the lease has run out"));
        let names: Value = nats.api(&format!("CONSUMER.NAMES.{}", stream.name), Value::Null, REQUEST_TIMEOUT).await?;
        let names = names["consumers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in names.filter(|name| !name.starts_with(sibling)) {
            held()?;
            match nats
                .api::<IgnoredAny>(&format!("CONSUMER.DELETE.{}.{name}", stream.name), Value::Null, REQUEST_TIMEOUT)
                .await
            {
                Ok(_) | Err(Error::NoConsumer) => {}
                Err(error) => return Err(error),
            }
        }
        held()?;
        let name = format!("{own}{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let path = format!("{}.{name}", stream.name);
        // No limit on deliveries, since reaching one has made servers delete the message.
        let request = json!({"stream_name": &*stream.name, "config": {
            "durable_name": name, "filter_subject": queues.lane(lane).as_str(), "deliver_policy": "all",
            "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64, "max_deliver": -1, "max_ack_pending": -1,
        }});
        nats.api::<IgnoredAny>(&format!("CONSUMER.CREATE.{path}"), request, LONG_TIMEOUT / 2).await?;
        let (inbox, connections) = (nats.client().new_inbox(), nats.connections());
        let messages = nats.subscribe(format!("{inbox}.*")).await?;
        Ok(Self { stream, path, inbox, messages, connections, pulls: 0, delivered: 0, in_doubt: false, broken: false })
    }

    /// Keeps the consumer only if the server has sent exactly what has arrived, and waits for nothing.
    async fn settle_doubt(&mut self) -> Result<(), Error> {
        self.connections.mark_unchanged();
        let info =
            self.stream.nats.api::<Value>(&format!("CONSUMER.INFO.{}", self.path), Value::Null, REQUEST_TIMEOUT).await;
        self.broken = match &info {
            // Acknowledgements may have been lost too, and starting again brings those messages back at once.
            Ok(info) => info["delivered"]["consumer_seq"] != self.delivered || info["num_ack_pending"] != 0,
            // A consumer that has lost its leader for good is replaced too.
            Err(error) => *error != Error::Disconnected,
        };
        self.in_doubt = info.is_err();
        info.map(drop)
    }

    async fn pull(&mut self, pull: Pull, emit: &impl Fn(ConsumerEvent)) -> Result<PullEnd, Error> {
        if self.in_doubt || !self.stream.nats.is_connected() || self.connections.has_changed().unwrap_or(false) {
            self.settle_doubt().await?;
            if self.broken {
                return Ok(PullEnd::Finished);
            }
        }
        let mut connections = self.connections.clone();
        self.in_doubt = true;
        tokio::select! {
            biased;
            ended = timeout(PULL_EXPIRY + REQUEST_TIMEOUT, self.receive(pull, emit)) => ended.unwrap_or(Err(Error::Unanswered)),
            _ = connections.changed() => Ok(PullEnd::Finished),
        }
    }

    /// Clears the doubt only if the pull ends with everything accounted for.
    async fn receive(&mut self, mut left: Pull, emit: &impl Fn(ConsumerEvent)) -> Result<PullEnd, Error> {
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let request =
            json!({"batch": left.messages, "max_bytes": left.bytes, "expires": PULL_EXPIRY.as_nanos() as u64});
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.path);
        let client = self.stream.nats.client();
        client
            .publish_with_reply(subject, reply.clone(), request.to_string().into())
            .await
            .map_err(Error::unexpected)?;
        // A replicated consumer holds messages back for its quorum, so the status that ends a pull can overtake them.
        let (mut unfilled, mut too_large) = (0, false);
        while left.messages > unfilled && left.bytes > 0 {
            let message = self.messages.next().await.ok_or(Error::Disconnected)?;
            if let Some(status) = message.status {
                if message.subject.as_str() != reply {
                    continue;
                }
                let description = message.description.unwrap_or_default();
                too_large = description.contains("MaxBytes");
                let pending =
                    message.headers.as_ref().and_then(|h| h.get("Nats-Pending-Messages")?.as_str().parse().ok());
                let is_ordinary = status.as_u16() == 408 || too_large || description == "Batch Completed";
                unfilled = pending
                    .filter(|_| is_ordinary)
                    .ok_or_else(|| Error::Unexpected(format!("NATS ended a pull: {status} {description}")))?;
                continue;
            }
            left = Pull { messages: left.messages - 1, bytes: left.bytes.saturating_sub(message.length) };
            match read(message) {
                Some((delivery, record)) if delivery == self.delivered + 1 => emit(ConsumerEvent::Record(record)),
                _ => {
                    self.broken = true;
                    return Err(Error::unexpected("a message went missing between NATS and the worker"));
                }
            }
            self.delivered += 1;
        }
        self.in_doubt = false;
        Ok(if too_large { PullEnd::NextTooLarge } else { PullEnd::Finished })
    }
}

/// The number of a delivery, and its message.
fn read(message: Message) -> Option<(u64, Record)> {
    let receipt = Receipt(message.reply?);
    let (delivery, position) = receipt.read()?;
    Some((
        delivery,
        Record { position, envelope: Envelope::decode(message.payload, position.stored), receipt: Some(receipt) },
    ))
}

//! A pull consumer that notices when it may have missed a message.

use std::time::Duration;

use async_nats::jetstream::consumer::{self, AckPolicy, DeliverPolicy};
use async_nats::{Message, StatusCode};
use futures::StreamExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::connection::{LONG_TIMEOUT, REQUEST_TIMEOUT, encode};
use crate::error::{Cause, Error};
use crate::refusals::Operation;
use crate::stream::{RawMessage, Receipt, Stream};
use crate::transport::Subscription;

const PULL_EXPIRY: Duration = Duration::from_secs(5);
/// After this a message that was not acknowledged comes again, which makes up for a lost acknowledgement.
const ACK_WAIT: Duration = Duration::from_secs(30);
/// How NATS writes "no limit".
const UNLIMITED: i64 = -1;
/// Room for a message's subject, receipt and headers, which count toward a pull's bytes.
const MESSAGE_OVERHEAD: usize = 16 << 10;

/// A request for messages. It ends when it reaches either limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pull {
    /// The most messages to bring.
    pub messages: usize,
    /// The most bytes to bring.
    pub bytes: usize,
}

impl Pull {
    /// Enough bytes for any one message. One that was stored under a higher `max_payload` makes pulls come back
    /// empty, and each of those `oversize_pulls` doubles the result.
    pub fn bytes_for_any(max_payload: usize, oversize_pulls: u32) -> usize {
        (max_payload + MESSAGE_OVERHEAD) << oversize_pulls.min(8)
    }
}

/// Why a pull ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullEnd {
    /// The pull got all that it asked for or that the server allows, or its time ran out.
    Finished,
    /// The next message is larger than the bytes that the pull had left.
    NextTooLarge,
}

/// The part of a consumer's info that the hub reads.
#[derive(Deserialize)]
struct Info {
    config: consumer::Config,
    delivered: Delivered,
    num_ack_pending: u64,
}

#[derive(Deserialize)]
struct Delivered {
    consumer_seq: u64,
}

/// Whether all that the server has sent has arrived.
#[derive(Clone, Copy, PartialEq)]
enum Account {
    Balanced,
    /// A pull ended badly, so the server has to be asked.
    InDoubt,
    /// A message or an acknowledgement is missing. The consumer has to be replaced.
    Broken,
}

/// One consumer in NATS, and the subscription that its messages come to.
pub struct PullConsumer {
    stream: Stream,
    /// `<stream>.<consumer>`, as the API wants it.
    path: String,
    inbox: String,
    messages: Subscription,
    connections: watch::Receiver<()>,
    /// The most messages that the server lets one pull ask for.
    largest_batch: usize,
    pulls: u64,
    delivered: u64,
    account: Account,
}

impl PullConsumer {
    /// The names of a stream's consumers.
    pub async fn names(stream: &Stream) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Names {
            consumers: Option<Vec<String>>,
        }
        let names: Names = stream.nats.api(&format!("CONSUMER.NAMES.{}", stream.name), (), REQUEST_TIMEOUT).await?;
        Ok(names.consumers.unwrap_or_default())
    }

    /// Deletes a consumer, unless it is gone already.
    pub async fn delete(stream: &Stream, name: &str) -> Result<(), Error> {
        let operation = format!("CONSUMER.DELETE.{}.{name}", stream.name);
        match stream.nats.api::<IgnoredAny>(&operation, (), REQUEST_TIMEOUT).await {
            Ok(_) | Err(Error::NoConsumer) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Creates a consumer that starts from the first message on one of the `subjects`.
    pub async fn create(stream: &Stream, name: &str, subjects: Vec<String>) -> Result<Self, Error> {
        let nats = &stream.nats;
        let path = format!("{}.{name}", stream.name);
        let config = consumer::Config {
            durable_name: Some(name.into()),
            filter_subjects: subjects,
            deliver_policy: DeliverPolicy::All,
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            // Reaching a limit on deliveries has made servers delete the message.
            max_deliver: UNLIMITED,
            max_ack_pending: UNLIMITED,
            ..consumer::Config::default()
        };
        let request = json!({"stream_name": &*stream.name, "config": config});
        let created = nats.api::<Info>(&format!("CONSUMER.CREATE.{path}"), request, LONG_TIMEOUT / 2).await;
        if let Err(error @ Error::Refused { .. }) = &created
            && !error.is_passing()
        {
            nats.refusals().record(&stream.name, Operation::Pull, error.to_string());
        }
        // The server writes its own `max_request_batch` into the config. It is 0 if there is none.
        let largest_batch = usize::try_from(created?.config.max_batch).ok().filter(|&limit| limit > 0);
        let inbox = nats.transport().new_inbox();
        Ok(Self {
            stream: stream.clone(),
            path,
            connections: nats.connections(),
            messages: nats.subscribe(format!("{inbox}.*")).await?,
            inbox,
            largest_batch: largest_batch.unwrap_or(usize::MAX),
            pulls: 0,
            delivered: 0,
            account: Account::Balanced,
        })
    }

    /// Whether it may have missed a message, and so must not be used again.
    pub fn is_broken(&self) -> bool {
        self.account == Account::Broken
    }

    /// Passes each message to `emit` as it arrives, and returns when the pull has ended.
    pub async fn pull(&mut self, pull: Pull, emit: impl FnMut(RawMessage, Receipt)) -> Result<PullEnd, Error> {
        let has_reconnected = self.connections.has_changed().unwrap_or(false);
        if self.account == Account::InDoubt || has_reconnected || !self.stream.nats.is_connected() {
            self.settle_doubt().await?;
            if self.is_broken() {
                return Ok(PullEnd::Finished);
            }
        }
        let mut connections = self.connections.clone();
        self.account = Account::InDoubt;
        let pull = Pull { messages: pull.messages.min(self.largest_batch), ..pull };
        tokio::select! {
            biased;
            ended = timeout(PULL_EXPIRY + REQUEST_TIMEOUT, self.receive(pull, emit)) => {
                ended.unwrap_or(Err(Error::Unanswered))
            }
            _ = connections.changed() => Ok(PullEnd::Finished),
        }
    }

    /// Keeps the consumer only if the server has sent exactly what has arrived, and waits for nothing.
    async fn settle_doubt(&mut self) -> Result<(), Error> {
        self.connections.mark_unchanged();
        let info = self.stream.nats.api::<Info>(&format!("CONSUMER.INFO.{}", self.path), (), REQUEST_TIMEOUT).await;
        self.account = match &info {
            Ok(info) if info.delivered.consumer_seq == self.delivered && info.num_ack_pending == 0 => Account::Balanced,
            Err(Error::Disconnected) => Account::InDoubt,
            // A new consumer brings back at once the messages whose acknowledgements were lost. It also replaces one
            // that has lost its leader for good.
            _ => Account::Broken,
        };
        info.map(drop)
    }

    /// Clears the doubt only if the pull ends with everything accounted for.
    async fn receive(&mut self, mut left: Pull, mut emit: impl FnMut(RawMessage, Receipt)) -> Result<PullEnd, Error> {
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let request =
            json!({"batch": left.messages, "max_bytes": left.bytes, "expires": PULL_EXPIRY.as_nanos() as u64});
        let nats = self.stream.nats.clone();
        let subject = nats.api_subject(&format!("CONSUMER.MSG.NEXT.{}", self.path));
        let sent = nats.transport().publish_with_reply(subject, reply.clone(), None, encode(&request)).await;
        sent.map_err(|error| Error::Send(Cause::new(error)))?;

        // A replicated consumer holds messages back for its quorum, so the status that ends a pull can overtake them.
        // That status says how many messages will never come, and the rest are waited for.
        let mut never_coming = 0;
        let mut end = PullEnd::Finished;
        while left.messages > never_coming && left.bytes > 0 {
            let message = self.messages.next().await.ok_or(Error::Disconnected)?;
            if message.status.is_some() {
                // A status on another subject belongs to an earlier pull.
                if message.subject.as_str() == reply {
                    (never_coming, end) = self.read_status(&message)?;
                }
                continue;
            }
            left = Pull { messages: left.messages - 1, bytes: left.bytes.saturating_sub(message.length) };
            let Some((message, receipt)) = self.next_in_line(message) else {
                self.account = Account::Broken;
                return Err(Error::MissedDelivery);
            };
            self.delivered += 1;
            emit(message, receipt);
        }
        self.account = Account::Balanced;
        nats.refusals().clear(&self.stream.name, Operation::Pull);
        Ok(end)
    }

    /// How many of the messages that a pull asked for will never come, and why.
    fn read_status(&self, message: &Message) -> Result<(usize, PullEnd), Error> {
        let description = message.description.as_deref().unwrap_or_default();
        let pending = message.headers.as_ref().and_then(|headers| headers.get("Nats-Pending-Messages"));
        let pending = pending.and_then(|count| count.as_str().parse().ok());
        let has_finished = message.status == Some(StatusCode::TIMEOUT) || description == "Batch Completed";
        match pending {
            Some(count) if description.contains("MaxBytes") => return Ok((count, PullEnd::NextTooLarge)),
            Some(count) if has_finished => return Ok((count, PullEnd::Finished)),
            _ => {}
        }
        let status = message.status.map_or(0, |status| status.as_u16());
        let reason = format!("NATS answered: {status} {description}");
        // A limit refuses every pull. An election or a deleted consumer ends only this one.
        if description.starts_with("Exceeded") || description.starts_with("Bad Request") {
            self.stream.nats.refusals().record(&self.stream.name, Operation::Pull, reason);
        }
        Err(Error::PullRefused { status, description: description.into() })
    }

    /// The message and its receipt, unless a delivery before it has not arrived.
    fn next_in_line(&self, message: Message) -> Option<(RawMessage, Receipt)> {
        let receipt = Receipt(message.reply?);
        let (delivery, position) = receipt.read()?;
        // No reader of a consumer needs the subject, so it is not copied.
        let message = RawMessage { subject: String::new(), position, payload: message.payload };
        (delivery == self.delivered + 1).then_some((message, receipt))
    }
}

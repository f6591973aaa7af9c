//! Commands from the admin API to the worker that owns a destination, which alone knows what is in flight.

use std::time::Duration;

use async_nats::Subject;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use waystation_jetstream::{Error, LONG_TIMEOUT, Nats, Subscription, encode, parse};
use waystation_message::pack::Part;
use waystation_message::{Position, Queue};
use waystation_queue::{MessageHandle, Queues};

use crate::purge::Purge;

const OTHER_VERSION: &str = "the operator and the dispatcher have different versions: try again after the upgrade";

/// What a worker is asked to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Probe now, and make every waiting retry due.
    Retry,
    /// Make this message a dead letter.
    Cancel(Queue, Position),
    /// Make this message of a pack a dead letter.
    CancelPacked(Position, Part),
    /// Carry out this purge.
    Purge(Purge),
    /// Make this message in the retry queue due.
    RetryOne(MessageHandle),
    /// End the destination's being disabled.
    Enable,
    /// Send this envelope, which is in base64, as a test.
    Ping(String),
}

/// The longest time that a ping waits, whatever the destination's `timeout` is.
pub const MAX_PING_TIME: Duration = Duration::from_secs(40);

/// How a ping has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PingResult {
    /// `success`, `offline` or `error`.
    pub result: String,
    /// The answer's status, if one came.
    pub status: Option<u16>,
    /// The start of the answer, or the cause.
    pub excerpt: String,
    /// How long it took.
    pub took: Duration,
}

impl Command {
    /// The command that cancels this message.
    pub fn cancel(message: MessageHandle) -> Self {
        if message.part().is_packed() {
            Self::CancelPacked(message.position(), message.part())
        } else {
            Self::Cancel(message.queue(), message.position())
        }
    }
}

/// How a command went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// It was done to this many messages.
    Done(u64),
    /// The message is being sent, so it cannot be cancelled.
    InFlight,
    /// The message is no longer where the command looked for it.
    Gone,
    /// The worker cannot do it now, and should be asked again.
    Busy,
    /// It failed for this reason.
    Failed(String),
    /// The test request has ended.
    Pinged(PingResult),
}

fn subject(queues: &Queues) -> String {
    format!("{}.control.{}", queues.nats().prefix(), queues.hash())
}

/// Sends a command to the owner of these queues. It fails with [`Error::NoResponders`] if no worker runs.
pub async fn send(queues: &Queues, command: &Command) -> Result<Answer, Error> {
    let limit = LONG_TIMEOUT + if matches!(command, Command::Ping(_)) { MAX_PING_TIME } else { LONG_TIMEOUT };
    parse(&queues.nats().request(subject(queues).into(), None, encode(command), limit).await?)
}

/// Receives the commands for one destination.
pub struct Listener {
    nats: Nats,
    commands: Subscription,
}

/// The way back to whoever sent a command.
pub struct Responder {
    nats: Nats,
    reply: Subject,
}

impl Listener {
    /// Starts to listen.
    pub async fn new(queues: &Queues) -> Result<Self, Error> {
        Ok(Self { nats: queues.nats().clone(), commands: queues.nats().subscribe(subject(queues)).await? })
    }

    /// Waits for the next command. One from another version is refused, so that its sender does not wait in vain.
    pub async fn next(&mut self) -> (Command, Responder) {
        while let Some(message) = self.commands.next().await {
            let Some(reply) = message.reply else { continue };
            let responder = Responder { nats: self.nats.clone(), reply };
            match parse(&message.payload) {
                Ok(command) => return (command, responder),
                Err(_) => responder.answer(Answer::Failed(OTHER_VERSION.into())),
            }
        }
        std::future::pending().await
    }
}

impl Responder {
    /// Sends the answer, and does not wait.
    pub fn answer(self, answer: Answer) {
        tokio::spawn(async move { self.nats.tell(self.reply, encode(&answer)).await });
    }
}

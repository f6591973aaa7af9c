//! Commands from the admin API to the worker that owns a destination, which alone knows what is in flight.

use async_nats::{Subject, Subscriber};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::cluster::cluster_state::encode;
use crate::jetstream::connection::{LONG_TIMEOUT, parse};
use crate::{Error, Nats, Position, Queue, Queues};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Probe now, and make every waiting retry due.
    Retry,
    Cancel(Queue, Position),
    Purge(Vec<Queue>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// With the number of messages affected.
    Done(u64),
    InFlight,
    Gone,
    /// The worker is starting or stopping. Nothing was done.
    Busy,
    Failed(String),
}

fn subject(queues: &Queues) -> String {
    format!("{}.control.{}", queues.nats().prefix(), queues.hash())
}

/// Fails with [`Error::NoResponders`] if no worker runs.
pub async fn send(queues: &Queues, command: &Command) -> Result<Answer, Error> {
    parse(&queues.nats().request(subject(queues).into(), None, encode(command), LONG_TIMEOUT * 2).await?)
}

pub struct Listener {
    nats: Nats,
    commands: Subscriber,
}

pub struct Responder {
    nats: Nats,
    reply: Subject,
}

impl Listener {
    pub async fn new(queues: &Queues) -> Result<Self, Error> {
        Ok(Self { nats: queues.nats().clone(), commands: queues.nats().subscribe(subject(queues)).await? })
    }

    pub async fn next(&mut self) -> (Command, Responder) {
        while let Some(message) = self.commands.next().await {
            if let (Ok(command), Some(reply)) = (parse(&message.payload), message.reply) {
                return (command, Responder { nats: self.nats.clone(), reply });
            }
        }
        std::future::pending().await
    }
}

impl Responder {
    pub fn answer(self, answer: Answer) {
        tokio::spawn(async move { self.nats.tell(self.reply, encode(&answer)).await });
    }
}

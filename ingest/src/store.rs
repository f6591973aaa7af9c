//! Storing one routed message, and recording it in history.

use std::time::Duration;

use ring::digest::{SHA256, digest};
use tokio::time::sleep;
use uuid::Uuid;
use waystation_cluster::trouble::Kind;
use waystation_cluster::{Config, Fanout, Hold, Member, Refusal, Routed};
use waystation_crds::config::Sender;
use waystation_message::{Envelope, Message};
use waystation_queue::Stored;
use waystation_routing::Incoming;

use crate::answer::{Accepted, Refused};
use crate::copies::{Admission, CopiesInFlight};
use crate::deadline::{Deadline, MAX_STORED_BYTES};
use crate::history::{self, StoredMessage};

/// How often the endpoint queue is looked at while a hold closes.
const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What one request is stored with.
#[derive(Clone, Copy)]
pub(crate) struct Storing<'a> {
    pub member: &'a Member,
    pub fanout: &'a Fanout,
    pub copies: &'a CopiesInFlight,
    pub config: &'a Config,
    pub sender: Option<&'a Sender>,
    pub deadline: &'a Deadline,
}

/// A message that is ready to be stored.
pub(crate) struct Prepared {
    pub envelope: Envelope,
    pub routed: Routed,
}

impl<'a> Storing<'a> {
    /// Gives a message its id and its time. An item whose idempotency key is its request's has its `position` there.
    pub(crate) fn prepare(
        &self,
        message: Incoming<'_>,
        mut routed: Routed,
        position: Option<usize>,
    ) -> Result<Prepared, Refused> {
        let Incoming { method, headers, target, sender, body } = message;
        let idempotency_key = routed.idempotency_key.as_deref().unwrap_or_default();
        let id =
            if idempotency_key.is_empty() { Uuid::now_v7() } else { derived_id(sender, idempotency_key, position) };
        let accepted = self.member.nats().now();
        let mut envelope = Envelope::new(&Message { id, accepted, sender, idempotency_key, target, headers, body });
        envelope.method = method.clone();
        if !routed.fit((MAX_STORED_BYTES / envelope.size() as u64) as usize) {
            return Err(Refused::CopiesTooLarge(routed.copies.len()));
        }
        Ok(Prepared { envelope, routed })
    }

    /// Takes the sender's part of the limit on copies in flight.
    pub(crate) fn admit(&self, sender: &'a str, copies: usize) -> Result<Admission<'a>, Refused> {
        self.copies.admit(sender, copies).ok_or_else(|| {
            let who = if sender.is_empty() { "senders".into() } else { format!("the sender {sender}") };
            let subject =
                format!("{who}: copies come faster than NATS stores them, and --max-copies-in-flight is reached");
            self.member.troubles().note(Kind::SenderRefused, &subject, "");
            Refused::TooManyCopies
        })
    }

    pub(crate) async fn store(&self, Prepared { envelope, routed }: &Prepared) -> Result<Accepted, Refused> {
        self.deadline.allow_for(routed.copies.len().max(1) as u64, envelope.size() as u64);
        let (accepted, copies) = self.store_copies(envelope, routed).await?;
        history::record(self.member, self.config, StoredMessage { envelope, routed, accepted, copies: &copies })
            .await?;
        Ok(accepted)
    }

    /// Stores a message, and says how it and each of its copies fared.
    async fn store_copies(&self, envelope: &Envelope, routed: &Routed) -> Result<(Accepted, Vec<Stored>), Refusal> {
        // Boxing the rare paths keeps every request small.
        if self.config.hold != Hold::Off && Box::pin(self.must_hold(routed)).await? {
            let duplicate = Box::pin(self.fanout.hold(self.config, envelope)).await? == Stored::Duplicate;
            return Ok((Accepted::Held { duplicate }, Vec::new()));
        }
        let outcomes = self.fanout.store(self.config, envelope, &routed.copies).await?;
        let destinations = outcomes.len();
        if destinations > 0 && outcomes.iter().all(|outcome| *outcome == Stored::Duplicate) {
            return Ok((Accepted::Duplicate { destinations }, outcomes));
        }
        routed.missed.count(self.member.troubles());
        Ok((Accepted::Stored { destinations }, outcomes))
    }

    /// Whether a message goes to the endpoint queue. [`Hold`] says what each step asks for.
    async fn must_hold(&self, routed: &Routed) -> Result<bool, Refusal> {
        let is_ordered = routed.copies.iter().any(|copy| copy.key.is_some());
        match self.config.hold {
            Hold::On => Ok(true),
            Hold::Guarded if is_ordered => Ok(!self.fanout.endpoint_is_empty().await?),
            Hold::Closing if is_ordered => {
                while !self.fanout.endpoint_is_empty().await? {
                    sleep(HOLD_POLL_INTERVAL).await;
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}

/// The id of a message that has an idempotency key. Receivers rely on it to spot repeats, so it must never change.
fn derived_id(sender: &str, key: &str, position: Option<usize>) -> Uuid {
    // No sender's name has a `#`.
    let position = position.map(|position| format!("#{position}")).unwrap_or_default();
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, format!("{sender}{position}\0{key}").as_bytes()).as_ref()[..16]);
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

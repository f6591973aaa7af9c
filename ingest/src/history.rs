//! Recording an accepted message in history.

use uuid::Uuid;
use waystation_cluster::{Config, Member, Routed};
use waystation_history::{Arrival, Entry, Fact, Reception};
use waystation_jetstream::Error;
use waystation_message::{Envelope, StoryKey};
use waystation_queue::Stored;
use waystation_routing::Incoming;

use crate::answer::{Accepted, Refused};

fn reception(accepted: Accepted) -> Reception {
    match accepted {
        Accepted::Stored { .. } => Reception::Routed,
        Accepted::Duplicate { .. } | Accepted::Held { duplicate: true } => Reception::Duplicate,
        Accepted::Held { duplicate: false } => Reception::Held,
        Accepted::Empty => Reception::Empty,
        Accepted::Loop => Reception::Loop,
    }
}

fn refusal(error: Error) -> Refused {
    Refused::Unavailable(format!("history.bodies is set, and history cannot be written: {error}"))
}

/// Records a message that is discarded, and returns the id that it gets.
pub(crate) fn discarded(member: &Member, message: Incoming<'_>, accepted: Accepted) -> Uuid {
    let key = StoryKey { id: Uuid::now_v7(), accepted: member.nats().now() };
    let arrival = Arrival::new(message.sender, message.target, message.body.len());
    member.history().record(&Entry { key, fact: Fact::Arrived(Arrival { reception: reception(accepted), ..arrival }) });
    key.id
}

/// Refuses a message before any copy is stored, if its body would have to be kept and cannot be.
pub(crate) async fn check(member: &Member, config: &Config) -> Result<(), Refused> {
    if config.settings.history.bodies { member.history().check_bodies().await.map_err(refusal) } else { Ok(()) }
}

/// A message that has been stored.
pub(crate) struct StoredMessage<'a> {
    pub envelope: &'a Envelope,
    pub routed: &'a Routed,
    pub accepted: Accepted,
    /// How each copy fared. There are none if the message is held.
    pub copies: &'a [Stored],
}

/// Records a message. It waits for NATS only if bodies are kept.
pub(crate) async fn record(member: &Member, config: &Config, message: StoredMessage<'_>) -> Result<(), Refused> {
    let StoredMessage { envelope, routed, accepted, copies } = message;
    if !config.settings.history.is_on() {
        return Ok(());
    }
    let is_held = matches!(accepted, Accepted::Held { .. });
    let arrival = Arrival {
        reception: reception(accepted),
        idempotency_key: envelope.idempotency_key(),
        fields: routed.kept_fields(&config.settings),
        routing: if is_held { Default::default() } else { routed.routing(copies) },
        ..Arrival::new(envelope.sender(), envelope.target(), envelope.body().len())
    };
    let entry = Entry { key: envelope.story_key(), fact: Fact::Arrived(arrival) };
    if config.settings.history.bodies {
        return member.history().record_with_body(&entry, envelope).await.map_err(refusal);
    }
    member.history().record(&entry);
    Ok(())
}

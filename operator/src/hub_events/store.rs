//! Storing an event like a sender's message: routed, queued and entered in history.

use waystation_cluster::trouble::Troubles;
use waystation_cluster::{Config, Fanout, Refusal};
use waystation_history::{Arrival, Entry, Fact, Reception, Recorder};
use waystation_jetstream::Nats;
use waystation_message::Envelope;
use waystation_queue::Stored;

/// Stores an event for each destination in the config whose filter takes it. A hold does not keep events back.
pub(super) async fn store(
    nats: &Nats,
    troubles: &Troubles,
    config: &Config,
    envelope: &Envelope,
) -> Result<(), Refusal> {
    let routed = config.route_held(envelope).await;
    let copies = Fanout::new(nats, troubles).store(config, envelope, &routed.copies).await?;
    routed.missed.count(troubles);
    if !config.settings.history.is_on() {
        return Ok(());
    }
    let is_repeat = !copies.is_empty() && copies.iter().all(|copy| *copy == Stored::Duplicate);
    let arrival = Arrival {
        reception: if is_repeat { Reception::Duplicate } else { Reception::Routed },
        idempotency_key: envelope.idempotency_key(),
        fields: routed.kept_fields(&config.settings),
        routing: routed.routing(&copies),
        ..Arrival::new(envelope.sender(), envelope.target(), envelope.body().len())
    };
    let entry = Entry { key: envelope.story_key(), fact: Fact::Arrived(arrival) };
    let history = Recorder::new(nats, || true, |_| {});
    // The event is queued, so it is not sent again only because history cannot take its body.
    if !config.settings.history.bodies || history.record_with_body(&entry, envelope).await.is_err() {
        history.record(&entry);
        history.finish().await;
    }
    Ok(())
}

//! A test request. It goes past the schedule, so it is not counted, and changes nothing of the destination's state.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::time::{Instant, timeout};
use waystation_cluster::Target;
use waystation_cluster::control::{Answer, MAX_PING_TIME, PingResult, Responder};
use waystation_crds::timespan;
use waystation_message::Envelope;
use waystation_telemetry::traces::AttemptSpan;

use super::state::Worker;
use crate::http::Client;
use crate::schedule::{Attempt, Fate, Item, Outcome};

/// Sends an envelope that is in base64, and answers when the request has ended. A destination has one at a time.
pub(super) fn start(worker: &mut Worker, envelope: &str, responder: Responder) {
    if worker.ping.as_ref().is_some_and(|earlier| !earlier.is_finished()) {
        return responder.answer(Answer::Failed("another ping of this destination is under way".into()));
    }
    let Ok(envelope) = BASE64_STANDARD.decode(envelope) else {
        return responder.answer(Answer::Failed("the dispatcher cannot read the ping".into()));
    };
    let envelope = Envelope::decode(envelope.into(), worker.clock.now());
    let client = Client::new(&worker.target, &worker.egress, &worker.pod.options, &worker.lasting).for_pings();
    let target = worker.target.clone();
    worker.ping = Some(tokio::spawn(async move {
        let started = Instant::now();
        let (outcome, status, excerpt) = match timeout(MAX_PING_TIME, send(&client, &target, envelope)).await {
            Ok(Attempt { outcome, status, excerpt, .. }) => (outcome, status, excerpt),
            Err(_) => (Outcome::Offline, None, format!("timeout: a ping waits {}", timespan::format(MAX_PING_TIME))),
        };
        let result = outcome.label().into();
        responder.answer(Answer::Pinged(PingResult { result, status, excerpt, took: started.elapsed() }));
    }));
}

async fn send(client: &Client, target: &Target, envelope: Envelope) -> Attempt {
    let Some(batch) = &target.config.batch else {
        let mut span = AttemptSpan::start(target.config.id.as_str(), &envelope, 1, Default::default());
        let attempt = client.deliver(&envelope, 1, &mut span).await;
        span.end(attempt.outcome.label(), attempt.status);
        return attempt;
    };
    match client.deliver_batch(target, &[Item { id: 0, envelope, number: 1 }], batch.max_bytes).await.pop() {
        Some(Fate::Attempted(attempt)) => attempt,
        _ => unreachable!("a message that needs no filter and is alone in its batch has a result of its own"),
    }
}

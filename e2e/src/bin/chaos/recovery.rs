//! The wait for the hub to fix itself, and the last look at its dead letters.

use std::time::{Duration, Instant};

use serde_json::Value;
use waystation_e2e::PATIENCE;

use crate::destination::Destination;
use crate::stage::Stage;

const POLL: Duration = Duration::from_millis(250);
const NOTE_EVERY: Duration = Duration::from_secs(10);
/// A backlog that shrinks by less in a minute is stuck.
const MIN_PROGRESS: u64 = 3000;

/// Waits, touching nothing, until every queue is empty, every process ready and every destination online. Returns
/// how long that took.
pub async fn wait(stage: &Stage) -> Result<Duration, String> {
    let start = Instant::now();
    drained(stage).await?;
    // A hub that has lost a stream goes on saying so, and there is no use in waiting for it.
    if stage.ledger.lock().is_owed_a_message() {
        return Err("the queues are empty, and accepted messages are missing".to_owned());
    }
    patiently(async || in_order(stage).await).await?;
    stage.note("the hub has recovered");
    Ok(start.elapsed())
}

/// Repeats a check until it passes, and returns its last complaint if it does not.
pub async fn patiently<T>(mut check: impl AsyncFnMut() -> Result<T, String>) -> Result<T, String> {
    let start = Instant::now();
    loop {
        match check().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(POLL).await,
            ended => return ended,
        }
    }
}

/// A backlog may take as long as it needs, provided that it keeps shrinking.
pub async fn drained(stage: &Stage) -> Result<(), String> {
    let mut least = u64::MAX;
    let mut empty_looks = 0;
    let mut noted = Instant::now();
    // One look can miss a message that moves between two streams.
    while empty_looks < 3 {
        least = patiently(async || {
            let backlog = backlog(stage).await;
            if noted.elapsed() > NOTE_EVERY {
                stage.note(format_args!("draining: {backlog:?}"));
                noted = Instant::now();
            }
            let backlog = backlog?;
            let total = backlog.iter().map(|(_, length)| length).sum::<u64>();
            if total <= least.saturating_sub(MIN_PROGRESS) {
                Ok(total)
            } else {
                Err(format!("the queues hardly drain: {backlog:?}"))
            }
        })
        .await?;
        if least == 0 {
            empty_looks += 1;
            least = u64::MAX;
        } else {
            empty_looks = 0;
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// The streams in which messages wait, with their lengths.
async fn backlog(stage: &Stage) -> Result<Vec<(&str, u64)>, String> {
    let queues = stage.streams.iter().flat_map(|[queue, retry, _]| [queue.as_str(), retry.as_str()]);
    let mut backlog = Vec::new();
    for stream in std::iter::once("WS_endpoint").chain(queues) {
        backlog.push((stream, stage.length(stream).await?));
    }
    backlog.retain(|(_, length)| *length > 0);
    Ok(backlog)
}

async fn in_order(stage: &Stage) -> Result<(), String> {
    for service in stage.hub.services() {
        if service.probe("/readyz").await != Some(200) {
            return Err(format!("{} is not ready", service.name()));
        }
    }
    let printed = stage.hub.cli(&["status", "-o", "json"]).await;
    let status: Value = serde_json::from_str(&printed.stdout).unwrap_or_default();
    let well = |entry: &Value| entry["ready"] == true && entry["state"] == "Online" && entry["owner"].is_string();
    let destinations = status["destinations"].as_array().map_or(&[][..], Vec::as_slice);
    // One more gets the hub's events.
    if printed.succeeded() && destinations.len() == Destination::COUNT + 1 && destinations.iter().all(well) {
        return Ok(());
    }
    Err(format!("the status is not well: {status} {}", printed.stderr))
}

/// Shows the ledger what the dead letters hold, by replaying them to a receiver that now takes everything.
pub async fn replay_dead_letters(stage: &Stage) -> Result<(), String> {
    stage.ledger.lock().begin_replay();
    for destination in Destination::ALL.into_iter().filter(|destination| destination.gives_up()) {
        let replayed = stage.hub.cli(&["replay", destination.id(), "--all"]).await;
        if !replayed.succeeded() {
            return Err(format!("the replay of the dead letters failed: {}", replayed.text()));
        }
    }
    drained(stage).await?;
    for [.., dead] in &stage.streams {
        let left = patiently(async || stage.length(dead).await).await?;
        if left > 0 {
            return Err(format!("{dead} holds {left} dead letters after the replay"));
        }
    }
    Ok(())
}

/// A task can panic and leave its process running.
pub fn panics(stage: &Stage) -> impl Iterator<Item = String> {
    stage.hub.services().filter_map(|service| {
        let log = service.log();
        log.lines().find(|line| line.contains("panicked at")).map(|line| format!("{}: {line}", service.name()))
    })
}

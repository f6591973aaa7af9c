//! Faults that strike while a queue changes its size, and a pool with nothing free.

use std::time::Duration;

use futures::StreamExt;

use crate::destination::Destination;
use crate::plan::{Edit, Resizer};
use crate::stage::Stage;

/// How long a fault waits for a change of size. If none comes, it strikes all the same.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the cramped destination elastic and offline, so that its queue grows.
pub(super) async fn start_growth(stage: &mut Stage) {
    stage.set_offline(Destination::Cramped, true);
    stage.manifests.edits.push(Edit::Unsize);
    stage.apply().await;
}

/// Gives the cramped queue its size again, which shrinks it while it has a backlog.
pub(super) async fn end_growth(stage: &mut Stage) {
    stage.manifests.edits.retain(|edit| *edit != Edit::Unsize);
    stage.manifests.full_pool = None;
    stage.apply().await;
    stage.set_offline(Destination::Cramped, false);
}

/// Starts a growth, and returns at the moment when an update of the queue is on its way to NATS.
pub(super) async fn catch_update(resizer: Resizer, stage: &mut Stage) {
    let queue = &stage.streams[Destination::Cramped as usize][0];
    let updates = stage.jetstream.client.subscribe(format!("$JS.API.STREAM.UPDATE.{queue}")).await;
    let updates = updates.expect("a subscription");
    start_growth(stage).await;
    // The first update is the operator's, which marks the queue as elastic. The second is an ingest pod's.
    let earlier = usize::from(matches!(resizer, Resizer::Ingest(_)));
    let is_caught = tokio::time::timeout(UPDATE_TIMEOUT, updates.skip(earlier).next()).await.is_ok();
    stage.note(if is_caught { "a change of size is under way" } else { "no change of size came" });
}

/// Makes the pool as small as what is reserved now, and has the cramped queue grow into it.
pub(super) async fn fill_pool(stage: &mut Stage) -> Option<()> {
    stage.manifests.full_pool = Some(smallest_pool(stage).await?);
    start_growth(stage).await;
    Some(())
}

/// Takes out of a full pool what other queues have given back since. The cramped queue would need minutes to fill that.
pub(super) async fn keep_pool_full(stage: &mut Stage) {
    let smallest = smallest_pool(stage).await;
    if smallest.is_some() && smallest < stage.manifests.full_pool {
        stage.manifests.full_pool = smallest;
        stage.apply().await;
    }
}

async fn smallest_pool(stage: &Stage) -> Option<u64> {
    // The operator may be frozen, and is thawed only after this has returned.
    let status = tokio::time::timeout(STATUS_TIMEOUT, stage.hub.cli(&["status", "-o", "json"])).await.ok()?;
    let status: serde_json::Value = serde_json::from_str(&status.stdout).ok()?;
    // The cramped queue needs this much more to be elastic.
    let first_allotment = 512 << 10;
    Some(status["pool"]["usedBytes"].as_u64()? + first_allotment)
}

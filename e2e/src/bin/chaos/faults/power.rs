//! Power cuts.

use std::time::{Duration, Instant};

use waystation_e2e::Filler;

use super::Victim;
use crate::destination::Destination;
use crate::load::{ACCEPTED, Load};
use crate::stage::Stage;

/// How many messages a cut waits for, and for how long at most.
const BACKLOG: u64 = 100;
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a cut waits for the pods to replace the values in the state bucket's old block.
const REWRITE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// Cuts the power of these nodes while the latest messages are nowhere but in NATS.
///
/// A message that has been delivered cannot be lost, so the healthy destination goes offline just before the cut.
pub(super) async fn cut(victims: &[Victim], stage: &mut Stage, load: &Load) {
    if victims.len() == stage.hub.nats().nodes.len() {
        begin_new_block(stage).await;
    }
    stage.set_offline(Destination::Healthy, true);
    let goal = load.count(ACCEPTED) + BACKLOG;
    let start = Instant::now();
    while load.count(ACCEPTED) < goal && start.elapsed() < BACKLOG_TIMEOUT {
        tokio::time::sleep(POLL).await;
    }
    let nats = stage.hub.nats();
    let nodes: Vec<usize> = (0..nats.nodes.len()).filter(|node| victims.contains(&Victim::Node(*node))).collect();
    nats.cut_power(&nodes).await;
    for node in nodes {
        for line in stage.hub.nats().repair_store(node).await.lines() {
            stage.note(format_args!("nats-{node}: {line}"));
        }
    }
    stage.set_offline(Destination::Healthy, false);
}

/// Has the state bucket begin a block that is not synced, and delete the one in which its snapshot ends.
async fn begin_new_block(stage: &mut Stage) {
    let filler = Filler::new(stage.hub.nats(), "WS_state").await;
    filler.cause_snapshot().await;
    let old_block = filler.begin_new_block().await;
    let start = Instant::now();
    while old_block.exists() && start.elapsed() < REWRITE_TIMEOUT {
        tokio::time::sleep(POLL).await;
    }
}

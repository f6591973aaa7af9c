//! Faults on the side of Kubernetes: the operators' links to the API server, and changes to the resources.

use std::time::Duration;

use waystation_e2e::{Kubernetes, Link};

use crate::destination::Destination;
use crate::load::Load;
use crate::manifests::VISITOR;
use crate::plan::{Edit, LinkFault};
use crate::stage::Stage;

/// The latency, each way, of a delayed link. An operator's view of a resource is then stale when it writes.
const LATENCY: Duration = Duration::from_millis(200);

/// A fault of the leader's link to the API server, during which the edited destination gets a new revision.
///
/// A leader that is cut off never sees that revision. If it went on writing, the destination would miss messages.
pub(super) struct Outage {
    fault: LinkFault,
    /// The index of the operator that led when the fault began.
    leader: usize,
    phase: Phase,
}

enum Phase {
    AwaitingTakeover,
    AwaitingRevision,
    /// The senders post messages that only the new revision matches, until this time.
    Exposed {
        until: Duration,
    },
}

impl Outage {
    /// Harms the leader's link. Returns `None` while no operator leads.
    pub async fn begin(fault: LinkFault, stage: &Stage) -> Option<Self> {
        let leader = stage.leading_operator().await?;
        let link = stage.hub.operators[leader].api_link.as_ref()?;
        match fault {
            LinkFault::Cut => link.cut(),
            LinkFault::Stall => link.stall(),
            LinkFault::Delay => link.delay(LATENCY),
        }
        Some(Self { fault, leader, phase: Phase::AwaitingTakeover })
    }

    /// Takes the next step if it can. Returns what has yet to happen.
    pub async fn advance(&mut self, lasts: Duration, stage: &mut Stage, load: &Load) -> Option<&'static str> {
        match self.phase {
            Phase::AwaitingTakeover => {
                let has_moved = stage.leading_operator().await.is_some_and(|leader| leader != self.leader);
                if has_moved || self.fault == LinkFault::Delay {
                    stage.manifests.revision += 1;
                    stage.apply().await;
                    self.phase = Phase::AwaitingRevision;
                }
                Some("the standby to take over")
            }
            Phase::AwaitingRevision => {
                if Kubernetes::is_ready(&stage.get(&Destination::Edited.resource()).await) {
                    stage.note(format_args!("revision {} is ready", stage.manifests.revision));
                    load.ready_revision.set(stage.manifests.revision);
                    self.phase = Phase::Exposed { until: stage.clock() + lasts };
                }
                Some("the edit to be ready")
            }
            Phase::Exposed { until } => (stage.clock() < until).then_some("the fault's time to pass"),
        }
    }
}

fn links(stage: &Stage) -> impl Iterator<Item = &Link> {
    stage.hub.operators.iter().filter_map(|operator| operator.api_link.as_ref())
}

pub(super) fn delay_links(stage: &Stage) {
    for link in links(stage) {
        link.delay(LATENCY);
    }
}

pub(super) fn restore_links(stage: &Stage) {
    for link in links(stage) {
        link.restore();
    }
}

pub(super) async fn finalizers_are_back(stage: &Stage) -> bool {
    for destination in Destination::AT_HOME {
        if stage.get(&destination.resource()).await["metadata"]["finalizers"][0].is_null() {
            return false;
        }
    }
    true
}

pub(super) async fn make_edit(edit: Edit, stage: &mut Stage, load: &Load) {
    stage.manifests.edits.push(edit);
    if edit == Edit::Recreate {
        load.recreated_since.set(None);
        stage.delete(&Destination::Recreated.resource()).await;
    } else {
        stage.apply().await;
    }
}

/// What has yet to happen before an edit can be undone.
pub(super) async fn awaited_by_edit(edit: Edit, stage: &Stage) -> Option<&'static str> {
    match edit {
        Edit::Recreate => stage.get(&Destination::Recreated.resource()).await.is_object().then_some("the deletion"),
        // Without its finalizer, the visitor would leave its queues behind.
        Edit::AddDestination => {
            stage.get(VISITOR).await["metadata"]["finalizers"][0].is_null().then_some("a finalizer")
        }
        Edit::Hold | Edit::Suspend | Edit::Retune | Edit::Relabel | Edit::Unsize | Edit::Crowd => None,
    }
}

pub(super) async fn undo_edit(edit: Edit, stage: &mut Stage) {
    stage.manifests.edits.retain(|other| *other != edit);
    if edit == Edit::AddDestination {
        stage.delete(VISITOR).await;
    } else {
        stage.apply().await;
    }
}

/// Whether the hub has followed the undoing of an edit. Once the recreated destination is back, it is owed messages.
pub(super) async fn edit_is_undone(edit: Edit, stage: &Stage, load: &Load) -> bool {
    match edit {
        Edit::Recreate => {
            let is_back = Kubernetes::is_ready(&stage.get(&Destination::Recreated.resource()).await);
            load.recreated_since.set(is_back.then(|| stage.clock()));
            is_back
        }
        Edit::AddDestination => stage.get(VISITOR).await.is_null(),
        Edit::Crowd => super::crowding::has_left(stage).await,
        Edit::Hold | Edit::Suspend | Edit::Retune | Edit::Relabel | Edit::Unsize => true,
    }
}

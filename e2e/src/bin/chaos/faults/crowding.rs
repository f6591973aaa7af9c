//! A wide fan-out under overload: many more destinations, and senders that post as fast as they are answered.

use std::time::Duration;

use waystation_e2e::Kubernetes;

use crate::load::Load;
use crate::manifests::crowd;
use crate::plan::Edit;
use crate::stage::Stage;

/// Starts the overload once the crowd is ready. `until` is when it ends. Returns what has yet to happen.
pub(super) async fn sustain(
    until: &mut Option<Duration>,
    lasts: Duration,
    stage: &Stage,
    load: &Load,
) -> Option<&'static str> {
    if until.is_none() {
        let last = stage.get(&format!("destination/{}", crowd().last()?)).await;
        if !Kubernetes::is_ready(&last) {
            return Some("the crowd to be ready");
        }
        load.is_unpaced.set(true);
    }
    (stage.clock() < *until.get_or_insert(stage.clock() + lasts)).then_some("the overload to end")
}

pub(super) async fn end(stage: &mut Stage, load: &Load) {
    load.is_unpaced.set(false);
    stage.manifests.edits.retain(|edit| *edit != Edit::Crowd);
    stage.delete_all(&Vec::from_iter(crowd().map(|name| format!("destination/{name}")))).await;
}

pub(super) async fn has_left(stage: &Stage) -> bool {
    !stage.get("destinations").await.to_string().contains("crowd-")
}

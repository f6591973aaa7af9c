//! When a destination leaves the config, and when a stream is deleted.
//!
//! A stream that has been in use is deleted only when all of these hold:
//!
//! 1. The published config does not need it: its destination is gone, or is no longer durable.
//! 2. Every pod has taken up that config, or has been silent for so long that it no longer writes.
//! 3. Nothing is left to deliver, so no message can still move into it.
//! 4. Its leader has just said that it is empty.
//!
//! This file decides the first two. `cleanup` asks NATS about the other two, and deletes.
//!
//! `provision` also deletes the new streams of a destination that does not fit, and replaces an empty stream that
//! cannot be repaired. `reclaim` closes and deletes an empty stream that a pod can create again.

use std::collections::{BTreeMap, HashSet};

use waystation_cluster::Snapshot;
use waystation_crds::DestinationId;

use super::plan::Planned;
use super::uptake::Uptake;

/// What may be done to a destination's streams in this pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Removal {
    Keep,
    /// It is no longer durable. Its retry queue and dead letters go once they are empty.
    Trim,
    /// It is being deleted. It leaves the config once it has nothing left to deliver.
    RemoveOnceDrained,
    /// It is being deleted, and its `deletionPolicy` says that its messages go too.
    PurgeAndRemove,
}

pub(super) fn step(planned: &Planned, uptake: &Uptake) -> Removal {
    let is_in_force_everywhere = planned.is_unchanged() && uptake.settled >= planned.entry.since;
    if !is_in_force_everywhere {
        Removal::Keep
    } else if planned.is_purging() {
        Removal::PurgeAndRemove
    } else if planned.entry.draining {
        Removal::RemoveOnceDrained
    } else if !planned.config.durable && planned.entry.not_understood.is_none() {
        Removal::Trim
    } else {
        Removal::Keep
    }
}

/// A stream of a destination, as it was last seen.
pub(super) struct Seen {
    pub id: DestinationId,
    /// It was empty, or it was not listed and may be gone.
    pub may_be_empty: bool,
}

/// The ids that have no destination, and have a stream that may be ready for deletion.
pub(super) fn orphans_to_check(streams: Vec<Seen>, published: &Snapshot, uptake: &Uptake) -> Vec<DestinationId> {
    if uptake.settled < published.generation {
        return Vec::new();
    }
    let wanted: HashSet<String> =
        published.destinations.iter().filter_map(|entry| Some(entry.id()?.folded().into())).collect();
    let orphans = streams.into_iter().filter(|stream| stream.may_be_empty && !wanted.contains(stream.id.folded()));
    let by_folded_id: BTreeMap<_, _> = orphans.map(|stream| (stream.id.folded().to_owned(), stream.id)).collect();
    by_folded_id.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reconcile::fixtures::{Rig, destination, pod};
    use crate::resources::Resource;

    /// The step when the change is first planned, while a pod lags, and once all pods have it.
    fn steps(spec: Value, deleting: bool) -> [Removal; 3] {
        let mut rig = Rig::default();
        rig.apply(&[&destination("hub", "d", json!({}))]);
        let before = rig.snapshot.generation;
        let changed = Resource { deleting, ..destination("hub", "d", spec) };
        [false, false, true].map(|has_caught_up| {
            let published = rig.snapshot.generation;
            rig.uptake.observe(vec![pod(if has_caught_up { published } else { before })], published);
            step(&rig.apply(&[&changed]).destinations[0], &rig.uptake)
        })
    }

    #[test]
    fn nothing_is_deleted_until_every_pod_has_stopped_writing() {
        assert_eq!(steps(json!({}), true), [Removal::Keep, Removal::Keep, Removal::RemoveOnceDrained]);
        assert_eq!(
            steps(json!({"deletionPolicy": "Purge"}), true),
            [Removal::Keep, Removal::Keep, Removal::PurgeAndRemove]
        );
        assert_eq!(steps(json!({"durable": false}), false), [Removal::Keep, Removal::Keep, Removal::Trim]);
        assert_eq!(steps(json!({"deletionPolicy": "Purge"}), false), [Removal::Keep; 3]);
    }

    #[test]
    fn only_an_empty_stream_that_no_pod_writes_to_is_an_orphan_to_check() {
        let mut rig = Rig::default();
        rig.apply(&[&destination("hub", "live", json!({}))]);
        let to_check = |rig: &Rig| {
            let streams = [("LIVE", true), ("full", false), ("empty", true), ("empty", true)]
                .map(|(id, may_be_empty)| Seen { id: DestinationId::new(id).unwrap(), may_be_empty });
            Vec::from_iter(orphans_to_check(streams.into(), &rig.snapshot, &rig.uptake).iter().map(ToString::to_string))
        };
        assert!(to_check(&rig).is_empty());
        rig.uptake.observe(Vec::new(), rig.snapshot.generation);
        assert_eq!(to_check(&rig), ["empty"]);
    }
}

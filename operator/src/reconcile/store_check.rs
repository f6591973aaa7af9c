//! Noticing that NATS's whole store has been wiped or replaced while no operator was looking.
//!
//! An empty store looks like a first install. So the operator keeps a mark outside NATS: in its Lease, or in a file.

use serde::{Deserialize, Serialize};
use waystation_cluster::{Loss, Snapshot};
use waystation_message::{ENDPOINT, Queue, Timestamp};

use super::settings::guards_the_hub;
use crate::resources::Resources;

const WIPED: &str = "NATS's store was wiped or replaced";

/// What the operator remembers of NATS's store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoreMark {
    /// The name that was generated for the first config in the store.
    name: String,
    /// The last generation that was published in it.
    generation: u64,
    /// It was closed, or its settings had values that outlive a deletion. So a hub that has lost it must not open.
    pub(super) guarded: bool,
}

impl StoreMark {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        Self {
            name: snapshot.generated_name.clone(),
            generation: snapshot.generation,
            guarded: snapshot.closed.is_some() || guards_the_hub(&snapshot.settings),
        }
    }

    /// Whether a config is the marked one, or follows from it.
    pub(super) fn is_of(&self, config: &Snapshot) -> bool {
        self.name == config.generated_name && self.generation <= config.generation
    }
}

/// What an operator finds in NATS when it starts to lead.
pub(super) struct Found<'a> {
    /// The published config, if there is one.
    pub config: Option<&'a Snapshot>,
    /// Some queue in the store has had a message.
    pub has_used_streams: bool,
}

/// A loss, and the messages that it is known to have taken.
pub(super) struct CountedLoss {
    pub loss: Loss,
    pub messages: u64,
}

/// What has been lost since the mark was made, if anything.
pub(super) fn losses(
    mark: Option<&StoreMark>,
    found: &Found<'_>,
    resources: &Resources,
    now: Timestamp,
) -> Vec<CountedLoss> {
    let counted = counted_losses(resources, now);
    let is_another_store = match found.config {
        Some(config) => mark.is_some_and(|mark| !mark.is_of(config)),
        // The first release left no mark, but the resources' status may show that there were messages.
        None => !found.has_used_streams && (mark.is_some() || !counted.is_empty()),
    };
    if !is_another_store {
        return Vec::new();
    }
    let total: u64 = counted.iter().map(|loss| loss.messages).sum();
    let message = match total {
        0 => format!("{WIPED}, at {now}: whatever it held is lost"),
        _ => format!("{WIPED}, at {now}: the {total} messages last seen in it, and any newer, are lost"),
    };
    let whole_hub = CountedLoss { loss: Loss { at: now, destination: None, message }, messages: 0 };
    counted.into_iter().chain([whole_hub]).collect()
}

/// One loss for each resource whose status shows messages.
fn counted_losses(resources: &Resources, now: Timestamp) -> Vec<CountedLoss> {
    let mut losses = Vec::new();
    let mut add = |id: &str, messages: u64, counts: String| {
        if messages > 0 {
            let message = format!("{WIPED}, at {now}: {messages} messages are lost, by the last status ({counts})");
            losses.push(CountedLoss { loss: Loss { at: now, destination: Some(id.into()), message }, messages });
        }
    };
    for resource in &resources.destinations {
        let [queued, retrying, dead] = Queue::ALL.map(|queue| resource.last_lengths.get(&queue).copied().unwrap_or(0));
        let counts = format!("{queued} queued, {retrying} retrying, {dead} dead letters");
        add(resource.last_id.as_deref().unwrap_or(resource.wanted_id()), queued + retrying + dead, counts);
    }
    let held = resources.settings.iter().flat_map(|settings| settings.last_lengths.values()).sum();
    add(ENDPOINT, held, format!("{held} held"));
    losses
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reconcile::fixtures::destination;

    fn config(name: &str) -> Snapshot {
        Snapshot { generated_name: name.into(), ..Snapshot::default() }
    }

    #[test]
    fn a_tenants_loss_goes_by_its_whole_id() {
        let mut billing = destination("a", "billing", json!({}));
        billing.last_lengths.insert(Queue::Queue, 5);
        billing.last_id = Some("a/billing".into());
        let losses = counted_losses(&Resources { destinations: vec![billing], ..Resources::default() }, Timestamp(0));
        assert_eq!(losses[0].loss.destination.as_deref(), Some("a/billing"));
    }

    fn is_lost(marked: Option<&str>, found: Option<&str>, has_used_streams: bool) -> bool {
        let mark = marked.map(|name| StoreMark::of(&config(name)));
        let config = found.map(config);
        let found = Found { config: config.as_ref(), has_used_streams };
        !losses(mark.as_ref(), &found, &Resources::default(), Timestamp(0)).is_empty()
    }

    #[test]
    fn only_a_store_that_is_not_the_marked_one_is_a_loss() {
        assert!(!is_lost(None, None, false), "a first install");
        assert!(!is_lost(None, Some("a"), true), "an upgrade from the first release");
        assert!(!is_lost(Some("a"), Some("a"), true), "a restart");
        assert!(!is_lost(Some("a"), None, true), "only the config is gone");
        assert!(is_lost(Some("a"), None, false), "a wiped store");
        assert!(is_lost(Some("a"), Some("b"), true), "another hub's store");
    }

    #[test]
    fn an_older_copy_of_the_store_is_not_the_marked_one() {
        let at = |generation| Snapshot { generation, ..config("a") };
        let mark = StoreMark::of(&at(5));
        assert_eq!([4, 5, 6].map(|generation| mark.is_of(&at(generation))), [false, true, true]);
    }

    #[test]
    fn the_last_status_gives_the_counts_even_without_a_mark() {
        let mut billing = destination("ns", "billing", json!({}));
        billing.last_lengths = [(Queue::Queue, 5), (Queue::Dead, 2)].into();
        let resources = Resources { destinations: vec![billing], ..Resources::default() };
        let lost = losses(None, &Found { config: None, has_used_streams: false }, &resources, Timestamp(0));
        assert_eq!(lost[0].loss.destination.as_deref(), Some("billing"));
        assert_eq!(lost.iter().map(|loss| loss.messages).sum::<u64>(), 7);
    }
}

//! History's part in a pass: the room that it asks of the pool, and its streams.

use waystation_crds::config::HistorySettings;
use waystation_crds::size::MI;
use waystation_history::HistoryStore;
use waystation_jetstream::{Nats, StreamInfo};
use waystation_queue::{Demand, Terms};

use super::inventory::Inventory;
use super::settings::InForce;

/// Unless the user has chosen a size, history takes at most this part of the pool.
const POOL_SHARE: u64 = 10;

/// The bytes that history reserves.
pub(super) fn size(settings: &HistorySettings, terms: Terms) -> u64 {
    let share = terms.size.map_or(u64::MAX, |pool| (pool / POOL_SHARE / MI * MI).max(MI));
    settings.size.unwrap_or(HistorySettings::DEFAULT_SIZE.min(share))
}

/// The bytes that history's streams have, if they exist.
pub(super) fn size_in_force(nats: &Nats, inventory: &Inventory) -> Option<u64> {
    let store = HistoryStore::new(nats);
    let size = |name| inventory.last_known(name).map(StreamInfo::max_bytes);
    Some(size(store.log.name())?.saturating_add(size(store.index.name()).unwrap_or(0)))
}

/// What history asks of the pool. Streams that are no longer wanted keep their room until they have been deleted.
pub(super) fn demands(nats: &Nats, settings: &InForce, size: u64, inventory: &Inventory) -> Vec<Demand> {
    let history = &settings.compiled.history;
    let is_wanted = history.is_on() && settings.closed.is_none();
    let streams = HistoryStore::new(nats).streams(history, size, 1);
    let demands = streams.iter().map(|wanted| {
        let actual = inventory.last_known(wanted.stream.name()).map_or(0, StreamInfo::max_bytes);
        let floor = if is_wanted { wanted.max_bytes() } else { actual };
        Demand { stream: wanted.stream.name().into(), floor, actual, is_promised: false }
    });
    demands.collect()
}

//! Fitting the streams into the pool: what each resource asks for, and what it is told if that does not fit.

use std::collections::{BTreeMap, HashSet};

use waystation_crds::config::Settings;
use waystation_crds::size;
use waystation_jetstream::StreamInfo;
use waystation_queue::{Demand, HubStream, Request, Shortfall, StreamSpec};

use super::inventory::Inventory;
use crate::finding::{Finding, Owner, Reason};

/// What a stream asks of the pool. `is_in_use` says that its resource is in the published config.
pub(super) fn demand(spec: &StreamSpec, is_in_use: bool, inventory: &Inventory) -> Demand {
    let name = spec.stream.name();
    let known = inventory.last_known(name);
    let is_unknown = known.is_none() && inventory.listing().leaderless.contains(name);
    Demand {
        stream: name.into(),
        floor: spec.max_bytes(),
        actual: known.map_or(0, StreamInfo::reserved),
        is_promised: is_unknown || (is_in_use && spec.is_elastic()),
    }
}

/// What the streams that no request names take from the pool. Those are mostly the orphaned queues.
pub(super) fn leftovers(requests: &[Request], settings: &Settings, inventory: &Inventory) -> Vec<Request> {
    let named: HashSet<&str> =
        requests.iter().flat_map(|request| &request.streams).map(|demand| &*demand.stream).collect();
    let mut by_namespace = BTreeMap::<&str, Vec<Demand>>::new();
    for info in inventory.all().filter(|info| !named.contains(info.name())) {
        let demand = Demand { stream: info.name().into(), floor: 0, actual: info.reserved(), is_promised: false };
        by_namespace.entry(info.namespace()).or_default().push(demand);
    }
    let request = |(namespace, streams): (&str, _)| Request {
        namespace: namespace.into(),
        tenant_size: tenant_size(settings, namespace),
        streams,
    };
    by_namespace.into_iter().map(request).collect()
}

/// The most that a namespace may store, if it has a limit. The hub's own streams have no namespace.
pub(super) fn tenant_size(settings: &Settings, namespace: &str) -> Option<u64> {
    settings.tenant(namespace).filter(|_| !namespace.is_empty())?.storage
}

fn size_field(owner: &Owner) -> &'static str {
    if *owner == Owner::Settings { "endpointQueueSize" } else { "storage" }
}

/// Why a resource does not fit in the pool, or in its tenant's part of it.
pub(super) fn explain_shortfall(owner: &Owner, shortfall: Shortfall) -> Finding {
    let needed = size::format(shortfall.needed);
    let left = size::format(shortfall.left);
    let size = size::format(shortfall.size);
    let field = size_field(owner);
    Reason::InsufficientStorage.because(if shortfall.is_tenants {
        format!(
            "needs {needed} more, and {left} is left of the {size} that its namespace may store: lower or unset \
             {field}, or have the tenant's storage raised"
        )
    } else {
        format!("needs {needed} more, and {left} is left of the pool's {size}: lower or unset {field}, or give NATS more disk")
    })
}

/// Why NATS has refused what the pool allowed.
pub(super) fn explain_refusal(owner: &Owner, needed: u64) -> Finding {
    Reason::InsufficientStorage.because(if needed == 0 {
        "NATS has reserved more than its own limit, and so refuses every change of a stream: raise its limit, or \
         delete a Destination"
            .into()
    } else {
        format!(
            "needs {} more on each NATS server that holds a replica, and less is left: lower or unset {}, or give NATS more disk",
            size::format(needed),
            size_field(owner)
        )
    })
}

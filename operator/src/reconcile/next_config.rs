//! Puts a pass's decisions together into the config to publish.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use waystation_cluster::{Entry, Loss, Queueless, Snapshot};
use waystation_crds::DestinationId;
use waystation_crds::config::removed_reads;
use waystation_crds::previous_release::unknown_in_destination;
use waystation_crds::resource::DestinationSpec;
use waystation_message::Timestamp;
use waystation_routing::Origin;

use super::hold::{self, Situation};
use super::plan::Plan;
use super::settings::InForce;
use super::tenants;
use super::uptake::Uptake;
use crate::finding::Reason;
use crate::resources::{Resource, Resources};

/// How long a loss stays in the config, and so in status.
const LOSS_SHOWN_FOR: Duration = Duration::from_hours(1);
const MAX_LOSSES: usize = 1000;
const MAX_QUEUELESS: usize = 1000;
/// Each one costs the pods a filter, and a tenant can make any number of them.
const MAX_QUEUELESS_OF_TENANT: usize = 20;
/// The longest filter, as JSON, by which the messages that a tenant's Destination misses are counted.
const MAX_QUEUELESS_FILTER_BYTES: usize = 8 << 10;

/// What the next config is made from.
pub(super) struct Draft<'a> {
    pub previous: &'a Snapshot,
    pub resources: &'a Resources,
    pub settings: &'a InForce,
    pub plan: &'a Plan,
    pub uptake: &'a Uptake,
    pub term: u64,
    /// The losses that have been noticed since the last config was published.
    pub new_losses: &'a [Loss],
    pub endpoint_is_empty: bool,
    /// The size of history's streams, if they exist.
    pub history_size: Option<u64>,
    pub now: Timestamp,
}

/// Whether every new message should go to the endpoint queue.
pub(super) fn wants_hold(settings: &InForce, plan: &Plan, awaited_namespaces: &BTreeSet<String>) -> bool {
    !settings.compiled.dispatch_from_endpoint
        || !awaited_namespaces.is_empty()
        || plan.destinations.iter().all(|planned| planned.entry.draining || planned.config.origin == Origin::Hub)
}

impl Draft<'_> {
    /// The config that should be in force. It equals the previous one if nothing has changed.
    pub(super) fn finish(&self) -> Snapshot {
        let Self { previous, settings, plan, .. } = self;
        let generation = self.now.0.max(previous.generation + 1);
        let since = |is_unchanged: bool, before: u64| if is_unchanged { before } else { generation };

        let hold = hold::next(previous.hold, self.situation());
        let has_same_settings = previous.generation > 0
            && previous.settings == settings.spec
            && previous.senders == settings.senders
            && previous.closed == settings.closed
            && previous.is_upgraded == self.uptake.is_upgraded();
        let destinations = plan.destinations.iter().map(|planned| Entry {
            since: since(planned.is_unchanged(), planned.entry.since),
            ..planned.entry.clone()
        });
        let wants_events = plan.destinations.iter().any(|planned| planned.config.origin == Origin::Hub);
        let next = Snapshot {
            generation: previous.generation,
            term: self.term,
            generated_name: match previous.generated_name.as_str() {
                "" => format!("waystation-{:08x}", uuid::Uuid::new_v4().as_fields().0),
                name => name.into(),
            },
            settings: settings.spec.clone(),
            settings_origin: settings.origin,
            settings_source: settings.source.clone(),
            settings_since: since(has_same_settings, previous.settings_since),
            history_size: self.history_size.filter(|_| settings.compiled.history.bodies),
            is_upgraded: self.uptake.is_upgraded(),
            compresses: self.compresses(),
            still_read: self.still_read(),
            closed: settings.closed.clone(),
            senders: settings.senders.clone(),
            hold,
            hold_since: since(hold == previous.hold, previous.hold_since),
            awaited_namespaces: self.awaited_namespaces(),
            destinations: destinations.collect(),
            queueless: self.queueless(),
            events_since: wants_events.then(|| previous.events_since.unwrap_or(self.now)),
            losses: self.losses(),
            not_understood: None,
        };
        if next == **previous { next } else { Snapshot { generation, ..next } }
    }

    /// In an upgrade this waits for a dispatcher of this release. While there is none, an old one may only be restarting.
    fn compresses(&self) -> bool {
        let is_new_hub = self.previous.generation == 0;
        self.uptake.is_upgraded() && (is_new_hub || self.previous.compresses || self.uptake.has_dispatcher())
    }

    /// The list is made when the last pod of the previous release has gone, and after that it only shrinks.
    fn still_read(&self) -> BTreeSet<String> {
        let previous = self.previous;
        if !self.uptake.is_upgraded() || (previous.is_upgraded && previous.still_read.is_empty()) {
            return BTreeSet::new();
        }
        let kept = &self.settings.compiled.kept_headers;
        let reads = previous.destinations.iter().flat_map(|entry| removed_reads::in_destination(&entry.spec, kept));
        let names = reads.chain(removed_reads::in_settings(&previous.settings, kept)).map(|read| read.header);
        names.filter(|name| !previous.is_upgraded || previous.still_read.contains(name)).collect()
    }

    fn situation(&self) -> Situation {
        let mut routed = self.plan.destinations.iter().filter(|planned| !planned.entry.draining);
        Situation {
            wants_hold: wants_hold(self.settings, self.plan, &self.awaited_namespaces()),
            any_ordered: routed.any(|planned| planned.config.ordering.is_some()),
            all_in_step: self.uptake.settled >= self.previous.hold_since,
            endpoint_is_empty: self.endpoint_is_empty,
        }
    }

    fn awaited_namespaces(&self) -> BTreeSet<String> {
        let is_awaited = |namespace: &&String| {
            self.previous.generation == 0 || self.previous.awaited_namespaces.contains(*namespace)
        };
        self.resources.unread.iter().filter(is_awaited).cloned().collect()
    }

    /// The newest come first.
    fn losses(&self) -> Vec<Loss> {
        let all = self.new_losses.iter().rev().chain(&self.previous.losses);
        all.filter(|loss| self.now.since(loss.at) < LOSS_SHOWN_FOR).take(MAX_LOSSES).cloned().collect()
    }

    /// The Destinations that want messages and get none.
    fn queueless(&self) -> Vec<Queueless> {
        let served: HashSet<&str> = self.plan.destinations.iter().map(|planned| &*planned.entry.uid).collect();
        let mut taken_ids: HashSet<String> =
            self.plan.destinations.iter().map(|planned| planned.config.id.folded().into()).collect();
        let mut queueless = Vec::new();
        // A namespace that may turn out to be a tenant must not crowd the others out, so its excess comes last.
        let mut excess = Vec::new();
        let mut of_tenants = HashMap::<&str, usize>::new();
        for resource in &self.resources.destinations {
            // One that is only waiting to take an id over misses nothing: the queues are still being filled.
            let is_successor =
                self.plan.findings.get(&resource.uid).is_some_and(|found| found.reason == Reason::Progressing);
            let wants_only_events = resource.spec.as_ref().is_ok_and(|spec| spec.hub_events == Some(true));
            if resource.deleting || served.contains(&*resource.uid) || is_successor || wants_only_events {
                continue;
            }
            let mut wanted_id = DestinationId::new(resource.wanted_id());
            let mut namespace = String::new();
            let is_tenant = self.settings.compiled.tenant(&resource.namespace).is_some();
            let count = of_tenants.entry(&resource.namespace).or_default();
            if is_tenant || self.resources.is_foreign(&resource.namespace) {
                *count += 1;
            }
            let is_excess = *count > MAX_QUEUELESS_OF_TENANT;
            if is_tenant && is_excess {
                // The rest are counted together, as missing every message that the tenant is offered.
                if *count == MAX_QUEUELESS_OF_TENANT + 1 {
                    let namespace = resource.namespace.clone();
                    queueless.push(Queueless { id: format!("{namespace}/_others"), namespace, ..Queueless::default() });
                }
                continue;
            }
            if is_tenant {
                wanted_id = wanted_id.and_then(|id| id.within(&resource.namespace));
                namespace.clone_from(&resource.namespace);
            }
            // What one Destination misses must not be counted against another that has the same id.
            let id = match wanted_id {
                Ok(id) if taken_ids.insert(id.folded().into()) => id.to_string(),
                _ => format!("{}/{}", resource.namespace, resource.name),
            };
            let list = if is_excess { &mut excess } else { &mut queueless };
            list.push(
                self.with_filter(
                    Queueless { id, uid: resource.uid.clone(), namespace, ..Queueless::default() },
                    resource,
                ),
            );
        }
        queueless.append(&mut excess);
        if queueless.len() > MAX_QUEUELESS {
            // The rest are counted together, as missing every message.
            queueless.truncate(MAX_QUEUELESS);
            queueless.push(Queueless { id: "_others".into(), ..Queueless::default() });
        }
        queueless
    }

    /// Adds the resource's filter, if it says which messages the resource wants and every pod can run it.
    fn with_filter(&self, unfiltered: Queueless, resource: &Resource<DestinationSpec>) -> Queueless {
        let Ok(spec) = &resource.spec else { return unfiltered };
        let settings = &self.settings.compiled;
        // It is not known which messages this filter may see, and the count of its matches would tell of the others.
        if self.resources.is_foreign(&resource.namespace) && settings.tenant(&resource.namespace).is_none() {
            return unfiltered;
        }
        let filtered = Queueless { include: spec.include.clone(), exclude: spec.exclude.clone(), ..unfiltered.clone() };
        if !filtered.namespace.is_empty() && serde_json::json!(filtered).to_string().len() > MAX_QUEUELESS_FILTER_BYTES
        {
            return unfiltered;
        }
        let filter_alone = DestinationSpec {
            include: spec.include.clone(),
            exclude: spec.exclude.clone(),
            ..DestinationSpec::default()
        };
        if tenants::check_cost(settings, &resource.namespace, &filter_alone, None).is_err() {
            return unfiltered;
        }
        let is_usable = self.uptake.check_readable(|| unknown_in_destination(&filter_alone)).is_ok()
            && filtered.compile(settings).is_some_and(|config| config.flaws().is_empty());
        if is_usable { filtered } else { unfiltered }
    }
}

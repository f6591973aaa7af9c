//! Whether each resource is `Ready`, and which deletions need wait no longer.

use std::collections::{HashMap, HashSet};

use waystation_api::{DestinationStatus, HubStatus};
use waystation_cluster::{Hold, Snapshot};
use waystation_crds::resource::DestinationSpec;
use waystation_crds::size;

use super::next_config::wants_hold;
use super::plan::Plan;
use super::settings::InForce;
use super::uptake::Uptake;
use crate::finding::{Finding, Notice, Owner, Reason, Verdict};
use crate::resources::{Resource, Resources};
use crate::status::overview;

/// What a pass found, for a source to report.
pub(crate) struct Outcome {
    pub status: HubStatus,
    pub settings: Finding,
    /// The finding of every resource and every entry of the config, by uid.
    pub findings: HashMap<String, Finding>,
    /// The place in `status.destinations` of each uid that has queues.
    pub holders: HashMap<String, usize>,
    /// The name of each uid in status and metrics, whether or not it has queues.
    pub ids: HashMap<String, String>,
    /// The id that each of the tenants' Destinations would get if it were new, by uid.
    pub tenant_ids: HashMap<String, String>,
    /// The uids of the resources that are being deleted, and whose finalizers may go.
    pub released: HashSet<String>,
    pub notices: Vec<(Owner, Notice)>,
}

impl Outcome {
    /// Each Destination's name in status and metrics, with its namespace.
    pub(super) fn namespaces<'a>(&'a self, resources: &'a Resources) -> impl Iterator<Item = (&'a str, &'a str)> {
        let with_queues = self.status.destinations.iter().filter(|destination| destination.state.is_some());
        let with_queues = with_queues.map(|destination| (&*destination.id, &*destination.namespace));
        let without = resources.destinations.iter().filter(|resource| !self.holders.contains_key(&resource.uid));
        with_queues.chain(without.filter_map(|resource| Some((&**self.ids.get(&resource.uid)?, &*resource.namespace))))
    }

    /// Each Destination's `Ready` condition, by id.
    pub(crate) fn verdicts(&self, resources: &Resources) -> Vec<Verdict> {
        let verdict = |(uid, finding): (&String, &Finding)| {
            let (namespace, name, id) = match self.holders.get(uid).map(|&place| &self.status.destinations[place]) {
                Some(holder) => (&holder.namespace, &holder.name, holder.id.as_str()),
                None => {
                    let resource = resources.destinations.iter().find(|resource| resource.uid == *uid)?;
                    (&resource.namespace, &resource.name, self.id_of(resource))
                }
            };
            let (reason, message) = (finding.reason.label(), finding.message.clone());
            Some(Verdict { namespace: namespace.clone(), name: name.clone(), id: id.into(), reason, message })
        };
        let mut verdicts: Vec<_> = self.findings.iter().filter_map(verdict).collect();
        verdicts.sort_by(|a, b| a.id.cmp(&b.id));
        verdicts
    }

    /// The id of a resource that has no queues. A tenant's has its namespace before it.
    fn id_of<'a>(&'a self, resource: &'a Resource<DestinationSpec>) -> &'a str {
        self.tenant_ids.get(&resource.uid).map_or(resource.wanted_id(), String::as_str)
    }
}

/// What readiness is judged from.
pub(super) struct Judge<'a> {
    pub resources: &'a Resources,
    pub published: &'a Snapshot,
    pub settings: &'a InForce,
    pub plan: &'a Plan,
    pub uptake: &'a Uptake,
}

impl Judge<'_> {
    pub(super) fn outcome(&self, status: HubStatus) -> Outcome {
        let mut findings = self.plan.findings.clone();
        let mut holders = HashMap::new();
        let mut ids: HashMap<_, _> =
            self.published.queueless.iter().map(|queueless| (queueless.uid.clone(), queueless.id.clone())).collect();
        let places: HashMap<&str, usize> =
            status.destinations.iter().enumerate().map(|(place, destination)| (&*destination.id, place)).collect();
        for entry in &self.published.destinations {
            let Some(&place) = entry.id().and_then(|id| places.get(id.as_str())) else { continue };
            let destination = &status.destinations[place];
            holders.insert(entry.uid.clone(), place);
            ids.insert(entry.uid.clone(), destination.id.clone());
            if entry.draining {
                findings.insert(entry.uid.clone(), overview::draining(destination, entry));
            }
            findings.entry(entry.uid.clone()).or_insert_with(|| self.once_routed(entry.since, || ready(destination)));
        }

        // A pod that still runs an older config could store one more message for a destination that has left.
        let is_settled = self.uptake.settled >= self.published.generation;
        let deleted = self.resources.destinations.iter().filter(|resource| resource.deleting && is_settled);
        let released = deleted.map(|resource| resource.uid.clone()).filter(|uid| !holders.contains_key(uid)).collect();

        let settings = self.settings.finding.clone().unwrap_or_else(|| self.judge_settings(&status));
        let of_tenants = self
            .resources
            .destinations
            .iter()
            .filter(|resource| self.settings.compiled.tenant(&resource.namespace).is_some());
        let tenant_ids = of_tenants
            .map(|resource| (resource.uid.clone(), format!("{}/{}", resource.namespace, resource.wanted_id())))
            .collect();
        Outcome { status, settings, findings, holders, ids, tenant_ids, released, notices: Vec::new() }
    }

    /// `Ready` if every pod routes by the config `since`, or by a later one.
    fn once_routed(&self, since: u64, ready: impl FnOnce() -> Finding) -> Finding {
        if self.uptake.routed >= since { ready() } else { self.uptake.progressing(self.published.generation) }
    }

    fn judge_settings(&self, status: &HubStatus) -> Finding {
        let Snapshot { hold, hold_since, settings_since, generation, .. } = *self.published;
        let wants_hold = wants_hold(self.settings, self.plan, &self.published.awaited_namespaces);
        if wants_hold != (hold == Hold::On) {
            return self.uptake.progressing(generation);
        }
        let since = if wants_hold { settings_since.max(hold_since) } else { settings_since };
        self.once_routed(since, || {
            let mut message = String::from("the settings are in force");
            if status.max_body_size < self.settings.compiled.max_body_size {
                let limit = size::format(status.max_body_size);
                message += &format!("; maxBodySize is lowered to {limit} to fit NATS's max_payload");
            }
            if status.endpoint_queue.full {
                message += "; the endpoint queue is full, so senders are refused";
            }
            if let Some(destination) = &status.endpoint_queue.release_blocked_by {
                message += &format!("; the full queue of {destination:?} stops the release of held messages");
            }
            Reason::Ready.because(message)
        })
    }
}

fn ready(destination: &DestinationStatus) -> Finding {
    let mut message = String::from("the queues exist, and every ingest pod routes to them");
    if destination.full {
        message += "; the queue is full, so senders are refused";
    }
    if let Some(cause) = &destination.blocked_by {
        message += &format!("; {cause}");
    }
    if destination.blocked_keys > 0 {
        let keys = destination.blocked_keys;
        message += &format!("; {keys} blocked keys wait until their rejected message succeeds or is cancelled");
    }
    Reason::Ready.because(message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reconcile::fixtures::{Rig, destination, pod};

    /// Runs a pass, and judges it while the one pod is on the config `generation`, or else on the newest.
    fn judge(rig: &mut Rig, generation: Option<u64>) -> Outcome {
        let (settings, plan) = rig.pass();
        let published = &rig.snapshot;
        rig.uptake.observe(vec![pod(generation.unwrap_or(published.generation))], published.generation);
        let status_of = |name: &String| DestinationStatus { id: name.clone(), ..DestinationStatus::default() };
        let destinations = published.destinations.iter().map(|entry| status_of(&entry.name)).collect();
        let judge =
            Judge { resources: &rig.resources, published, settings: &settings, plan: &plan, uptake: &rig.uptake };
        judge.outcome(HubStatus { destinations, ..HubStatus::default() })
    }

    #[test]
    fn a_destination_is_ready_only_once_every_pod_routes_to_it() {
        let mut rig = Rig::default();
        rig.resources.destinations = vec![destination("hub", "d", json!({}))];
        let waiting = judge(&mut rig, Some(0)).findings.remove("d").unwrap();
        assert_eq!(waiting.reason, Reason::Progressing);
        assert!(waiting.message.ends_with("ingest-0"));
        assert_eq!(judge(&mut rig, None).findings["d"].reason, Reason::Ready);
    }

    #[test]
    fn a_finalizer_goes_only_once_no_pod_has_the_destination() {
        let mut rig = Rig::default();
        let live = destination("hub", "d", json!({}));
        rig.apply(&[&live]);
        rig.resources.destinations = vec![Resource { deleting: true, ..live }];
        let draining = judge(&mut rig, None);
        assert_eq!(draining.findings["d"].reason, Reason::Draining);
        assert!(draining.released.is_empty());

        let before = rig.snapshot.generation;
        rig.snapshot.destinations.clear();
        rig.snapshot.generation += 1;
        assert!(judge(&mut rig, Some(before)).released.is_empty());
        assert!(judge(&mut rig, None).released.contains("d"));
    }
}

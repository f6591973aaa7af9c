//! What the config should be, given the resources and the last config. No I/O.

use std::collections::{BTreeMap, HashMap};

use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::resource::{DeletionPolicy, DestinationSpec, SettingsSpec};
use waystation_crds::{DestinationId, Invalid};
use waystation_queue::{Credentials, Entry, Sealed, Snapshot, Timestamp};

use crate::Keys;
use crate::reconcile::credentials::Secrets;
use crate::resources::{Finding, Reason, Resource, Resources};

const PURGING: &str = "its messages are being purged";
const URL_LOST: &str = "the sealing key has changed, and the last good URL cannot be opened";

pub(crate) struct Plan {
    pub settings_spec: SettingsSpec,
    pub settings: Settings,
    pub senders: Option<Sealed>,
    pub settings_finding: Option<Finding>,
    /// In the order of their folded ids.
    pub destinations: Vec<Planned>,
    /// What is wrong with a Destination, by uid.
    pub findings: HashMap<String, Finding>,
}

pub(crate) struct Planned {
    /// Its `since` is still the previous entry's.
    pub entry: Entry,
    pub config: DestinationConfig,
    pub previous: Option<Entry>,
}

impl Planned {
    pub(crate) fn is_purging(&self) -> bool {
        self.entry.draining && self.config.deletion_policy == DeletionPolicy::Purge
    }
}

pub(crate) struct Planner<'a> {
    pub resources: &'a Resources,
    pub previous: &'a Snapshot,
    /// The namespace that each set of existing streams belongs to, by folded id.
    pub stream_owners: &'a HashMap<String, String>,
    pub keys: &'a Keys,
    pub now: Timestamp,
}

/// All that lay claim to one id.
#[derive(Default)]
struct Claims<'a> {
    previous: Option<&'a Entry>,
    resources: Vec<&'a Resource<DestinationSpec>>,
}

pub(crate) fn id_of(entry: &Entry) -> Option<DestinationId> {
    DestinationConfig::id_of(&entry.name, &entry.spec).ok()
}

impl Planner<'_> {
    pub(crate) fn plan(&self) -> Plan {
        let mut plan = self.settings();
        let mut claims = BTreeMap::<String, Claims<'_>>::new();
        let mut held_ids = HashMap::new();
        for (entry, id) in self.previous.destinations.iter().filter_map(|entry| Some((entry, id_of(entry)?))) {
            claims.entry(id.folded().into()).or_default().previous = Some(entry);
            held_ids.insert(&entry.uid, id);
        }
        for resource in &self.resources.destinations {
            let held = held_ids.get(&resource.uid);
            let id = resource
                .spec
                .as_ref()
                .map_err(Invalid::clone)
                .and_then(|spec| DestinationConfig::id_of(&resource.name, spec));
            let id = id.and_then(|id| match held.filter(|held| **held != id) {
                Some(held) => Err(Invalid::new(
                    "spec.id",
                    format!("cannot be changed from {:?}: create a new Destination instead", held.as_str()),
                )),
                None => Ok(id),
            });
            let id =
                id.map_err(|invalid| plan.findings.insert(resource.uid.clone(), Reason::InvalidSpec.because(invalid)));
            if let Some(id) = id.ok().or(held.cloned()) {
                claims.entry(id.folded().into()).or_default().resources.push(resource);
            }
        }
        for (folded, claims) in claims {
            let planned = self.settle(&folded, &claims, &mut plan);
            if let Some(Planned { entry, config, .. }) = &planned {
                let taken = format!(
                    "the id {:?} is held by the Destination {}/{}",
                    config.id.as_str(),
                    entry.namespace,
                    entry.name
                );
                for loser in claims.resources.iter().filter(|resource| resource.uid != entry.uid) {
                    plan.findings.entry(loser.uid.clone()).or_insert_with(|| Reason::DuplicateId.because(&taken));
                }
            }
            plan.destinations.extend(planned);
        }
        plan
    }

    fn settings(&self) -> Plan {
        let resource = self.resources.settings.as_ref().filter(|resource| !resource.deleting);
        let given = resource.map_or_else(|| Ok(SettingsSpec::default()), |resource| resource.spec.clone());
        let (settings_spec, settings, invalid) = match given.and_then(|spec| Ok((Settings::compile(&spec)?, spec))) {
            Ok((settings, spec)) => (spec, settings, None),
            Err(invalid) => {
                let last_good = &self.previous.settings;
                (last_good.clone(), Settings::compile(last_good).unwrap_or_default(), Some(invalid))
            }
        };
        let namespace = resource.map_or("", |resource| &resource.namespace);
        let (secrets, unreadable) = Secrets { resources: self.resources, namespace }.senders(&settings);
        let finding = invalid
            .map(|e| Reason::InvalidSpec.because(e))
            .or(unreadable.map(|e| Reason::SecretUnavailable.because(e)));
        Plan {
            senders: (!secrets.is_empty()).then(|| self.keys.ingest.seal(Snapshot::SENDERS, &secrets)),
            settings_spec,
            settings,
            settings_finding: finding,
            destinations: Vec::new(),
            findings: HashMap::new(),
        }
    }

    /// Decides who holds an id, and with which spec.
    fn settle(&self, folded: &str, claims: &Claims<'_>, plan: &mut Plan) -> Option<Planned> {
        let Claims { previous, resources } = claims;
        if let Some(entry) = previous.filter(|entry| self.resources.unread.contains(&entry.namespace)) {
            let config = DestinationConfig::compile(&entry.namespace, &entry.name, &entry.spec, &plan.settings).ok()?;
            return Some(Planned { entry: entry.clone(), config, previous: Some(entry.clone()) });
        }
        let holder = previous.and_then(|entry| resources.iter().find(|resource| resource.uid == entry.uid));
        if holder.is_none_or(|holder| holder.deleting) {
            let namespace = previous.map(|entry| &entry.namespace).or(self.stream_owners.get(folded));
            for resource in resources.iter().filter(|resource| !resource.deleting) {
                match namespace.filter(|namespace| **namespace != resource.namespace) {
                    Some(_) if holder.is_some() => {}
                    Some(namespace) => {
                        let cause = format!(
                            "queues with this id belong to the namespace {namespace}: purge them, or use another id"
                        );
                        plan.findings.insert(resource.uid.clone(), Reason::QueuesOwnedElsewhere.because(cause));
                    }
                    None => {
                        if let Some(planned) = self.by_spec(resource, *previous, plan) {
                            return Some(planned);
                        }
                    }
                }
            }
        }
        match holder {
            Some(holder) => {
                self.by_spec(holder, *previous, plan).or_else(|| self.by_last_good((*previous)?, holder.deleting, plan))
            }
            None if self.resources.in_cluster => None,
            None => self.by_last_good((*previous)?, true, plan),
        }
    }

    fn by_spec(
        &self,
        resource: &Resource<DestinationSpec>,
        previous: Option<&Entry>,
        plan: &mut Plan,
    ) -> Option<Planned> {
        let Resource { namespace, name, uid, deleting, spec } = resource.clone();
        let mut spec =
            spec.ok().filter(|_| plan.findings.get(&uid).is_none_or(|found| found.reason != Reason::InvalidSpec))?;
        let config = DestinationConfig::compile(&namespace, &name, &spec, &plan.settings);
        let config =
            config.map_err(|invalid| plan.findings.insert(uid.clone(), Reason::InvalidSpec.because(invalid))).ok()?;
        let public_url = config.public_url();
        let secret_url = (config.url.as_str() != public_url).then(|| config.url.to_string());
        match &mut spec.service_ref {
            Some(service) => service.path = service.path.as_ref().map(|_| config.url.path().into()),
            None => spec.url = Some(public_url),
        }
        // One entry that the pods could not compile would stop them all.
        let published = DestinationConfig::compile(&namespace, &name, &spec, &plan.settings);
        published.map_err(|invalid| plan.findings.insert(uid.clone(), Reason::InvalidSpec.because(invalid))).ok()?;
        let entry = Entry { namespace, name, uid, spec, draining: deleting, ..Entry::default() };
        Some(self.seal(entry, config, secret_url, previous, plan))
    }

    /// Keeps the previous spec running. Its Secrets are still read afresh.
    fn by_last_good(&self, previous: &Entry, draining: bool, plan: &mut Plan) -> Option<Planned> {
        let config =
            DestinationConfig::compile(&previous.namespace, &previous.name, &previous.spec, &plan.settings).ok()?;
        let entry = Entry { draining, ..previous.clone() };
        let opened = previous
            .credentials
            .as_ref()
            .map(|sealed| self.keys.dispatcher.open::<Credentials>(&Credentials::context(&config), sealed));
        let is_removed = draining && !self.resources.in_cluster && config.deletion_policy == DeletionPolicy::Block;
        match opened {
            Some(None) => Some(Planned {
                entry: Entry { withheld: Some(URL_LOST.into()), ..entry },
                config,
                previous: Some(previous.clone()),
            }),
            // Its Secrets have likely been removed with it, and it still has to drain.
            _ if is_removed && previous.withheld.is_none() => {
                Some(Planned { entry, config, previous: Some(previous.clone()) })
            }
            opened => {
                Some(self.seal(entry, config, opened.flatten().and_then(|opened| opened.url), Some(previous), plan))
            }
        }
    }

    fn seal(
        &self,
        entry: Entry,
        config: DestinationConfig,
        url: Option<String>,
        previous: Option<&Entry>,
        plan: &mut Plan,
    ) -> Planned {
        let secrets = Secrets { resources: self.resources, namespace: &entry.namespace };
        let (credentials, withheld) = match secrets.complete(&config, url.clone()) {
            Ok(credentials) => (credentials, None),
            Err(invalid) => {
                plan.findings.entry(entry.uid.clone()).or_insert_with(|| Reason::SecretUnavailable.because(&invalid));
                (Credentials { url, ..Credentials::default() }, Some(invalid.to_string()))
            }
        };
        let credentials = (credentials != Credentials::default())
            .then(|| self.keys.dispatcher.seal(&Credentials::context(&config), &credentials));
        let target =
            |entry: &Entry| (entry.spec.url.clone(), entry.spec.service_ref.clone(), entry.credentials.clone());
        let mut planned =
            Planned { entry: Entry { credentials, withheld, ..entry }, config, previous: previous.cloned() };
        if let Some(previous) = previous {
            planned.entry.since = previous.since;
            planned.entry.retargeted =
                if target(previous) == target(&planned.entry) { previous.retargeted } else { self.now };
        }
        if planned.is_purging() {
            planned.entry.withheld = Some(PURGING.into());
        }
        planned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resource(namespace: &str, name: &str, spec: serde_json::Value) -> Resource<DestinationSpec> {
        let spec = Ok(serde_json::from_value(spec).unwrap());
        Resource { namespace: namespace.into(), name: name.into(), uid: name.into(), deleting: false, spec }
    }

    /// Plans each list of resources in turn, and returns the last plan.
    fn after(steps: Vec<Vec<Resource<DestinationSpec>>>) -> Plan {
        let key = || waystation_queue::SealingKey::new(&[b'k'; 32]).unwrap();
        let (keys, mut previous, mut plan) = (Keys { ingest: key(), dispatcher: key() }, Snapshot::default(), None);
        for (n, destinations) in steps.into_iter().enumerate() {
            let resources = Resources { destinations, in_cluster: true, ..Resources::default() };
            let (stream_owners, now) = (&HashMap::new(), Timestamp(n as u64));
            let made = Planner { resources: &resources, previous: &previous, stream_owners, keys: &keys, now }.plan();
            previous.destinations = made.destinations.iter().map(|planned| planned.entry.clone()).collect();
            plan = Some(made);
        }
        plan.unwrap()
    }

    #[test]
    fn the_holder_keeps_its_id_until_a_successor_in_its_namespace_takes_over() {
        let named = |namespace, name| resource(namespace, name, serde_json::json!({"id": "X", "url": "http://h"}));
        let (holder, stranger, heir) = (named("a", "holder"), named("b", "stranger"), named("a", "heir"));
        let plan = after(vec![vec![holder.clone()], vec![heir.clone(), holder.clone()]]);
        assert_eq!((&*plan.destinations[0].entry.uid, plan.findings["heir"].reason), ("holder", Reason::DuplicateId));
        let plan = after(vec![vec![holder.clone()], vec![Resource { deleting: true, ..holder }, stranger, heir]]);
        assert_eq!((&*plan.destinations[0].entry.uid, plan.destinations[0].entry.draining), ("heir", false));
        assert_eq!(plan.findings["stranger"].reason, Reason::DuplicateId);
    }

    #[test]
    fn an_id_cannot_be_changed() {
        let with_id = |id| vec![resource("a", "d", serde_json::json!({"id": id, "url": "http://h"}))];
        let plan = after(vec![with_id("old"), with_id("new")]);
        assert_eq!((plan.destinations.len(), plan.destinations[0].config.id.as_str()), (1, "old"));
        assert!(
            !plan.destinations[0].entry.draining
                && plan.findings["d"].message.starts_with("spec.id: cannot be changed")
        );
    }

    #[test]
    fn a_bad_edit_changes_nothing_and_no_credential_is_in_clear() {
        let good = resource("a", "d", serde_json::json!({"url": "http://u:hunter2@h/?k=hunter2"}));
        let bad = resource("a", "d", serde_json::json!({"url": "http://other", "timeout": "soon"}));
        let plan = after(vec![vec![good], vec![bad]]);
        assert_eq!(Some(&plan.destinations[0].entry), plan.destinations[0].previous.as_ref());
        assert!(plan.findings["d"].message.starts_with("spec.timeout"));
        assert!(!serde_json::to_string(&plan.destinations[0].entry).unwrap().contains("hunter2"));
    }
}

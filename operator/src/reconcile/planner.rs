//! Which resource holds each id, with which spec and which credentials.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use waystation_cluster::{Credentials, Entry, SealingKey, Snapshot};
use waystation_crds::config::{Account, DestinationConfig, Flaw, Settings, public_url};
use waystation_crds::previous_release::unknown_in_destination;
use waystation_crds::resource::{DeletionPolicy, DestinationSpec};
use waystation_crds::{DestinationId, Invalid, require};
use waystation_message::Timestamp;

use super::credentials::Secrets;
use super::plan::{Plan, Planned};
use super::uptake::Uptake;
use super::{tenant_service, tenants};
use crate::finding::{Finding, Reason};
use crate::resources::{Resource, Resources};

const PURGING: &str = "its messages are being purged";
const URL_LOST: &str = "the sealing key has changed, and the last good URL cannot be opened";

/// What a plan is made from.
pub(super) struct Planner<'a> {
    pub resources: &'a Resources,
    pub previous: &'a Snapshot,
    pub settings: &'a Settings,
    pub uptake: &'a Uptake,
    /// The namespace that each set of existing streams belongs to, by folded id.
    pub stream_owners: &'a HashMap<String, String>,
    /// The dispatchers' sealing key.
    pub key: &'a SealingKey,
    pub now: Timestamp,
}

/// All that lay claim to one id.
#[derive(Default)]
struct Claims<'a> {
    previous: Option<&'a Entry>,
    resources: Vec<&'a Resource<DestinationSpec>>,
}

/// The flaws that are not yet in force. An expression that was in force before it was checked keeps running.
pub(crate) fn new_flaws(config: &DestinationConfig, in_force: Option<&Entry>) -> Vec<Flaw> {
    let is_new = |flaw: &&Flaw| !in_force.is_some_and(|entry| flaw.is_in(&entry.spec));
    config.flaws().iter().filter(is_new).cloned().collect()
}

impl Planner<'_> {
    pub(super) fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        for (folded_id, claims) in self.claims(&mut plan) {
            let Some(mut planned) = self.settle(&folded_id, &claims, &mut plan) else { continue };
            self.pin_service(&mut planned, &mut plan);
            let Planned { entry, config, .. } = &planned;
            let id = config.id.as_str();
            let taken = format!("the id {id:?} is held by the Destination {}/{}", entry.namespace, entry.name);
            for loser in claims.resources.iter().filter(|resource| resource.uid != entry.uid) {
                plan.findings.entry(loser.uid.clone()).or_insert_with(|| Reason::DuplicateId.because(&taken));
            }
            plan.destinations.push(planned);
        }
        tenants::limit_destinations(self.settings, self.resources, &mut plan);
        plan
    }

    /// Lets a tenant's `serviceRef` reach the addresses that its Service has now, and withholds it if it has none.
    fn pin_service(&self, planned: &mut Planned, plan: &mut Plan) {
        let entry = &mut planned.entry;
        if self.resources.unread.contains(&entry.namespace) && self.uptake.is_upgraded() {
            return;
        }
        entry.service_addresses.clear();
        match tenant_service::addresses(self.settings, self.resources, entry) {
            // A pod of the previous release could not read the entry.
            Ok(_) if !self.uptake.is_upgraded() => {}
            Ok(addresses) => entry.service_addresses = addresses,
            Err(_) if self.resources.unread.contains(&entry.namespace) => {}
            Err(finding) => {
                entry.withheld.get_or_insert_with(|| finding.message.clone());
                plan.findings.entry(entry.uid.clone()).or_insert(finding);
            }
        }
    }

    /// Groups the published entries and the resources by folded id.
    fn claims(&self, plan: &mut Plan) -> BTreeMap<String, Claims<'_>> {
        let mut claims = BTreeMap::<String, Claims<'_>>::new();
        let mut held_ids = HashMap::new();
        for entry in &self.previous.destinations {
            let Some(id) = entry.id() else { continue };
            claims.entry(id.folded().into()).or_default().previous = Some(entry);
            held_ids.insert(&entry.uid, id);
        }
        for resource in &self.resources.destinations {
            let held = held_ids.get(&resource.uid);
            let id = match self.id_of(resource, held, &claims) {
                Ok(id) => Some(id),
                Err(invalid) => {
                    plan.findings.insert(resource.uid.clone(), Reason::InvalidSpec.because(invalid));
                    held.cloned()
                }
            };
            if let Some(id) = id {
                claims.entry(id.folded().into()).or_default().resources.push(resource);
            }
        }
        claims
    }

    /// The id that a resource asks for, which must be the one that it holds, if it holds one.
    fn id_of(
        &self,
        resource: &Resource<DestinationSpec>,
        held: Option<&DestinationId>,
        claims: &BTreeMap<String, Claims<'_>>,
    ) -> Result<DestinationId, Invalid> {
        let written = DestinationConfig::id_of(&resource.name, resource.spec.as_ref().map_err(Invalid::clone)?)?;
        let is_own = |id: &DestinationId| {
            let published = claims.get(id.folded()).and_then(|claims| claims.previous);
            let owner = published.map(|entry| &entry.namespace).or(self.stream_owners.get(id.folded()));
            held.map_or(owner == Some(&resource.namespace), |held| held == id)
        };
        let id = tenants::id_in_hub(self.settings, &resource.namespace, written, is_own)?;
        match held {
            Some(held) if *held != id => {
                let cause = format!("cannot be changed from {:?}: create a new Destination instead", held.as_str());
                Err(Invalid::new("spec.id", cause))
            }
            _ => Ok(id),
        }
    }

    /// Decides who holds an id, and with which spec. `None` leaves the id out of the config.
    fn settle(&self, folded_id: &str, claims: &Claims<'_>, plan: &mut Plan) -> Option<Planned> {
        let Some(previous) = claims.previous else { return self.by_successor(folded_id, claims, plan) };
        let holder = claims.resources.iter().find(|resource| resource.uid == previous.uid);
        let is_gone = self.resources.are_files() || self.resources.gone.contains(&previous.uid);
        match holder {
            Some(holder) if self.resources.unread.contains(&previous.namespace) => {
                let waiting = "waiting for the API server to say whether the namespace is being deleted";
                plan.findings.entry(holder.uid.clone()).or_insert_with(|| Reason::Progressing.because(waiting));
                Planned::unchanged(previous, self.settings)
            }
            Some(holder) if holder.deleting => {
                self.by_successor(folded_id, claims, plan).or_else(|| self.by_holder(holder, previous, plan))
            }
            Some(holder) => self.by_holder(holder, previous, plan),
            // Only the API server's word removes a destination. Its absence from a cache proves nothing.
            None if !is_gone => {
                let waiting = format!("waiting for the API server to confirm that {} is gone", previous.name);
                for resource in claims.resources.iter().filter(|resource| resource.namespace == previous.namespace) {
                    plan.findings.entry(resource.uid.clone()).or_insert_with(|| Reason::Progressing.because(&waiting));
                }
                Planned::unchanged(previous, self.settings)
            }
            None if self.resources.are_files() => {
                self.by_successor(folded_id, claims, plan).or_else(|| self.removed_from_files(previous, plan))
            }
            None => self.by_successor(folded_id, claims, plan),
        }
    }

    /// Gives a free id to the oldest valid resource that may have it. Queues never pass to another namespace.
    fn by_successor(&self, folded_id: &str, claims: &Claims<'_>, plan: &mut Plan) -> Option<Planned> {
        let Claims { previous, resources } = claims;
        let owning_namespace = previous.map(|entry| &entry.namespace).or(self.stream_owners.get(folded_id));
        let is_still_held = previous.is_some_and(|entry| resources.iter().any(|resource| resource.uid == entry.uid));
        for resource in resources.iter().filter(|resource| !resource.deleting) {
            match owning_namespace.filter(|namespace| **namespace != resource.namespace) {
                None => {
                    if let Some(planned) = self.by_spec(resource, folded_id, *previous, plan) {
                        return Some(planned);
                    }
                }
                // The caller reports it as a duplicate.
                Some(_) if is_still_held => {}
                Some(namespace) => {
                    let cause = format!(
                        "queues with this id belong to the namespace {namespace}: purge them, or use another id"
                    );
                    plan.findings.insert(resource.uid.clone(), Reason::QueuesOwnedElsewhere.because(cause));
                }
            }
        }
        None
    }

    fn by_holder(&self, holder: &Resource<DestinationSpec>, previous: &Entry, plan: &mut Plan) -> Option<Planned> {
        self.by_spec(holder, previous.id()?.folded(), Some(previous), plan).or_else(|| {
            let asks_for_purge =
                holder.spec.as_ref().is_ok_and(|spec| spec.deletion_policy == Some(DeletionPolicy::Purge));
            let mut planned = if holder.deleting {
                Planned::draining(previous, asks_for_purge, self.settings)?
            } else {
                Planned::unchanged(previous, self.settings)?
            };
            planned.entry.draining = holder.deleting;
            Some(self.with_fresh_secrets(planned, plan))
        })
    }

    /// Plans a resource's own spec. If that cannot be put in force, it notes why.
    fn by_spec(
        &self,
        resource: &Resource<DestinationSpec>,
        folded_id: &str,
        previous: Option<&Entry>,
        plan: &mut Plan,
    ) -> Option<Planned> {
        if plan.findings.get(&resource.uid).is_some_and(|finding| finding.reason == Reason::InvalidSpec) {
            return None;
        }
        match self.admit(resource, folded_id, previous) {
            Ok(planned) => {
                let written_url = planned.config.address.url();
                let secret_url = written_url.filter(|url| url.as_str() != public_url(url)).map(ToString::to_string);
                Some(self.seal(planned, secret_url, plan))
            }
            Err(finding) => {
                plan.findings.insert(resource.uid.clone(), finding);
                None
            }
        }
    }

    /// Makes an entry of a resource, if its spec is valid and every pod would understand it.
    fn admit(
        &self,
        resource: &Resource<DestinationSpec>,
        folded_id: &str,
        previous: Option<&Entry>,
    ) -> Result<Planned, Finding> {
        let Resource { namespace, name, uid, deleting, spec, .. } = resource.clone();
        let invalid = |invalid: Invalid| Reason::InvalidSpec.because(invalid);
        let mut spec = spec.map_err(invalid)?;
        let is_running = previous.is_some_and(|previous| previous.uid == uid);
        tenants::require_entry(self.settings, self.resources, &namespace, is_running)?;
        tenants::check_cost(self.settings, &namespace, &spec, previous.map(|entry| &*entry.spec))?;
        // A tenant's published spec has its whole id, so that no pod has to work that out.
        let qualified = DestinationConfig::id_of(&name, &spec).map_err(invalid)?.within(&namespace);
        if let Some(id) = qualified.ok().filter(|id| id.folded() == folded_id) {
            Arc::make_mut(&mut spec).id = Some(id.to_string());
        }
        let config = DestinationConfig::compile(&namespace, &name, &spec, self.settings).map_err(invalid)?;

        // The published spec has only the public part of the URL, and the pods must be able to compile that too.
        if let Some(url) = config.address.url() {
            let spec = Arc::make_mut(&mut spec);
            match &mut spec.service_ref {
                Some(service) => service.path = service.path.as_ref().map(|_| url.path().into()),
                None => spec.url = Some(public_url(url)),
            }
        }
        if let Some(flaw) = new_flaws(&config, previous).into_iter().next() {
            return Err(invalid(flaw.invalid));
        }
        // A spec that is in force has passed these checks, so a pass makes them only for what has been edited.
        let in_force = previous.map(|previous| previous.spec.clone()).filter(|in_force| *in_force == spec);
        if in_force.is_none() {
            DestinationConfig::compile(&namespace, &name, &spec, self.settings).map_err(invalid)?;
            self.uptake.check_readable(|| unknown_in_destination(&spec))?;
        }
        let spec = in_force.unwrap_or(spec);
        let entry = Entry { namespace, name, uid, spec, draining: deleting, ..Entry::default() };
        tenants::check_size(self.settings, &entry)?;
        Ok(Planned { entry, config: config.into(), previous: previous.cloned() })
    }

    /// A destination that has been taken out of the files drains.
    fn removed_from_files(&self, previous: &Entry, plan: &mut Plan) -> Option<Planned> {
        let mut planned = Planned::unchanged(previous, self.settings)?;
        planned.entry.draining = true;
        // Its Secrets have likely been removed with it, so it keeps the credentials that it has.
        let keeps_credentials = !planned.is_purging() && previous.withheld.is_none() && self.open(&planned).is_some();
        Some(if keeps_credentials { planned } else { self.with_fresh_secrets(planned, plan) })
    }

    /// An entry's credentials, unless they were sealed with another key.
    fn open(&self, planned: &Planned) -> Option<Credentials> {
        match &planned.entry.credentials {
            Some(sealed) => self.key.open(&Credentials::context(&planned.config), sealed),
            None => Some(Credentials::default()),
        }
    }

    /// Since when a destination that may be disabled has had its URL.
    fn addressed(&self, planned: &Planned) -> Option<Timestamp> {
        if !planned.config.may_be_disabled() {
            return None;
        }
        let has_same_url = |previous: &&Entry| {
            let Entry { uid, spec, credentials, .. } = &planned.entry;
            let secret_url = |planned: &Planned| self.open(planned).and_then(|credentials| credentials.url);
            let is_same_secret = || {
                let earlier = Planned::unchanged(previous, self.settings).and_then(|earlier| secret_url(&earlier));
                // A URL whose Secret is missing is unknown, which is not the same as changed.
                let is_unknown = |url: &Option<String>, entry: &Entry| url.is_none() && entry.withheld.is_some();
                let url = secret_url(planned);
                earlier == url || is_unknown(&earlier, previous) || is_unknown(&url, &planned.entry)
            };
            previous.uid == *uid
                && previous.spec.url == spec.url
                && previous.spec.service_ref == spec.service_ref
                && (previous.credentials == *credentials || is_same_secret())
        };
        Some(planned.previous.as_ref().filter(has_same_url).and_then(|previous| previous.addressed).unwrap_or(self.now))
    }

    /// Keeps the last good spec running, and reads its Secrets again.
    fn with_fresh_secrets(&self, mut planned: Planned, plan: &mut Plan) -> Planned {
        if planned.entry.not_understood.is_some() {
            return planned;
        }
        // A URL that is in a Secret is read again like the other credentials.
        if planned.config.address.url().is_none() {
            return self.seal(planned, None, plan);
        }
        let Some(credentials) = self.open(&planned) else {
            planned.entry.withheld = Some(URL_LOST.into());
            return planned;
        };
        self.seal(planned, credentials.url, plan)
    }

    fn check_account(&self, account: &Account) -> Result<(), Invalid> {
        require(!self.resources.are_files(), "spec.auth", "needs a cluster, since it names a ServiceAccount")?;
        account.check_audience(&self.settings.audiences)
    }

    /// Reads the destination's Secrets, and seals them with the secret part of its URL.
    fn seal(&self, planned: Planned, secret_url: Option<String>, plan: &mut Plan) -> Planned {
        let Planned { mut entry, config, previous } = planned;
        let secrets = Secrets::new(self.resources, &entry.namespace);
        let read = secrets.complete(&config, secret_url.clone());
        entry.withheld = read.as_ref().err().map(Invalid::to_string);
        if let Some(cause) = &entry.withheld {
            plan.findings.entry(entry.uid.clone()).or_insert_with(|| Reason::SecretUnavailable.because(cause));
        }
        if let Some(Err(refusal)) = config.account().map(|account| self.check_account(account)) {
            entry.withheld.get_or_insert_with(|| refusal.to_string());
            plan.findings.entry(entry.uid.clone()).or_insert_with(|| Reason::IdentityUnavailable.because(refusal));
        }
        let seal = |credentials: &Credentials| {
            (*credentials != Credentials::default()).then(|| self.key.seal(&Credentials::context(&config), credentials))
        };
        let url_alone = Credentials { url: secret_url, ..Credentials::default() };
        entry.credentials = seal(read.as_ref().unwrap_or(&url_alone));
        if let Err(finding) = tenants::check_size(self.settings, &entry) {
            entry.credentials = seal(&url_alone);
            entry.withheld = Some(finding.message.clone());
            plan.findings.entry(entry.uid.clone()).or_insert(finding);
        }

        if let Some(previous) = &previous {
            let has_same_target = previous.spec.url == entry.spec.url
                && previous.spec.service_ref == entry.spec.service_ref
                && previous.spec.request == entry.spec.request
                && previous.spec.batch == entry.spec.batch
                && previous.spec.compression == entry.spec.compression
                && previous.credentials == entry.credentials;
            entry.since = previous.since;
            entry.retargeted = if has_same_target { previous.retargeted } else { self.now };
        }
        let mut planned = Planned { entry, config, previous };
        planned.entry.addressed = self.addressed(&planned);
        if planned.is_purging() {
            planned.entry.withheld = Some(PURGING.into());
        }
        planned
    }
}

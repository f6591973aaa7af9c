//! Writing status and Events.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::warn;
use waystation_api::{Severity, Trouble};
use waystation_crds::resource::{DestinationStatus, SETTINGS_NAME, SettingsStatus};
use waystation_message::ENDPOINT;

use super::conditions::{self, Assessment, Transition};
use super::events;
use super::object::{Object, parse_status};
use super::scope::{AT_ONCE, Kind, Scope};
use super::view::{View, is_the_settings};
use crate::api_call::{CallError, call};
use crate::error::OperatorError;
use crate::finding::{Notice, Owner, Reason};
use crate::reconcile::readiness::Outcome;
use crate::status::kind::Kind as TroubleKind;

/// A change in the figures alone is written at most this often.
const FIGURES_INTERVAL: Duration = Duration::from_secs(3);
/// The most changes without an Event that one pass writes. The next pass, and so the next edit, waits for them.
const MAX_QUIET_WRITES: usize = 64;
const MAX_ORPHANS_LISTED: usize = 100;

pub(super) struct Reporter<'a> {
    scope: &'a Scope,
    pod: &'a str,
    /// The status that was last written to each uid, as text, and when. The cache lags behind these for a moment.
    written: HashMap<String, (Box<str>, Instant)>,
    /// The hub's troubles that have had their Event while there were no settings to hold a condition.
    announced: HashSet<String>,
}

struct Update {
    kind: Kind,
    object: Arc<Object>,
    /// It is JSON, and is missing if only the Events are new.
    status: Option<Box<str>>,
    events: Vec<Notice>,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(scope: &'a Scope, pod: &'a str) -> Self {
        Self { scope, pod, written: HashMap::new(), announced: HashSet::new() }
    }

    pub(super) async fn report(&mut self, view: &View, outcome: &Outcome) {
        // The troubles of the endpoint queue are the whole hub's, and go on the settings.
        let mut troubles = HashMap::<Option<&str>, Vec<&Trouble>>::new();
        // The condition `Ready` says what `NotReady` would.
        let is_degrading =
            |trouble: &&Trouble| trouble.severity != Severity::Note && !TroubleKind::NotReady.is(trouble);
        for trouble in outcome.status.troubles.iter().filter(is_degrading) {
            troubles.entry(trouble.destination.as_deref().filter(|id| *id != ENDPOINT)).or_default().push(trouble);
        }
        let hub_troubles = troubles.remove(&None).unwrap_or_default();

        let mut updates = Vec::new();
        for object in &view.destinations {
            let id = object.uid().and_then(|uid| outcome.ids.get(&uid)).map(String::as_str);
            updates.extend(self.destination(object, outcome, troubles.remove(&id).unwrap_or_default()));
        }
        for object in view.settings.iter().filter(|object| !is_the_settings(object, self.scope)) {
            updates.extend(self.ignored_settings(object));
        }
        match view.settings.iter().find(|object| is_the_settings(object, self.scope)) {
            Some(object) => updates.extend(self.settings(object, outcome, hub_troubles)),
            None => self.announce_without_settings(&hub_troubles).await,
        }

        let present: HashSet<_> =
            view.destinations.iter().chain(&view.settings).filter_map(|object| object.uid()).collect();
        self.written.retain(|uid, _| present.contains(uid));
        self.send(self.most_urgent(updates)).await;
    }

    /// Keeps every update that has an Event. Of the others it keeps those whose last write is the longest ago.
    fn most_urgent(&self, updates: Vec<Update>) -> Vec<Update> {
        let (mut quiet, mut urgent): (Vec<_>, Vec<_>) =
            updates.into_iter().partition(|update| update.events.is_empty());
        quiet.sort_by_cached_key(|update| Some(self.written.get(&update.object.uid()?)?.1));
        urgent.extend(quiet.into_iter().take(MAX_QUIET_WRITES));
        urgent
    }

    /// Says that NATS cannot be reached. The figures stay as they were last seen.
    pub(super) async fn report_outage(&mut self, view: &View, error: &OperatorError) {
        let finding = &Reason::NatsUnavailable.because(error);
        let destinations = view.destinations.iter().map(|object| (Kind::Destination, object));
        let settings = view.settings.iter().filter(|object| is_the_settings(object, self.scope));
        let mut updates = Vec::new();
        for (kind, object) in destinations.chain(settings.map(|object| (Kind::Settings, object))) {
            let generation = object.metadata.generation;
            let assessment = Assessment { figures: self.last_status(object), finding, troubles: None, generation };
            updates.extend(self.update(kind, object, assessment, Vec::new()));
        }
        self.send(updates).await;
    }

    fn destination(&self, object: &Arc<Object>, outcome: &Outcome, troubles: Vec<&Trouble>) -> Option<Update> {
        let uid = object.uid().filter(|uid| !outcome.released.contains(uid))?;
        let finding = outcome.findings.get(&uid)?;
        let status = match outcome.holders.get(&uid).map(|&place| outcome.status.destinations[place].clone()) {
            Some(live) => DestinationStatus {
                id: Some(live.id),
                state: live.state,
                queued: self.length(object, "queued", live.queued),
                retrying: self.length(object, "retrying", live.retrying),
                dead_letters: self.length(object, "deadLetters", live.dead_letters),
                blocked_keys: Some(live.blocked_keys as i64),
                owner: live.owner,
                last_failure: live.last_failure,
                next_probe: live.next_probe,
                ..DestinationStatus::default()
            },
            None => {
                let written = || {
                    object.content().unwrap_or_default()["spec"]["id"]
                        .as_str()
                        .map_or_else(|| object.name_any(), String::from)
                };
                let id = outcome.tenant_ids.get(&uid).cloned().unwrap_or_else(written);
                DestinationStatus { id: Some(id), ..DestinationStatus::default() }
            }
        };
        let generation = object.metadata.generation;
        let assessment = Assessment { figures: json!(status), finding, troubles: Some(troubles), generation };
        self.update(Kind::Destination, object, assessment, notices(outcome, &Owner::Destination(uid)))
    }

    fn settings(&mut self, object: &Arc<Object>, outcome: &Outcome, troubles: Vec<&Trouble>) -> Option<Update> {
        self.announced.clear();
        let hub = &outcome.status;
        let status = SettingsStatus {
            hub_name: Some(hub.hub_name.clone()),
            max_body_size: Some(hub.max_body_size as i64),
            held: self.length(object, "held", hub.endpoint_queue.held),
            release_blocked_by: hub.endpoint_queue.release_blocked_by.clone(),
            orphaned_queues: hub.orphaned_queues.iter().take(MAX_ORPHANS_LISTED).cloned().collect(),
            ..SettingsStatus::default()
        };
        let generation = object.metadata.generation;
        let finding = &outcome.settings;
        let assessment = Assessment { figures: json!(status), finding, troubles: Some(troubles), generation };
        self.update(Kind::Settings, object, assessment, notices(outcome, &Owner::Settings))
    }

    fn ignored_settings(&self, object: &Arc<Object>) -> Option<Update> {
        let namespace = &self.scope.namespace;
        let finding = &Reason::Ignored
            .because(format!("only the DispatchSettings named default in the namespace {namespace} counts"));
        let generation = object.metadata.generation;
        self.update(
            Kind::Settings,
            object,
            Assessment { figures: json!({}), finding, troubles: None, generation },
            Vec::new(),
        )
    }

    /// Records the hub's troubles as Events about the settings, although those do not exist.
    async fn announce_without_settings(&mut self, troubles: &[&Trouble]) {
        let absent = DynamicObject::new(SETTINGS_NAME, &Kind::Settings.resource()).within(&self.scope.namespace).into();
        let mut announced = HashSet::new();
        for trouble in troubles {
            let identity = conditions::identity(trouble);
            if self.announced.contains(&identity)
                || self.record(Kind::Settings, &absent, &conditions::event(trouble)).await.is_ok()
            {
                announced.insert(identity);
            }
        }
        self.announced = announced;
    }

    /// A queue's length. While that is unknown the last one stays, since it is all that would tell of a loss.
    fn length(&self, object: &Object, field: &str, now: Option<u64>) -> Option<i64> {
        now.map(|length| length as i64).or_else(|| self.last_status(object)[field].as_i64())
    }

    fn written_lately(&self, object: &Object) -> Option<&str> {
        let (status, written_at) = self.written.get(&object.uid()?)?;
        (written_at.elapsed() < FIGURES_INTERVAL).then_some(&**status)
    }

    fn last_status(&self, object: &Object) -> Value {
        self.written_lately(object).map_or_else(|| object.status(), parse_status)
    }

    /// What to write for a resource now, if anything.
    fn update(
        &self,
        kind: Kind,
        object: &Arc<Object>,
        assessment: Assessment<'_>,
        notices: Vec<Notice>,
    ) -> Option<Update> {
        let last = self.last_status(object);
        let Transition { status, events } = assessment.after(&last);
        let outline = |status: &Value| {
            let ready_reason = status["conditions"][0]["reason"].clone();
            [ready_reason, status["observedGeneration"].clone(), status["state"].clone()]
        };
        let is_news = !events.is_empty() || outline(&status) != outline(&last);
        let is_due = status != last && (is_news || self.written_lately(object).is_none());
        let events = [notices, events].concat();
        let is_needed = is_due || !events.is_empty();
        is_needed.then(|| Update {
            kind,
            object: object.clone(),
            status: is_due.then(|| status.to_string().into()),
            events,
        })
    }

    async fn send(&mut self, updates: Vec<Update>) {
        let writes = futures::stream::iter(0..updates.len()).map(|index| self.write(&updates[index]));
        let outcomes: Vec<_> = writes.buffered(AT_ONCE).collect().await;
        for (Update { object, status, .. }, outcome) in updates.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => self.written.extend(object.uid().zip(status.map(|status| (status, Instant::now())))),
                Err(error) if error.is_outdated() => {}
                Err(error) => warn!(name = object.name_any(), %error, "cannot write status"),
            }
        }
    }

    /// The Events go first. The status is what remembers that they have been recorded.
    async fn write(&self, Update { kind, object, status, events }: &Update) -> Result<(), CallError> {
        let name = object.name_any();
        for notice in events {
            match self.record(*kind, object, notice).await {
                Ok(()) => {}
                Err(CallError::Unanswered) => return Err(CallError::Unanswered),
                Err(error) => warn!(name, %error, "cannot record an Event"),
            }
        }
        let Some(status) = status else { return Ok(()) };
        let resource = kind.resource();
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name, "uid": object.uid()},
            "status": parse_status(status),
        }));
        let api = kind.api(self.scope, &object.namespace().unwrap_or_default());
        call(api.patch_status(&name, &PatchParams::apply("waystation").force(), &patch)).await?;
        Ok(())
    }

    async fn record(&self, kind: Kind, object: &Object, notice: &Notice) -> Result<(), CallError> {
        events::record(self.scope, self.pod, &object.object_ref(&kind.resource()), notice).await
    }
}

fn notices(outcome: &Outcome, about: &Owner) -> Vec<Notice> {
    outcome.notices.iter().filter(|(owner, _)| owner == about).map(|(_, notice)| notice.clone()).collect()
}

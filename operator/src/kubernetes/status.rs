//! Writing status and Events.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::runtime::events::{self, Event, EventType, Recorder};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;
use waystation_crds::resource::{DestinationStatus, SettingsStatus, State};
use waystation_crds::text::clip;

use super::cache::{Kind, Object, View, is_the_settings, stored_status};
use super::finalizers::AT_ONCE;
use super::{PAUSE, Scope};
use crate::reconcile::Outcome;
use crate::resources::{Finding, Notice, Reason};

/// A change in the figures alone is written at most this often.
const FIGURES_EVERY: Duration = Duration::from_secs(3);
const MOST_ORPHANS_LISTED: usize = 100;

pub(super) struct Reporter<'a> {
    scope: &'a Scope,
    reporter: events::Reporter,
    /// By uid. The cache lags behind these for a moment.
    written: HashMap<String, (Value, Instant)>,
}

struct Update {
    kind: Kind,
    object: Object,
    /// Missing if only the Events are new.
    status: Option<Value>,
    events: Vec<(String, String, bool)>,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(scope: &'a Scope, identity: &str) -> Self {
        let reporter =
            events::Reporter { controller: "waystation.dev/operator".into(), instance: Some(identity.into()) };
        Self { scope, reporter, written: HashMap::new() }
    }

    pub(super) async fn report(&mut self, view: &View, outcome: &Outcome) {
        let mut updates = Vec::new();
        for object in &view.destinations {
            let uid = object.uid().unwrap_or_default();
            let Some(finding) = outcome.findings.get(&uid).filter(|_| !outcome.released.contains(&uid)) else {
                continue;
            };
            let status = match outcome.holders.get(&uid).map(|&place| outcome.status.destinations[place].clone()) {
                Some(live) => DestinationStatus {
                    id: Some(live.id),
                    state: live.state,
                    queued: Some(live.queued as i64),
                    retrying: Some(live.retrying as i64),
                    dead_letters: Some(live.dead_letters as i64),
                    blocked_keys: Some(live.blocked_keys as i64),
                    owner: live.owner,
                    last_failure: live.last_failure,
                    next_probe: live.next_probe,
                    ..DestinationStatus::default()
                },
                None => {
                    let id = object.data["spec"]["id"].as_str().map_or_else(|| object.name_any(), String::from);
                    DestinationStatus { id: Some(id), ..DestinationStatus::default() }
                }
            };
            let notices = outcome.notices.iter().filter(|notice| notice.uid == uid);
            updates.extend(self.update(Kind::Destination, object, json!(status), finding, notices));
        }
        for object in &view.settings {
            if !is_the_settings(object, self.scope) {
                let ignored =
                    format!("only the DispatchSettings named default in the namespace {} counts", self.scope.namespace);
                updates.extend(self.update(
                    Kind::Settings,
                    object,
                    json!({}),
                    &Reason::Ignored.because(ignored),
                    [].iter(),
                ));
                continue;
            }
            let hub = &outcome.status;
            let status = SettingsStatus {
                hub_name: Some(hub.hub_name.clone()),
                max_body_size: Some(hub.max_body_size as i64),
                held: Some(hub.endpoint_queue.held as i64),
                release_blocked_by: hub.endpoint_queue.release_blocked_by.clone(),
                orphaned_queues: hub.orphaned_queues.iter().take(MOST_ORPHANS_LISTED).cloned().collect(),
                ..SettingsStatus::default()
            };
            let notices = outcome.notices.iter().filter(|notice| notice.uid.is_empty());
            updates.extend(self.update(Kind::Settings, object, json!(status), &outcome.settings, notices));
        }
        let present: HashSet<_> =
            view.destinations.iter().chain(&view.settings).filter_map(|object| object.uid()).collect();
        self.written.retain(|uid, _| present.contains(uid));
        self.send(updates).await;
    }

    /// The figures stay as they were last seen.
    pub(super) async fn report_outage(&mut self, view: &View, error: &waystation_queue::Error) {
        let finding = Reason::NatsUnavailable.because(error);
        let settings = view
            .settings
            .iter()
            .filter(|object| is_the_settings(object, self.scope))
            .map(|object| (Kind::Settings, object));
        let objects = view.destinations.iter().map(|object| (Kind::Destination, object)).chain(settings);
        let updates =
            objects.filter_map(|(kind, object)| self.update(kind, object, self.last(object).0, &finding, [].iter()));
        self.send(updates.collect()).await;
    }

    /// The status as it stands, and how long ago this operator wrote it.
    fn last(&self, object: &DynamicObject) -> (Value, Duration) {
        match object.uid().and_then(|uid| self.written.get(&uid)) {
            Some((status, at)) if at.elapsed() < FIGURES_EVERY => (status.clone(), at.elapsed()),
            _ => (Value::Object(stored_status(object)), Duration::MAX),
        }
    }

    fn update<'n>(
        &self,
        kind: Kind,
        object: &Object,
        mut status: Value,
        finding: &Finding,
        notices: impl Iterator<Item = &'n Notice>,
    ) -> Option<Update> {
        let (last, age) = self.last(object);
        let before: Vec<Condition> = serde_json::from_value(last["conditions"].clone()).unwrap_or_default();
        status["conditions"] = json!(conditions(finding, object.metadata.generation, &before));
        status["observedGeneration"] = json!(object.metadata.generation);

        let mut events: Vec<_> =
            notices.map(|notice| (notice.reason.into(), notice.message.clone(), notice.is_warning)).collect();
        let is_news = !before.iter().any(|condition| condition.reason == finding.reason.label());
        let is_edited = last["observedGeneration"] != status["observedGeneration"];
        if finding.reason != Reason::Progressing && (is_news || is_edited) {
            let is_warning = finding.reason.is_stalled() || finding.reason == Reason::NatsUnavailable;
            events.push((finding.reason.label(), finding.message.clone(), is_warning));
        }
        let [was, is] = [&last, &status].map(|status| serde_json::from_value::<State>(status["state"].clone()).ok());
        let note = match is {
            _ if was == is => None,
            Some(State::Offline) => Some((
                format!(
                    "the destination is offline: {}",
                    status["lastFailure"]["message"].as_str().unwrap_or_default()
                ),
                true,
            )),
            Some(State::Blocked) => Some((finding.message.clone(), true)),
            Some(State::Suspended) => Some(("messages are queued, and none is sent".into(), false)),
            Some(State::Online) if was.is_some() => Some(("the destination is online".into(), false)),
            _ => None,
        };
        events.extend(is.zip(note).map(|(state, (note, is_warning))| (format!("{state:?}"), note, is_warning)));

        let is_due = status != last && (is_news || is_edited || was != is || age >= FIGURES_EVERY);
        (is_due || !events.is_empty()).then(|| Update {
            kind,
            object: object.clone(),
            status: is_due.then_some(status),
            events,
        })
    }

    async fn send(&mut self, updates: Vec<Update>) {
        let writes: Vec<_> = updates.iter().map(|update| tokio::time::timeout(PAUSE * 5, self.write(update))).collect();
        let outcomes: Vec<_> = futures::stream::iter(writes).buffered(AT_ONCE).collect().await;
        for (Update { object, status, .. }, outcome) in updates.into_iter().zip(outcomes) {
            match outcome {
                Ok(Ok(())) => self.written.extend(object.uid().zip(status.map(|status| (status, Instant::now())))),
                Ok(Err(kube::Error::Api(refusal))) if refusal.is_not_found() || refusal.is_conflict() => {}
                Ok(Err(error)) => warn!(name = object.name_any(), %error, "cannot write status"),
                Err(_) => warn!(name = object.name_any(), "the API server does not answer"),
            }
        }
    }

    async fn write(&self, Update { kind, object, status, events }: &Update) -> kube::Result<()> {
        let (resource, name) = (kind.resource(), object.name_any());
        if let Some(status) = status {
            let metadata = json!({"name": name, "uid": object.uid()});
            let patch = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status});
            let api = kind.api(self.scope, &object.namespace().unwrap_or_default());
            api.patch_status(&name, &PatchParams::apply("waystation").force(), &Patch::Apply(patch)).await?;
        }
        for (reason, note, is_warning) in events {
            let type_ = if *is_warning { EventType::Warning } else { EventType::Normal };
            let event = Event {
                type_,
                reason: reason.clone(),
                note: Some(clip(note, 1000).into()),
                action: "Reconcile".into(),
                secondary: None,
            };
            // A recorder folds repeats by their reason and drops the new text, so each Event gets its own.
            let recorder = Recorder::new(self.scope.client.clone(), self.reporter.clone());
            if let Err(error) = recorder.publish(&event, &object.object_ref(&resource)).await {
                warn!(name, %error, "cannot record an Event");
            }
        }
        Ok(())
    }
}

/// `Ready` is always there. `Reconciling` and `Stalled` are there only while they are true.
fn conditions(finding: &Finding, generation: Option<i64>, before: &[Condition]) -> Vec<Condition> {
    let condition = |type_: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        let unchanged = before.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: finding.reason.label(),
            message: finding.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(jiff::Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    };
    match finding.reason {
        Reason::Ready => vec![condition("Ready", true)],
        reason => vec![
            condition("Ready", false),
            condition(if reason.is_stalled() { "Stalled" } else { "Reconciling" }, true),
        ],
    }
}

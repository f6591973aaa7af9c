//! Which settings are in force. No mistake in them, and no deletion, ever opens the hub.

use waystation_cluster::{Sealed, SealingKey, SettingsOrigin, SettingsSource, Snapshot};
use waystation_crds::config::{Settings, require_choices};
use waystation_crds::previous_release::unknown_in_settings;
use waystation_crds::resource::{IngestSpec, SettingsSpec};

use super::credentials::Secrets;
use super::uptake::Uptake;
use crate::finding::{Finding, Reason};
use crate::issuers::Issuers;
use crate::resources::{Resource, Resources, Source};

const NOT_ARRIVED: &str = "the settings have not arrived yet; apply the DispatchSettings named default";

/// The settings to publish.
pub(super) struct InForce {
    pub spec: SettingsSpec,
    pub compiled: Settings,
    pub origin: SettingsOrigin,
    pub source: Option<SettingsSource>,
    /// Why ingest must refuse every message, if it must.
    pub closed: Option<String>,
    pub senders: Option<Sealed>,
    /// What is wrong with the resource, if anything.
    pub finding: Option<Finding>,
}

/// What the decision is made from.
pub(super) struct Inputs<'a> {
    pub resources: &'a Resources,
    pub previous: &'a Snapshot,
    pub uptake: &'a Uptake,
    pub key: &'a SealingKey,
    pub issuers: &'a Issuers,
    /// If there is no config yet, ingest stays closed until settings have arrived.
    pub awaits_settings: bool,
}

/// Whether settings have any of the values that are kept after a deletion.
pub(super) fn guards_the_hub(spec: &SettingsSpec) -> bool {
    kept_after_deletion(spec) != SettingsSpec::default()
}

/// The values that outlive their resource, because going back to their defaults could open the hub or delete messages.
fn kept_after_deletion(spec: &SettingsSpec) -> SettingsSpec {
    SettingsSpec {
        ingest: IngestSpec {
            senders: spec.ingest.senders.clone(),
            keep_headers: spec.ingest.keep_headers.clone(),
            ..IngestSpec::default()
        },
        egress: spec.egress.clone(),
        tenants: spec.tenants.clone(),
        history: spec.history.clone(),
        dead_letter_retention: spec.dead_letter_retention.clone(),
        ..SettingsSpec::default()
    }
}

impl Inputs<'_> {
    pub(super) fn decide(&self) -> InForce {
        let resource = self.resources.settings.as_ref().filter(|resource| !resource.deleting);
        let mut in_force = match resource {
            Some(resource) => self.by_resource(resource),
            None => self.without_resource(),
        };
        let may_want_other_tenants = resource.is_some_and(|resource| match &resource.spec {
            Ok(wanted) => require_choices(wanted).as_ref().unwrap_or(wanted).tenants != in_force.spec.tenants,
            Err(_) => true,
        });
        if let Source::Cluster { namespace } = &self.resources.source
            && (in_force.closed.is_some() || may_want_other_tenants)
        {
            in_force.compiled.tenants.mark_incomplete(namespace);
        }
        in_force
    }

    /// The first release did not record the origin, so it is told from the values.
    fn previous_origin(&self) -> SettingsOrigin {
        match self.previous.settings_origin {
            SettingsOrigin::Unrecorded if self.previous.generation == 0 && self.awaits_settings => {
                SettingsOrigin::Awaited
            }
            SettingsOrigin::Unrecorded if self.previous.settings == SettingsSpec::default() => SettingsOrigin::Defaults,
            SettingsOrigin::Unrecorded => SettingsOrigin::Resource,
            origin => origin,
        }
    }

    fn by_resource(&self, resource: &Resource<SettingsSpec>) -> InForce {
        let source = Some(SettingsSource { namespace: resource.namespace.clone(), uid: resource.uid.clone() });
        let finding = match self.admit(resource) {
            Ok(spec) => return self.open(spec, SettingsOrigin::Resource, source),
            Err(finding) => finding,
        };
        let is_same_resource = self.previous.settings_source.is_none() || self.previous.settings_source == source;
        let in_force = if self.previous_origin() == SettingsOrigin::Resource && is_same_resource {
            self.open(self.previous.settings.clone(), SettingsOrigin::Resource, source)
        } else {
            self.closed(format!("the settings have never been valid: {}", finding.message))
        };
        InForce { finding: Some(finding), ..in_force }
    }

    /// The resource's spec, if it is valid and every pod would understand it.
    fn admit(&self, resource: &Resource<SettingsSpec>) -> Result<SettingsSpec, Finding> {
        let spec = resource.spec.as_deref().cloned().map_err(|invalid| Reason::InvalidSpec.because(invalid))?;
        let spec = require_choices(&spec).map_err(|invalid| Reason::InvalidSpec.because(invalid))?;
        let compiled =
            Settings::compile_in(&resource.namespace, &spec).map_err(|invalid| Reason::InvalidSpec.because(invalid))?;
        if spec != self.previous.settings {
            self.keep_tenants_covered(&compiled)?;
            self.uptake.check_readable(|| unknown_in_settings(&spec))?;
        }
        Ok(spec)
    }

    /// Fails if a tenant's Destinations would lose their entry. They would then run with no limit at all.
    fn keep_tenants_covered(&self, wanted: &Settings) -> Result<(), Finding> {
        let Ok(in_force) = self.previous.compile_settings() else { return Ok(()) };
        let mut namespaces = self.previous.destinations.iter().map(|entry| entry.namespace.as_str());
        let is_uncovered = |namespace: &&str| {
            self.resources.is_foreign(namespace)
                && in_force.tenant(namespace).is_some()
                && wanted.tenant(namespace).is_none()
        };
        namespaces.find(is_uncovered).map_or(Ok(()), |namespace| {
            Err(Reason::InvalidSpec.because(format!(
                "spec.tenants: the namespace {namespace} still has Destinations, so it needs an entry: to give it \
                 nothing more, keep one with senders: []"
            )))
        })
    }

    fn without_resource(&self) -> InForce {
        if self.previous_origin() == SettingsOrigin::Awaited {
            return self.closed(NOT_ARRIVED.into());
        }
        let kept = kept_after_deletion(&self.previous.settings);
        if kept == SettingsSpec::default() {
            return self.open(kept, SettingsOrigin::Defaults, None);
        }
        self.open(kept, SettingsOrigin::Deleted, self.previous.settings_source.clone())
    }

    fn open(&self, spec: SettingsSpec, origin: SettingsOrigin, source: Option<SettingsSource>) -> InForce {
        let namespace = match (&source, &self.resources.source) {
            (Some(source), _) => &source.namespace,
            (None, Source::Cluster { namespace }) => namespace,
            (None, Source::Files) => "default",
        };
        let compiled = match Settings::compile_in(namespace, &spec) {
            Ok(compiled) => compiled,
            Err(invalid) => return self.closed(format!("the last settings are not valid in this version: {invalid}")),
        };
        let (mut secrets, unreadable) = Secrets::new(self.resources, namespace).senders(&compiled);
        let published = || self.key.open(Snapshot::SENDERS, self.previous.senders.as_ref()?);
        let unfetched = self.issuers.add_keys(&compiled, || published().unwrap_or_default(), &mut secrets);
        InForce {
            senders: (!secrets.is_empty()).then(|| self.key.seal(Snapshot::SENDERS, &secrets)),
            finding: unreadable.map(|invalid| Reason::SecretUnavailable.because(invalid)).or(unfetched),
            spec,
            compiled,
            origin,
            source,
            closed: None,
        }
    }

    /// Nothing is accepted, and nothing is sent, since the egress rules that the user wants are not known either.
    fn closed(&self, cause: String) -> InForce {
        let spec = self.previous.settings.clone();
        InForce {
            compiled: Settings::compile(&spec).unwrap_or_default(),
            spec,
            origin: SettingsOrigin::Awaited,
            source: None,
            closed: Some(cause),
            senders: None,
            finding: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reconcile::fixtures::{Rig, settings};

    fn guarded() -> Value {
        let sender = json!({"name": "shop", "scheme": "Bearer", "secretRefs": [{"name": "s", "key": "k"}]});
        json!({
            "ingest": {"senders": [sender]}, "egress": {"deny": ["10.0.0.0/8"]}, "deadLetterRetention": "90d",
            "history": {"retention": "30d", "bodies": true}, "loopLimit": 7,
        })
    }

    fn invalid() -> Value {
        json!({"ingest": {"allowedOrigins": ["app.example.com"]}})
    }

    fn pass(rig: &mut Rig, resource: Option<Resource<SettingsSpec>>) -> &Snapshot {
        rig.resources.settings = resource;
        rig.pass();
        &rig.snapshot
    }

    #[test]
    fn settings_that_have_never_been_valid_close_ingest_even_once_they_are_deleted() {
        let mut rig = Rig::default();
        assert_eq!(pass(&mut rig, None).closed, None);
        let config = pass(&mut rig, Some(settings("1", invalid())));
        assert!(config.closed.as_ref().unwrap().contains("spec.ingest.allowedOrigins[0]"));
        assert!(pass(&mut rig, None).closed.is_some());
        let config = pass(&mut rig, Some(settings("2", json!({}))));
        assert_eq!((&config.closed, &config.settings), (&None, &SettingsSpec::default()));
    }

    #[test]
    fn a_bad_edit_keeps_the_last_good_settings_and_a_bad_new_resource_closes_ingest() {
        let mut rig = Rig::default();
        pass(&mut rig, Some(settings("1", json!({"loopLimit": 7}))));
        let config = pass(&mut rig, Some(settings("1", invalid())));
        assert_eq!((&config.closed, config.settings.loop_limit), (&None, Some(7)));
        assert!(pass(&mut rig, Some(settings("2", invalid()))).closed.is_some());
    }

    #[test]
    fn deleted_settings_keep_their_guards_until_others_are_applied() {
        let mut rig = Rig::default();
        let before = pass(&mut rig, Some(settings("1", guarded()))).settings.clone();
        pass(&mut rig, None);
        let config = pass(&mut rig, None);
        assert_eq!(config.settings_origin, SettingsOrigin::Deleted);
        assert_eq!(config.settings, SettingsSpec { loop_limit: None, ..before });
        assert_eq!(pass(&mut rig, Some(settings("2", json!({})))).settings, SettingsSpec::default());
    }

    #[test]
    fn settings_that_are_deleted_during_an_upgrade_from_the_first_release_keep_their_guards() {
        let first_release =
            Snapshot { generation: 1, settings: serde_json::from_value(guarded()).unwrap(), ..Snapshot::default() };
        let mut rig = Rig { snapshot: first_release, ..Rig::default() };
        assert_eq!(pass(&mut rig, None).settings.ingest.senders[0].name, "shop");
    }

    #[test]
    fn only_a_first_install_waits_for_its_settings() {
        let mut rig = Rig { awaits_settings: true, ..Rig::default() };
        assert_eq!(pass(&mut rig, None).closed.as_deref(), Some(NOT_ARRIVED));
        assert_eq!(pass(&mut rig, Some(settings("1", json!({})))).closed, None);
        assert_eq!(pass(&mut rig, None).closed, None);
    }
}

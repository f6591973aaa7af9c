//! Validating manifests with no hub.

use std::collections::HashMap;
use std::sync::Arc;

use waystation_crds::Invalid;
use waystation_crds::config::{DestinationConfig, Settings, removed_reads, require_choices};
use waystation_crds::resource::DestinationSpec;

use super::manifests::Manifests;
use crate::reconcile::credentials::Secrets;
use crate::reconcile::tenants;
use crate::resources::Resource;

/// What validating manifests found. Each message names the file, the resource and the field.
#[derive(Default)]
pub struct Checked {
    /// The settings, or the defaults if there are no valid ones.
    pub settings: Settings,
    /// The valid destinations that hold their ids.
    pub destinations: Vec<Arc<DestinationConfig>>,
    /// What cannot be put in force.
    pub errors: Vec<String>,
    /// The expressions that can never work. A hub that already runs one goes on doing so.
    pub flaws: Vec<String>,
    /// The Destinations whose id another one holds.
    pub duplicates: Vec<String>,
    /// What is valid and probably not meant, and the Secrets that cannot be used.
    pub warnings: Vec<String>,
}

impl Manifests {
    /// Validates every resource.
    pub fn check(&self) -> Checked {
        let mut checked =
            Checked { errors: self.problems.clone(), warnings: self.warnings.clone(), ..Checked::default() };
        self.check_settings(&mut checked);
        let mut holders = HashMap::new();
        let mut counts = HashMap::<&str, u32>::new();
        for Resource { namespace, name, uid, spec, .. } in &self.resources.destinations {
            let origin = &self.origins[uid];
            if let Ok(spec) = spec
                && let Err(finding) = tenants::check_cost(&checked.settings, namespace, spec, None)
            {
                checked.errors.push(format!("{origin}: OverLimit: {}", finding.message));
                continue;
            }
            let compiled = spec
                .clone()
                .map(Arc::unwrap_or_clone)
                .and_then(|spec| compile_as_new(namespace, name, spec, &checked.settings));
            let config = match compiled {
                Ok(config) => config,
                Err(invalid) => {
                    checked.errors.push(format!("{origin}: {invalid}"));
                    continue;
                }
            };
            let count = counts.entry(namespace).or_default();
            *count += 1;
            let most = checked.settings.tenant(namespace).and_then(|tenant| tenant.destinations);
            if let Some(most) = most.filter(|most| *count > *most) {
                checked.warnings.push(format!("{origin}: OverLimit: {}", tenants::over_limit(namespace, most)));
            }
            checked.flaws.extend(config.flaws().iter().map(|flaw| format!("{origin}: {}", flaw.invalid)));
            let reads =
                spec.iter().flat_map(|spec| removed_reads::in_destination(spec, &checked.settings.kept_headers));
            checked.warnings.extend(reads.map(|read| format!("{origin}: {read}")));
            // Secrets are seldom kept beside the manifests that use them, so one that is missing is only a warning.
            let secrets = Secrets::new(&self.resources, namespace);
            let unusable = secrets.complete(&config, None).err();
            for invalid in secrets.into_warnings().into_iter().chain(unusable) {
                checked.warnings.push(format!("{origin}: {invalid}"));
            }
            if let Some(Err(unlisted)) =
                config.account().map(|account| account.check_audience(&checked.settings.audiences))
            {
                // Without the settings among the files, it is not known which audiences they list.
                let list = if self.resources.settings.is_some() { &mut checked.flaws } else { &mut checked.warnings };
                list.push(format!("{origin}: {unlisted}"));
            }
            let holder = *holders.entry(config.id.folded().to_owned()).or_insert(origin);
            if holder == origin {
                checked.destinations.push(Arc::new(config));
            } else {
                let id = config.id.as_str();
                checked.duplicates.push(format!("{origin}: spec.id: DuplicateId: {id:?} is held by {holder}"));
            }
        }
        checked
    }

    fn check_settings(&self, checked: &mut Checked) {
        let Some(Resource { namespace, uid, spec, .. }) = &self.resources.settings else { return };
        let origin = &self.origins[uid];
        match spec.clone().and_then(|spec| Settings::compile_in(namespace, &require_choices(&spec)?)) {
            Ok(settings) => checked.settings = settings,
            Err(invalid) => checked.errors.push(format!("{origin}: {invalid}")),
        }
        let reads = spec.iter().flat_map(|spec| removed_reads::in_settings(spec, &checked.settings.kept_headers));
        checked.warnings.extend(reads.map(|read| format!("{origin}: {read}")));
        let secrets = Secrets::new(&self.resources, namespace);
        let (_, unusable) = secrets.senders(&checked.settings);
        for invalid in secrets.into_warnings().into_iter().chain(unusable) {
            checked.warnings.push(format!("{origin}: {invalid}"));
        }
    }
}

/// Compiles a Destination under the id that a hub without its queues would give it.
fn compile_as_new(
    namespace: &str,
    name: &str,
    mut spec: DestinationSpec,
    settings: &Settings,
) -> Result<DestinationConfig, Invalid> {
    let written = DestinationConfig::id_of(name, &spec)?;
    spec.id = Some(tenants::id_in_hub(settings, namespace, written, |_| false)?.to_string());
    DestinationConfig::compile(namespace, name, &spec, settings)
}

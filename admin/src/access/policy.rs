//! Whether the admission policy is in force. Without it, anyone could create a login in another's name.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::api::{Api, ObjectMeta, PostParams};
use parking_lot::Mutex;
use waystation_crds::resource::{Login, LoginSpec};
use waystation_operator::kubernetes::{CallError, Scope, call};

/// How long the API servers may take to act on a policy. Their times are in whole seconds, which this allows for too.
const SETTLES_WITHIN: Duration = Duration::from_secs(3);

/// Why no login is taken.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Off {
    #[error("the {0} {1} is missing")]
    Missing(&'static str, String),
    #[error("the ValidatingAdmissionPolicy {0} does not refuse a login in another's name")]
    Ineffective(String),
    #[error("the API server cannot be asked: {0}")]
    Unasked(Arc<CallError>),
}

impl From<CallError> for Off {
    fn from(error: CallError) -> Self {
        Self::Unasked(Arc::new(error))
    }
}

/// The policy and its binding, which have one name.
pub(super) struct Policy {
    scope: Scope,
    name: String,
    /// When the API server last took a forged login, by its own clock.
    last_open: Mutex<Timestamp>,
    last_fault: Mutex<Option<Off>>,
}

impl Policy {
    pub(super) fn new(scope: Scope, name: String) -> Self {
        Self { scope, name, last_open: Mutex::default(), last_fault: Mutex::default() }
    }

    /// What the last check has found wrong.
    pub(super) fn last_fault(&self) -> Option<Off> {
        self.last_fault.lock().clone()
    }

    /// The time since which the policy has been in force, by the API server's clock. It is checked afresh.
    pub(super) async fn in_force_since(&self) -> Result<Timestamp, Off> {
        let checked = self.check().await;
        *self.last_fault.lock() = checked.clone().err();
        checked
    }

    async fn check(&self) -> Result<Timestamp, Off> {
        // The trial comes first. The objects then show whether what it has met was there earlier too.
        let is_refused = self.try_forging().await?;
        let client = &self.scope.client;
        let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
        let (policy, binding) =
            tokio::try_join!(call(policies.get_metadata_opt(&self.name)), call(bindings.get_metadata_opt(&self.name)))?;
        let missing = |kind| Off::Missing(kind, self.name.clone());
        let policy = policy.ok_or_else(|| missing("ValidatingAdmissionPolicy"))?;
        let binding = binding.ok_or_else(|| missing("ValidatingAdmissionPolicyBinding"))?;
        if !is_refused {
            return Err(Off::Ineffective(self.name.clone()));
        }
        let changed = last_change(&policy.metadata).max(last_change(&binding.metadata));
        Ok(changed.max(*self.last_open.lock()) + SETTLES_WITHIN)
    }

    /// Whether the policy refuses a dry run of a login in another's name.
    async fn try_forging(&self) -> Result<bool, Off> {
        let user = UserInfo { username: Some("waystation:someone-else".into()), ..UserInfo::default() };
        let forged = Login::new("forged", LoginSpec { user, expiration_seconds: None });
        let logins = Api::<Login>::namespaced(self.scope.client.clone(), &self.scope.namespace);
        match call(logins.create(&PostParams { dry_run: true, field_manager: None }, &forged)).await {
            Ok(taken) => {
                *self.last_open.lock() = last_change(&taken.metadata);
                Ok(false)
            }
            Err(error) if error.status() == Some(404) => Err(Off::Missing("CRD", "logins.waystation.dev".into())),
            Err(error) if error.to_string().contains(&format!("ValidatingAdmissionPolicy '{}'", self.name)) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}

/// When an object was created or last edited. Its status does not count.
fn last_change(object: &ObjectMeta) -> Timestamp {
    let edits = object.managed_fields.iter().flatten().filter(|edit| edit.subresource.is_none());
    let times = edits.filter_map(|edit| edit.time.as_ref()).chain(&object.creation_timestamp);
    times.map(|time| time.0).max().unwrap_or_else(Timestamp::now)
}

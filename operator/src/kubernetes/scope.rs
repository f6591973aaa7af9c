//! Where in a cluster the hub lives, and how the operator calls the API server.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject};
use waystation_crds::resource::{Destination, DispatchSettings};

/// How long the client should wait on a silent connection. It has no limit by default, so a stalled watch would hang
/// for ever. The API server ends each watch well before this.
pub const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
pub(super) const WATCH_SECONDS: u32 = 60;

/// How many calls the operator makes at once.
pub(super) const AT_ONCE: usize = 16;

const CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// Where in a cluster the hub lives.
#[derive(Clone)]
pub struct Scope {
    /// The connection to the API server.
    pub client: Client,
    /// The hub's own namespace.
    pub namespace: String,
    /// The other namespaces whose Destinations count.
    pub watched: Vec<String>,
    /// The RoleBinding that lets the operator into each of those.
    pub role_binding: Option<String>,
}

impl Scope {
    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.namespace).chain(&self.watched).map(String::as_str)
    }

    /// The name of the operator's RoleBinding in a namespace, if that one needs it.
    pub(super) fn binding_in(&self, namespace: &str) -> Option<&str> {
        self.role_binding.as_deref().filter(|_| namespace != self.namespace)
    }
}

/// The kinds that the operator watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Destination,
    Settings,
    Secret,
    RoleBinding,
}

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Destination => ApiResource::erase::<Destination>(&()),
            Self::Settings => ApiResource::erase::<DispatchSettings>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::RoleBinding => ApiResource::erase::<RoleBinding>(&()),
        }
    }

    /// The objects are untyped, so that one that cannot be read never hides the others.
    pub(super) fn api(self, scope: &Scope, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(scope.client.clone(), namespace, &self.resource())
    }
}

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("the API server does not answer")]
    Unanswered,
    #[error(transparent)]
    Failed(#[from] Box<kube::Error>),
}

impl CallError {
    /// The HTTP status with which the API server refused the call.
    fn status(&self) -> Option<u16> {
        match self {
            Self::Failed(error) if let kube::Error::Api(status) = &**error => Some(status.code),
            _ => None,
        }
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.status() == Some(403)
    }

    /// Whether the object has changed or gone since it was read. The next pass then sees it as it is.
    pub(super) fn is_outdated(&self) -> bool {
        matches!(self.status(), Some(404 | 409))
    }
}

/// Makes a call, and gives up on it after a few seconds.
pub(super) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, request).await.or(Err(CallError::Unanswered))?;
    Ok(answer.map_err(Box::new)?)
}

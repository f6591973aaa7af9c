//! Where in a cluster the hub lives.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::Client;
use kube::api::{Api, ApiResource};
use waystation_crds::resource::{Destination, DispatchSettings};

use super::object::Object;

/// How long the client should wait on a silent connection. It has no limit by default, so a stalled watch would hang
/// for ever. The API server ends each watch well before this.
pub const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
pub(super) const WATCH_SECONDS: u32 = 60;

/// How many calls the operator makes at once.
pub(super) const AT_ONCE: usize = 16;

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
    /// The hub's own ServiceAccounts, whose tokens no Destination gets.
    pub own_accounts: Vec<String>,
}

impl Scope {
    /// The hub's own namespace, and then the others.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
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
    Service,
    RoleBinding,
}

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Destination => ApiResource::erase::<Destination>(&()),
            Self::Settings => ApiResource::erase::<DispatchSettings>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::RoleBinding => ApiResource::erase::<RoleBinding>(&()),
        }
    }

    pub(super) fn api(self, scope: &Scope, namespace: &str) -> Api<Object> {
        Api::namespaced_with(scope.client.clone(), namespace, &self.resource())
    }
}

//! Signing in, and the rights that Kubernetes RBAC gives to whoever has.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::messages::Action;

/// The Service, in the hub's namespace, through which signed-in callers reach the admin API.
pub const SIGN_IN_SERVICE: &str = "waystation-admin";
/// The header that has a login's token. The API server's proxy would remove `Authorization`.
pub const LOGIN_HEADER: &str = "waystation-login";
/// The header that has a call's path and query. The API server's proxy would undo the escapes in a path.
pub const TARGET_HEADER: &str = "waystation-target";
/// The audience that a ServiceAccount token must have.
pub const AUDIENCE: &str = waystation_crds::config::ADMIN_AUDIENCE;

/// The name of the `Login` that a token stands for. Whoever can list logins learns no token from it.
pub fn login_name(token: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, token))
}

/// Something that a caller may do with a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Seeing its status, its charts and its config.
    Status,
    /// Reading its messages and their history.
    Messages,
    /// Probing now, and making retries due.
    Retry,
    /// Queueing dead letters again.
    Replay,
    /// Queueing messages from history.
    Resend,
    /// Making waiting messages dead letters.
    Cancel,
    /// Deleting messages.
    Purge,
    /// Sending it a test request, with its credentials and its signature.
    Ping,
    /// Ending its being disabled.
    Enable,
}

/// A verb and a resource of the group `waystation.dev`, as a Role has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    /// `get` or `create`.
    pub verb: &'static str,
    /// `destinations` or `dispatchsettings`.
    pub resource: &'static str,
    /// The part after the slash, if there is one.
    pub subresource: Option<&'static str>,
}

impl Permission {
    /// It allows every action, and backups.
    pub const OPERATE: Self = Self { verb: "create", resource: "dispatchsettings", subresource: Some("operate") };
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.verb, self.resource)?;
        self.subresource.map_or(Ok(()), |subresource| write!(f, "/{subresource}"))
    }
}

impl From<Action> for Right {
    fn from(action: Action) -> Self {
        match action {
            Action::Retry => Self::Retry,
            Action::Replay => Self::Replay,
            Action::Resend => Self::Resend,
            Action::Cancel => Self::Cancel,
        }
    }
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 9] = [
        Self::Status,
        Self::Messages,
        Self::Retry,
        Self::Replay,
        Self::Resend,
        Self::Cancel,
        Self::Purge,
        Self::Ping,
        Self::Enable,
    ];

    /// What gives this right in a Destination's namespace.
    pub fn on_destination(self) -> Permission {
        let (verb, subresource) = match self {
            Self::Status => ("get", None),
            Self::Messages => ("get", Some("messages")),
            Self::Retry => ("create", Some("retry")),
            Self::Replay => ("create", Some("replay")),
            Self::Resend => ("create", Some("resend")),
            Self::Cancel => ("create", Some("cancel")),
            Self::Purge => ("create", Some("purge")),
            Self::Ping => ("create", Some("ping")),
            Self::Enable => ("create", Some("enable")),
        };
        Permission { verb, resource: "destinations", subresource }
    }

    /// What gives this right for all destinations, in the hub's namespace.
    pub fn on_hub(self) -> Permission {
        match self {
            Self::Status | Self::Messages => Permission { resource: "dispatchsettings", ..self.on_destination() },
            _ => Permission::OPERATE,
        }
    }
}

/// What `GET /v1/me` is asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MeQuery {
    /// Leaves `namespaces` and `destinations` empty, which is faster.
    pub brief: bool,
}

/// Who is calling, and what they may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Me {
    /// The user's name. It is missing for a caller on loopback, who has not signed in.
    pub user: Option<String>,
    /// The rights that they have for the whole hub.
    pub everywhere: BTreeSet<Right>,
    /// Their other rights for whole namespaces, by the namespace.
    pub namespaces: BTreeMap<String, BTreeSet<Right>>,
    /// Their other rights for each destination, by its id. These include the rights for its namespace.
    pub destinations: BTreeMap<String, BTreeSet<Right>>,
}

impl Me {
    /// A caller on loopback, who has every right.
    pub fn owner() -> Self {
        Self { everywhere: Right::ALL.into(), ..Self::default() }
    }

    /// Whether they have every right for the whole hub.
    pub fn is_owner(&self) -> bool {
        self.everywhere.len() == Right::ALL.len()
    }

    /// Whether they have a right for the destination with this id.
    pub fn may(&self, right: Right, id: &str) -> bool {
        self.everywhere.contains(&right) || self.destinations.get(id).is_some_and(|rights| rights.contains(&right))
    }

    /// Whether they have a right for all of a namespace.
    pub fn may_in(&self, right: Right, namespace: &str) -> bool {
        self.everywhere.contains(&right) || self.namespaces.get(namespace).is_some_and(|rights| rights.contains(&right))
    }

    /// Whether they have a right for anything.
    pub fn may_anywhere(&self, right: Right) -> bool {
        let mut sets = self.namespaces.values().chain(self.destinations.values()).chain([&self.everywhere]);
        sets.any(|rights| rights.contains(&right))
    }
}

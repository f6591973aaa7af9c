//! What the reconciler says about a resource.

use std::fmt::Display;

use waystation_crds::text::clip;

/// The longest message of a finding, in bytes. An Event's note may have 1,024.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1000;

/// Why a resource is or is not ready. The names are the reasons in its conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Ready,
    Progressing,
    /// It has been `Progressing` for over a minute.
    Overdue,
    Draining,
    /// It needs a feature that some live pod lacks.
    AwaitingUpgrade,
    /// It is new, and the settings that say whether its namespace is a tenant are not in force.
    AwaitingSettings,
    /// No entry of `tenants` covers its namespace.
    NoTenant,
    /// Its tenant's Service is missing, or may lead out of the namespace.
    ServiceUnavailable,
    /// Its tenant has too many Destinations, or it is too large for a tenant's.
    OverLimit,
    NatsUnavailable,
    InsufficientStorage,
    StorageError,
    SecretUnavailable,
    /// An issuer's keys cannot be fetched, or a Destination may not have the tokens that it asks for.
    IdentityUnavailable,
    InvalidSpec,
    DuplicateId,
    QueuesOwnedElsewhere,
    Ignored,
}

impl Reason {
    /// Whether it needs an edit. The operator keeps retrying everything else.
    pub(crate) fn is_stalled(self) -> bool {
        matches!(
            self,
            Self::InvalidSpec | Self::DuplicateId | Self::QueuesOwnedElsewhere | Self::Ignored | Self::NoTenant
        )
    }

    /// Whether the resource has failed to come into force, so that someone should look.
    pub(crate) fn is_error(self) -> bool {
        self.is_stalled()
            || matches!(
                self,
                Self::InsufficientStorage
                    | Self::StorageError
                    | Self::SecretUnavailable
                    | Self::IdentityUnavailable
                    | Self::ServiceUnavailable
                    | Self::OverLimit
            )
    }

    pub(crate) fn because(self, message: impl Display) -> Finding {
        Finding { reason: self, message: clip(&message.to_string(), MAX_MESSAGE_BYTES).into() }
    }

    pub(crate) fn label(self) -> String {
        format!("{self:?}")
    }
}

/// A resource's `Ready` condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub reason: Reason,
    pub message: String,
}

/// The resource that a set of streams is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    /// The settings stand for the endpoint queue.
    Settings,
    /// The Destination with this uid.
    Destination(String),
}

/// Something that happened to a resource, and is worth an Event.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
}

impl Notice {
    pub(crate) fn normal(reason: impl Display, message: impl Display) -> Self {
        Self { reason: reason.to_string(), message: message.to_string(), is_warning: false }
    }

    pub(crate) fn warning(reason: impl Display, message: impl Display) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

/// A Destination's `Ready` condition, as the admin API shows it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub namespace: String,
    pub name: String,
    pub id: String,
    pub reason: String,
    pub message: String,
}

/// What is known of each Destination, and what is wrong beyond any one of them.
#[derive(Clone, Default)]
pub(crate) struct Verdicts {
    pub destinations: Vec<Verdict>,
    pub problems: Vec<String>,
}

/// Gives the admin API the verdicts when it asks, which is far less often than they change.
pub(crate) trait VerdictSource: Send + Sync {
    fn destinations(&self) -> Vec<Verdict>;
    fn problems(&self) -> Vec<String>;
}

impl VerdictSource for Verdicts {
    fn destinations(&self) -> Vec<Verdict> {
        self.destinations.clone()
    }

    fn problems(&self) -> Vec<String> {
        self.problems.clone()
    }
}

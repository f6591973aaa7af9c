//! What a source gives the reconciler, and what it gets back.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use waystation_crds::Invalid;
use waystation_crds::manifest::SecretData;
use waystation_crds::resource::{DestinationSpec, SettingsSpec};

#[derive(Default)]
pub(crate) struct Resources {
    pub settings: Option<Resource<SettingsSpec>>,
    /// Oldest first, which is the order of claims to an id.
    pub destinations: Vec<Resource<DestinationSpec>>,
    /// By namespace and name.
    pub secrets: HashMap<(String, String), SecretData>,
    /// In a cluster a Destination is deleted in view of the operator, and one that just vanishes leaves orphans.
    /// Among files, vanishing is how one is deleted.
    pub in_cluster: bool,
    /// Namespaces that could not be read. Their destinations stay as they are.
    pub unread: HashSet<String>,
}

#[derive(Clone)]
pub(crate) struct Resource<T> {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub deleting: bool,
    pub spec: Result<T, Invalid>,
}

/// Why a resource is or is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Ready,
    Progressing,
    Draining,
    NatsUnavailable,
    InvalidSpec,
    DuplicateId,
    QueuesOwnedElsewhere,
    InsufficientStorage,
    StorageError,
    SecretUnavailable,
    Ignored,
}

impl Reason {
    /// It will not become ready until someone changes something.
    pub(crate) fn is_stalled(self) -> bool {
        !matches!(self, Self::Ready | Self::Progressing | Self::Draining | Self::NatsUnavailable)
    }

    pub(crate) fn because(self, message: impl Display) -> Finding {
        Finding { reason: self, message: waystation_crds::text::clip(&message.to_string(), 1000).into() }
    }

    pub(crate) fn label(self) -> String {
        format!("{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub reason: Reason,
    pub message: String,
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

/// Something that happened to a resource's streams, and is worth an Event.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    /// Empty for the settings.
    pub uid: String,
    pub reason: &'static str,
    pub message: String,
    pub is_warning: bool,
}

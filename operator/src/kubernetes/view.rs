//! The watched objects at one moment, and the resources that they stand for.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use waystation_crds::manifest;
use waystation_crds::resource::SETTINGS_NAME;
use waystation_queue::Queue;

use super::scope::Scope;
use crate::resources::{Resource, Resources, Source};

pub(super) type Object = Arc<DynamicObject>;

/// The fields of a status that hold the length of each queue. The settings' `held` is the endpoint queue's.
const LENGTH_FIELDS: [(&str, Queue); 4] =
    [("queued", Queue::Queue), ("retrying", Queue::Retry), ("deadLetters", Queue::Dead), ("held", Queue::Queue)];

#[derive(Default)]
pub(super) struct View {
    /// The oldest comes first.
    pub destinations: Vec<Object>,
    pub settings: Vec<Object>,
    pub bindings: Vec<Object>,
    pub secrets: Vec<Object>,
    /// The namespaces that could not be read.
    pub unread: HashSet<String>,
    /// The namespaces that are being deleted.
    pub terminating: HashSet<String>,
}

pub(super) fn is_deleting(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(super) fn is_the_settings(object: &DynamicObject, scope: &Scope) -> bool {
    object.name_any() == SETTINGS_NAME && object.namespace().as_ref() == Some(&scope.namespace)
}

impl View {
    /// Whether an object's namespace, or the operator's access to it, is ending. Its queues then stay behind as orphans.
    pub(super) fn is_leaving(&self, object: &DynamicObject) -> bool {
        let namespace = &object.metadata.namespace;
        namespace.as_ref().is_some_and(|namespace| self.terminating.contains(namespace))
            || self.bindings.iter().any(|binding| is_deleting(binding) && binding.metadata.namespace == *namespace)
    }

    /// The resources for a pass. `gone` has the uids that the API server has confirmed to be gone.
    pub(super) fn resources(&self, scope: &Scope, gone: HashSet<String>) -> Resources {
        let secret = |object: &Object| {
            let data = manifest::secret(&object.data).ok()?;
            Some(((object.namespace()?, object.name_any()), data))
        };
        Resources {
            source: Source::Cluster { namespace: scope.namespace.clone() },
            settings: self.settings.iter().find(|object| is_the_settings(object, scope)).map(resource),
            destinations: self.destinations.iter().filter(|object| !self.is_leaving(object)).map(resource).collect(),
            secrets: self.secrets.iter().filter_map(secret).collect(),
            unread: self.unread.clone(),
            gone,
        }
    }
}

fn resource<T: DeserializeOwned>(object: &Object) -> Resource<T> {
    let length = |&(field, queue): &(&str, Queue)| Some((queue, object.data["status"][field].as_u64()?));
    Resource {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        deleting: is_deleting(object),
        spec: manifest::spec(&object.data),
        last_lengths: LENGTH_FIELDS.iter().filter_map(length).collect(),
    }
}

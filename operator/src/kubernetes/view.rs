//! The watched objects at one moment, and the resources that they stand for.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use waystation_crds::content;
use waystation_crds::resource::SETTINGS_NAME;
use waystation_message::Queue;

use super::object::Object;
use super::scope::Scope;
use crate::resources::{Resource, Resources, Source};

/// The fields of a status that hold the length of each queue. The settings' `held` is the endpoint queue's.
const LENGTH_FIELDS: [(&str, Queue); 4] =
    [("queued", Queue::Queue), ("retrying", Queue::Retry), ("deadLetters", Queue::Dead), ("held", Queue::Queue)];

#[derive(Default)]
pub(super) struct View {
    /// The oldest comes first.
    pub destinations: Vec<Arc<Object>>,
    pub settings: Vec<Arc<Object>>,
    pub bindings: Vec<Arc<Object>>,
    pub secrets: Vec<Arc<Object>>,
    pub services: Vec<Arc<Object>>,
    /// The namespaces that could not be read.
    pub unread: HashSet<String>,
    /// The namespaces that are being deleted.
    pub terminating: HashSet<String>,
}

pub(super) fn is_deleting(object: &Object) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(super) fn is_the_settings(object: &Object, scope: &Scope) -> bool {
    object.name_any() == SETTINGS_NAME && object.namespace().as_ref() == Some(&scope.namespace)
}

impl View {
    /// Whether an object's namespace is being deleted. Its queues then stay behind as orphans.
    pub(super) fn is_terminating(&self, object: &Object) -> bool {
        object.metadata.namespace.as_ref().is_some_and(|namespace| self.terminating.contains(namespace))
    }

    /// Whether the operator is about to lose its access to an object, and so must not leave a finalizer on it. That
    /// alone removes no destination, since the access may be granted again.
    pub(super) fn is_leaving(&self, object: &Object) -> bool {
        let namespace = &object.metadata.namespace;
        let is_access_ending =
            self.bindings.iter().any(|binding| is_deleting(binding) && binding.metadata.namespace == *namespace);
        // The access is kept for as long as it is not known whether the whole namespace is going.
        let is_unread = namespace.as_ref().is_some_and(|namespace| self.unread.contains(namespace));
        self.is_terminating(object) || (is_access_ending && !is_unread)
    }

    /// The resources for a pass. `gone` has the uids that the API server has confirmed to be gone.
    pub(super) fn resources(&self, scope: &Scope, gone: HashSet<String>) -> Resources {
        let secret = |object: &Arc<Object>| {
            let data = content::secret(&object.content().ok()?).ok()?;
            Some(((object.namespace()?, object.name_any()), data))
        };
        let service = |object: &Arc<Object>| {
            Some((
                (object.namespace()?, object.name_any()),
                Deserialize::deserialize(&object.content().ok()?["spec"]).ok()?,
            ))
        };
        Resources {
            source: Source::Cluster { namespace: scope.namespace.clone() },
            settings: self.settings.iter().find(|object| is_the_settings(object, scope)).map(resource),
            destinations: self
                .destinations
                .iter()
                .filter(|object| !self.is_terminating(object))
                .map(resource)
                .collect(),
            secrets: self.secrets.iter().filter_map(secret).collect(),
            services: self.services.iter().filter_map(service).collect(),
            unread: self.unread.clone(),
            gone,
        }
    }
}

fn resource<T: DeserializeOwned>(object: &Arc<Object>) -> Resource<T> {
    let status = object.status();
    let length = |&(field, queue): &(&str, Queue)| Some((queue, status[field].as_u64()?));
    Resource {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        deleting: is_deleting(object),
        spec: object.content().and_then(|document| content::spec(&document)).map(Arc::new),
        last_lengths: LENGTH_FIELDS.iter().filter_map(length).collect(),
        last_id: status["id"].as_str().map(String::from),
    }
}

//! One destination in the published config. Each is read by itself, so one from a later version spoils no other.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use waystation_crds::Invalid;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::resource::{CriterionSpec, DestinationSpec};
use waystation_message::{DestinationId, Timestamp};

use super::seal::Sealed;
use crate::report::Disabled;

/// The URL of a destination to which nothing is ever sent. The name is reserved, and never resolves.
const NOWHERE: &str = "http://nowhere.invalid/";

/// The fields of a spec that say how messages are queued.
const QUEUEING_FIELDS: [&str; 4] = ["id", "durable", "storage", "ordering"];

/// A destination that has queues.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    /// The resource's namespace.
    pub namespace: String,
    /// The resource's name.
    pub name: String,
    /// The resource's uid.
    pub uid: String,
    /// The last good spec. Its URL has no user, password or query. It is large, so clones share it.
    pub spec: Arc<DestinationSpec>,
    /// [`crate::Credentials`], sealed for the dispatcher.
    pub credentials: Option<Sealed>,
    /// For a tenant's `serviceRef`, the addresses of that Service.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub service_addresses: Vec<std::net::IpAddr>,
    /// Why nothing may be sent.
    pub withheld: Option<String>,
    /// It gets no new messages.
    pub draining: bool,
    /// The generation in which this entry last changed.
    pub since: u64,
    /// When its URL, the form of its requests or its credentials last changed.
    pub retargeted: Timestamp,
    /// Since when it has had its URL, if its spec asks for it to be disabled. A change of this ends its being so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addressed: Option<Timestamp>,
    /// Its owner has disabled it, so its new copies are dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<Disabled>,
    /// Present if this version cannot read the entry whole. `spec` is then a stand-in that is good only for queueing.
    #[serde(skip)]
    pub not_understood: Option<NotUnderstood>,
}

/// A part of the config that a later version wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct NotUnderstood {
    /// What this version could not read.
    pub cause: String,
    /// The entry as it was stored, so that this version can write it back whole.
    stored: Value,
}

/// A Destination that has no queues. The pods count the messages that it misses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Queueless {
    /// Its name in metrics and status.
    pub id: String,
    /// The resource's uid.
    pub uid: String,
    /// The resource's namespace, if that is a tenant. It then misses only the messages that the tenant is offered.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its filter, if that is valid. Without one, every message counts.
    pub include: Option<Vec<CriterionSpec>>,
    /// The other half of its filter.
    pub exclude: Option<Vec<CriterionSpec>>,
}

/// Reads a value, and fails on any field that this version does not know.
pub(super) fn read_whole<T: DeserializeOwned>(stored: &Value) -> Result<T, String> {
    let mut unknown = None;
    let read = serde_ignored::deserialize(stored, |path| _ = unknown.get_or_insert_with(|| path.to_string()));
    match unknown {
        Some(field) => Err(format!("the field {field} is unknown")),
        None => read.map_err(|error| error.to_string()),
    }
}

impl Entry {
    /// The destination's id.
    pub fn id(&self) -> Option<DestinationId> {
        DestinationConfig::id_of(&self.name, &self.spec).ok()
    }

    /// Validates the spec, and fills in its defaults. If the spec is not valid in this version, the entry becomes a
    /// stand-in. So this fails only for an entry that has no id.
    pub fn compile(&mut self, settings: &Settings) -> Result<DestinationConfig, Invalid> {
        let compile = |entry: &Self| DestinationConfig::compile(&entry.namespace, &entry.name, &entry.spec, settings);
        compile(self).or_else(|invalid| {
            *self = Self::stand_in(self.write(), invalid.to_string());
            compile(self)
        })
    }

    pub(super) fn read(mut stored: Value) -> Self {
        // Release 0.2 stored this field, which says nothing that the spec does not.
        stored.as_object_mut().map(|fields| fields.remove("level"));
        read_whole(&stored).unwrap_or_else(|cause| Self::stand_in(stored, cause))
    }

    pub(super) fn write(&self) -> Value {
        let Some(NotUnderstood { stored, .. }) = &self.not_understood else { return json!(self) };
        let mut stored = stored.clone();
        stored["draining"] = json!(self.draining);
        stored["since"] = json!(self.since);
        stored
    }

    /// An entry that takes every message, sends none, and never deletes any.
    fn stand_in(stored: Value, cause: String) -> Self {
        let text = |field: &str| stored[field].as_str().unwrap_or_default().to_owned();
        let mut entry = Self {
            namespace: text("namespace"),
            name: text("name"),
            uid: text("uid"),
            draining: stored["draining"] == true,
            since: stored["since"].as_u64().unwrap_or_default(),
            ..Self::default()
        };
        let usable = |spec: &Value| {
            let spec = DestinationSpec::deserialize(spec).ok()?;
            DestinationConfig::compile("default", "stand-in", &spec, &Settings::default()).is_ok().then_some(spec)
        };
        let mut spec = json!({"url": NOWHERE});
        for field in QUEUEING_FIELDS {
            let Some(given) = stored["spec"].get(field) else { continue };
            let mut with_field = spec.clone();
            with_field[field] = given.clone();
            if usable(&with_field).is_some() {
                spec = with_field;
            } else if field == "ordering" {
                // One key for all messages keeps whatever order was asked for.
                spec[field] = json!({});
            }
        }
        entry.spec = usable(&spec).unwrap_or_default().into();
        entry.not_understood = Some(NotUnderstood { cause, stored });
        entry
    }
}

impl Queueless {
    /// A config that has this destination's filter, or else one that matches every message.
    pub fn compile(&self, settings: &Settings) -> Option<DestinationConfig> {
        let everything = DestinationSpec { url: Some(NOWHERE.into()), ..DestinationSpec::default() };
        let filtered =
            DestinationSpec { include: self.include.clone(), exclude: self.exclude.clone(), ..everything.clone() };
        // An empty namespace is a trusted one, which `*` must not cover.
        let trusting = Settings::default();
        let settings = if self.namespace.is_empty() { &trusting } else { settings };
        let compile = |spec| DestinationConfig::compile(&self.namespace, "queueless", spec, settings).ok();
        [filtered, everything].iter().find_map(compile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(spec: Value) -> Value {
        json!({"namespace": "n", "name": "d", "uid": "u", "spec": spec, "draining": false, "since": 7})
    }

    #[test]
    fn an_entry_from_a_later_version_still_queues_and_is_written_back_whole() {
        let later = [
            stored(json!({"id": "X", "url": "http://h", "include": [{"cel": "false"}], "later": 1})),
            stored(json!({"id": "X", "url": "http://h", "deletionPolicy": "Later", "storage": {"whenFull": "Later"}})),
        ];
        for stored in later {
            let mut entry = Entry::read(stored.clone());
            assert!(entry.not_understood.is_some(), "{stored}");
            assert_eq!(entry.compile(&Settings::default()).unwrap().id.as_str(), "X");
            assert_eq!(entry.spec.include, None);
            assert_eq!(entry.write(), stored);
        }
    }

    #[test]
    fn a_stand_in_keeps_the_order_even_if_it_cannot_read_the_key() {
        let ordering =
            |key| Entry::read(stored(json!({"later": 1, "ordering": {"key": [key]}}))).spec.ordering.clone().unwrap();
        assert_eq!(ordering(json!({"header": "K"})).key.len(), 1);
        assert_eq!(ordering(json!({"later": "K"})).key.len(), 0);
    }
}

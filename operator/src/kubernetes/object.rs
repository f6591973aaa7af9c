//! An object of any kind, as the operator keeps it.

use std::borrow::Cow;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;
use serde_json::Value;
use waystation_crds::Invalid;

/// An untyped object, so that one that cannot be read never hides the others.
///
/// A tree of JSON takes ten times the memory of its text, so all but the metadata is kept as text.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "DynamicObject")]
pub(super) struct Object {
    pub metadata: ObjectMeta,
    content: Box<str>,
    status: Box<str>,
}

impl Object {
    /// Its fields, but for its kind, its metadata and its status. They fail to parse only if one has a name that
    /// serde_json reserves.
    pub(super) fn content(&self) -> Result<Value, Invalid> {
        serde_json::from_str(&self.content).map_err(|error| Invalid::new("spec", format!("cannot be read: {error}")))
    }

    /// Its status, which is null if it has none.
    pub(super) fn status(&self) -> Value {
        parse_status(&self.status)
    }
}

/// Reads a status that was kept as text. Its schema has no free names, so that cannot fail.
pub(super) fn parse_status(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

impl From<DynamicObject> for Object {
    fn from(DynamicObject { metadata, mut data, .. }: DynamicObject) -> Self {
        let status = data.as_object_mut().and_then(|fields| fields.remove("status")).unwrap_or_default();
        Self {
            metadata: ObjectMeta { managed_fields: None, annotations: None, labels: None, ..metadata },
            content: data.to_string().into(),
            status: status.to_string().into(),
        }
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn watched(spec: &Value) -> Object {
        let sent = json!({"kind": "Destination", "metadata": {"name": "a"}, "spec": spec, "status": {"queued": 3}});
        serde_json::from_str(&sent.to_string()).unwrap()
    }

    #[test]
    fn an_object_gives_back_its_content_and_its_status() {
        let spec = json!({"url": "http://h", "rateLimit": 0.1});

        let object = watched(&spec);

        assert_eq!((object.content().unwrap(), object.status()), (json!({"spec": spec}), json!({"queued": 3})));
    }

    #[test]
    fn content_that_parses_only_once_is_invalid_and_keeps_its_status() {
        let key = "$serde_json::private::RawValue";

        let object = watched(&json!({"request": {"json": {key: format!(r#"{{"a": 1, "{key}": 1}}"#)}}}));

        assert!(object.content().unwrap_err().to_string().starts_with("spec: cannot be read"));
        assert_eq!(object.status()["queued"], 3);
    }
}

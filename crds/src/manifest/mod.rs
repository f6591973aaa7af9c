//! Resources read from YAML or JSON files.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::invalid::require;
use crate::resource::{API_VERSION, DestinationSpec, SettingsSpec};
use crate::{Invalid, text};

/// The entries of a Secret.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// A resource of a kind that the hub reads. One whose content is wrong still has a name, so that it is not taken
/// for removed.
pub struct Manifest {
    pub namespace: String,
    pub name: String,
    pub content: Content,
}

pub enum Content {
    Settings(Box<Result<SettingsSpec, Invalid>>),
    Destination(Box<Result<DestinationSpec, Invalid>>),
    Secret(Result<SecretData, Invalid>),
}

impl Manifest {
    pub fn kind(&self) -> &'static str {
        match self.content {
            Content::Settings(_) => "DispatchSettings",
            Content::Destination(_) => "Destination",
            Content::Secret(_) => "Secret",
        }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name)
    }
}

/// Reads one file. Kinds that belong to others, such as a Service, are passed over.
pub fn parse(bytes: &[u8]) -> Result<Vec<Manifest>, String> {
    let (text, undecodable) = text::decode(bytes);
    if let Some(encoding) = undecodable {
        let line = text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1;
        return Err(format!("line {line} is not valid {encoding}: save the file as UTF-8"));
    }
    let mut manifests = Vec::new();
    for (n, document) in serde_yaml::Deserializer::from_str(&text).enumerate() {
        let mut document = serde_yaml::Value::deserialize(document).map_err(|e| format!("not valid YAML: {e}"))?;
        document.apply_merge().map_err(|error| format!("not valid YAML: {error}"))?;
        let in_document = |cause: &dyn fmt::Display| format!("document {}: {cause}", n + 1);
        let document = serde_json::to_value(document).map_err(|error| in_document(&error))?;
        read(&document, &mut manifests).map_err(|invalid| in_document(&invalid))?;
    }
    Ok(manifests)
}

fn read(document: &Value, manifests: &mut Vec<Manifest>) -> Result<(), Invalid> {
    if document.is_null() {
        return Ok(());
    }
    let string =
        |field, value: &Value| value.as_str().map(String::from).ok_or_else(|| Invalid::new(field, "is required"));
    let (kind, version) = (string("kind", &document["kind"])?, string("apiVersion", &document["apiVersion"])?);
    let content = match (version.as_str(), kind.as_str()) {
        ("v1", "List") => {
            return document["items"].as_array().into_iter().flatten().try_for_each(|item| read(item, manifests));
        }
        ("v1", "Secret") => Content::Secret(secret(document)),
        (API_VERSION, "Destination") => Content::Destination(Box::new(spec(document))),
        (API_VERSION, "DispatchSettings") => Content::Settings(Box::new(spec(document))),
        (API_VERSION, _) => {
            return Err(Invalid::new("kind", format!("{kind:?} is not Destination or DispatchSettings")));
        }
        _ if version.starts_with("waystation") || kind == "Destination" || kind == "DispatchSettings" => {
            return Err(Invalid::new("apiVersion", format!("is {version:?}, and must be {API_VERSION}")));
        }
        _ => return Ok(()),
    };
    let name = string("metadata.name", &document["metadata"]["name"])?;
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    let cause = format_args!("{name:?} must be lower-case letters, digits, `-` and `.`; spec.id may be any text");
    require(name.len() <= 253 && name.split('.').all(is_label), "metadata.name", cause)?;
    let namespace = document["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
    require(is_label(&namespace), "metadata.namespace", "must be lower-case letters, digits and `-`")?;
    manifests.push(Manifest { namespace, name, content });
    Ok(())
}

/// The spec of a resource. A field that this version does not know is an error, and is never ignored.
pub fn spec<T: DeserializeOwned>(document: &Value) -> Result<T, Invalid> {
    for key in document.as_object().into_iter().flat_map(|object| object.keys()) {
        require(["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str()), key, "unknown field")?;
    }
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| _ = unknown.get_or_insert_with(|| field_name(&path));
    let empty = Value::Object(Default::default());
    let given = if document["spec"].is_null() { &empty } else { &document["spec"] };
    let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(given, &mut note)).map_err(|error| {
        let field = error.path().to_string();
        let mut cause = error.inner().to_string();
        // What stands where a reference to a Secret should may be the secret itself.
        if ["auth", "signing", "tls", "ingest.senders"].iter().any(|part| field.starts_with(part))
            && let Some((_, expected)) = cause.rsplit_once(", expected ")
        {
            cause = format!("expected {expected}");
        }
        let hint = if cause.ends_with("expected a string") { ": put the value in quotes" } else { "" };
        Invalid::new(field.trim_start_matches('.'), format!("{cause}{hint}")).under("spec")
    });
    unknown.map_or(spec, |field| Err(Invalid::new(field, "unknown field")))
}

fn field_name(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => "spec".into(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_name(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_name(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_name(parent),
    }
}

/// The entries of a Secret. No error repeats a value.
pub fn secret(document: &Value) -> Result<SecretData, Invalid> {
    let mut data = SecretData::new();
    for part in ["data", "stringData"] {
        require(document[part].is_null() || document[part].is_object(), part, "must be a mapping of keys to values")?;
        for (key, value) in document[part].as_object().into_iter().flatten() {
            let invalid = |cause| Invalid::new(format!("{part}.{key}"), cause);
            let text = value.as_str().ok_or_else(|| invalid("must be text: put the value in quotes"))?;
            let bytes = match part {
                "data" => {
                    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| invalid("is not base64"))?
                }
                _ => text.into(),
            };
            data.insert(key.clone(), bytes);
        }
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(spec: &str) -> String {
        let yaml = format!("apiVersion: {API_VERSION}\nkind: Destination\nmetadata: {{name: d}}\nspec: {spec}");
        match parse(yaml.as_bytes()).unwrap().remove(0).content {
            Content::Destination(spec) => spec.unwrap_err().to_string(),
            _ => unreachable!(),
        }
    }

    #[test]
    fn a_misspelt_or_mistyped_field_is_named() {
        assert_eq!(error("{include: [{compny: a}]}"), "spec.include[0].compny: unknown field");
        assert_eq!(
            error("{include: [{company: {CAFEBABE-0000}}]}"),
            "spec.include[0].company: invalid type: map, expected a string: put the value in quotes"
        );
    }

    #[test]
    fn a_misplaced_credential_is_not_repeated() {
        assert_eq!(error("{auth: {bearer: hunter2}}"), "spec.auth.bearer: expected struct BearerAuth");
    }

    #[test]
    fn other_kinds_are_passed_over_and_near_misses_are_not() {
        assert!(parse(b"---\n# nothing\n---\n{apiVersion: v1, kind: Service}").unwrap().is_empty());
        assert!(parse(b"{apiVersion: waystation.dev/v1, kind: Destination}").err().unwrap().contains("v1alpha1"));
    }
}

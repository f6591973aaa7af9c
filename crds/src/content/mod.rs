//! Reads what is in one resource, whether it came from a file or from the API server.

mod unknown;

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Invalid;
use crate::invalid::require;

/// The parts of a spec that refer to Secrets. A wrong value there may be the secret itself, so no error repeats it.
const CREDENTIAL_FIELDS: [&str; 5] = ["auth", "urlSecretRef", "signing", "tls", "ingest.senders"];

/// serde_json takes the value of a key that starts like this for JSON, and parses it each time that the map is read.
const RESERVED_KEY: &str = "$serde_json::private::";

/// The entries of a Secret.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// Reads the spec of a resource. A field that this version does not know is an error, and is never ignored.
pub fn spec<T: DeserializeOwned>(document: &Value) -> Result<T, Invalid> {
    for key in document.as_object().into_iter().flat_map(|object| object.keys()) {
        unknown::check_top_level(key)?;
    }
    let empty = Value::Object(serde_json::Map::new());
    let given = if document["spec"].is_null() { &empty } else { &document["spec"] };
    // Pods could not read a config that had such a key, or would read another spec than the one that was checked.
    require(!has_reserved_key(given), "spec", format!("no key may start with {RESERVED_KEY}"))?;
    let mut first_unknown = None;
    let mut note_unknown = |path: serde_ignored::Path<'_>| {
        first_unknown.get_or_insert_with(|| unknown::in_spec(&document["kind"], &path));
    };
    let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(given, &mut note_unknown));
    // A misspelt field also makes a required one missing, and the misspelling is the better thing to report.
    match first_unknown {
        Some(invalid) => Err(invalid),
        None => spec.map_err(|error| wrong_value(&error)),
    }
}

fn has_reserved_key(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| key.starts_with(RESERVED_KEY) || has_reserved_key(value))
        }
        Value::Array(items) => items.iter().any(has_reserved_key),
        _ => false,
    }
}

fn wrong_value(error: &serde_path_to_error::Error<serde_json::Error>) -> Invalid {
    let field = error.path().to_string();
    let mut cause = error.inner().to_string();
    if CREDENTIAL_FIELDS.iter().any(|part| field.starts_with(part))
        && let Some((_, expected)) = cause.rsplit_once(", expected ")
    {
        cause = format!("expected {expected}");
    }
    let hint = if cause.ends_with("expected a string") { ": put the value in quotes" } else { "" };
    Invalid::new(field.trim_start_matches('.'), format!("{cause}{hint}")).under("spec")
}

/// Reads the entries of a Secret. No error repeats a value.
pub fn secret(document: &Value) -> Result<SecretData, Invalid> {
    let mut data = SecretData::new();
    for part in ["data", "stringData"] {
        require(document[part].is_null() || document[part].is_object(), part, "must be a mapping of keys to values")?;
        for (key, value) in document[part].as_object().into_iter().flatten() {
            let invalid = |cause| Invalid::new(format!("{part}.{key}"), cause);
            let text = value.as_str().ok_or_else(|| invalid("must be text: put the value in quotes"))?;
            let bytes = match part {
                "data" => {
                    let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                    decoded.map_err(|_quotes_the_secret| invalid("is not base64"))?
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
    use serde_json::json;

    use super::*;
    use crate::resource::DestinationSpec;

    #[test]
    fn a_key_that_would_make_the_published_config_unreadable_is_refused() {
        let reserved = json!({"$serde_json::private::RawValue": "x"});
        for request in [json!({"form": reserved}), json!({"json": {"items": [reserved]}})] {
            let read = spec::<DestinationSpec>(&json!({"spec": {"url": "http://h", "request": request}}));

            assert_eq!(read.unwrap_err().to_string(), "spec: no key may start with $serde_json::private::");
        }
    }
}

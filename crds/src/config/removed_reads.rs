//! Finding the places where a spec reads a header that ingest removes, and so never finds it.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::header_list::HeaderList;
use super::sender_headers::why_removed;
use crate::resource::{DestinationSpec, SettingsSpec};

/// The ways in which CEL names a header: `headers['name']`, `headers.name` and `'name' in headers`.
static IN_CEL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"\bheaders(?:\[\??\s*['"]([^'"]+)['"]|\.\??([[:word:]]+))|['"]([^'"]+)['"]\s+in\s+headers\b"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// The fields that name a header for another purpose than to read it from a stored message.
const NO_READS: [&str; 6] = ["auth", "token", "hmac", "removeHeaders", "successWhen", "batch"];

/// A field that reads a header which ingest removes.
pub struct RemovedRead {
    /// The header's name, in lower case.
    pub header: String,
    field: String,
    why: &'static str,
}

impl fmt::Display for RemovedRead {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: reads the header {}, which ingest removes: {}", self.field, self.header, self.why)
    }
}

/// Each read of a removed header in a Destination. `kept` is `ingest.keepHeaders`.
pub fn in_destination(spec: &DestinationSpec, kept: &HeaderList) -> Vec<RemovedRead> {
    find(&json!(spec), "spec", kept)
}

/// Each read of a removed header in the settings.
pub fn in_settings(spec: &SettingsSpec, kept: &HeaderList) -> Vec<RemovedRead> {
    find(&json!(spec), "spec", kept)
}

fn find(value: &Value, field: &str, kept: &HeaderList) -> Vec<RemovedRead> {
    let names = match value {
        Value::Object(members) => {
            let members = members.iter().filter(|(name, _)| !NO_READS.contains(&name.as_str()));
            return members.flat_map(|(name, member)| find(member, &format!("{field}.{name}"), kept)).collect();
        }
        Value::Array(items) => {
            return (0..).zip(items).flat_map(|(index, item)| find(item, &format!("{field}[{index}]"), kept)).collect();
        }
        Value::String(text) if field.ends_with(".header") || field.contains(".forwardHeaders[") => vec![text.as_str()],
        Value::String(text) => IN_CEL
            .captures_iter(text)
            .filter_map(|found| found.iter().skip(1).flatten().next())
            .map(|name| name.as_str())
            .collect(),
        _ => Vec::new(),
    };
    let removed = |name: &str| {
        let is_added_later = name.to_ascii_lowercase().starts_with("waystation-") && field.contains(".forwardHeaders[");
        let why = why_removed(&name.parse().ok()?, kept).filter(|_| !is_added_later)?;
        Some(RemovedRead { header: name.to_ascii_lowercase(), field: field.into(), why })
    };
    names.into_iter().filter_map(removed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_found_in_a_filter_a_source_and_a_template_unless_the_header_is_kept() {
        let spec = r#"
            auth: {header: {name: X-Api-Key, secretRef: {name: a, key: b}}}
            include: [{cel: "headers['x-kind'] == 'x-api-key'"}, {cel: "'x-api-key' in headers || has(headers.cookie)"}]
            ordering: {key: [{header: X-Api-Key}]}
            request: {text: '${headers[?"X-Token"]}', forwardHeaders: [Waystation-Path], removeHeaders: [X-Token]}
        "#;
        let fields = |kept: &[String]| {
            let found = in_destination(&serde_yaml::from_str(spec).unwrap(), &HeaderList::kept(kept).unwrap());
            let mut fields =
                Vec::from_iter(found.iter().map(|read| read.to_string().split(':').next().unwrap().to_owned()));
            fields.sort();
            fields
        };
        assert_eq!(
            fields(&[]),
            ["spec.include[1].cel", "spec.include[1].cel", "spec.ordering.key[0].header", "spec.request.text"]
        );
        assert_eq!(fields(&["X-*".into()]), ["spec.include[1].cel"]);
    }
}

//! The attributes of a CloudEvent, by the CloudEvents HTTP binding.
//!
//! In binary mode the attributes are `ce-` headers, and the body is the event's data. In structured mode the body is
//! a JSON object that holds both.

use std::collections::HashMap;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;

use crate::body::document::{Json, TooManyValues};
use crate::request::header_text;

/// The members of a structured event that are not attributes.
const DATA_MEMBERS: [&str; 2] = ["data", "data_base64"];

/// Whether the headers carry a CloudEvent. Such a message has content even if it has no body.
pub fn is_binary_cloud_event(headers: &HeaderMap) -> bool {
    headers.contains_key("ce-specversion")
}

/// An event's attributes, as text in both modes. A message that is not an event has none.
///
/// `json` gives the body, and is called only if the event may be structured.
pub(crate) fn attributes<'a>(
    headers: &HeaderMap,
    json: impl FnOnce() -> Option<&'a Json<'a>>,
) -> Result<HashMap<String, String>, TooManyValues> {
    let content_type = headers.get(CONTENT_TYPE).map(|value| header_text(value.as_bytes()));
    let is_structured_type = |name: &str| name.to_ascii_lowercase().starts_with("application/cloudevents");
    if is_binary_cloud_event(headers) && !content_type.as_deref().is_some_and(is_structured_type) {
        let mut attributes = binary_attributes(headers);
        if let Some(content_type) = content_type {
            attributes.insert("datacontenttype".into(), content_type.into_owned());
        }
        return Ok(attributes);
    }
    let Some(json) = json() else { return Ok(HashMap::new()) };
    let members = json.scalar_members(&DATA_MEMBERS)?;
    Ok(if members.contains_key("specversion") { members } else { HashMap::new() })
}

fn binary_attributes(headers: &HeaderMap) -> HashMap<String, String> {
    let mut attributes = HashMap::new();
    for (header, value) in headers {
        if let Some(name) = header.as_str().strip_prefix("ce-") {
            attributes.entry(name.to_owned()).or_insert_with(|| decode(&header_text(value.as_bytes())));
        }
    }
    attributes
}

/// The binding has a receiver undo HTTP's quoting first, and then one round of percent-encoding.
fn decode(value: &str) -> String {
    let Some(quoted) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return percent_decode_str(value).decode_utf8_lossy().into_owned();
    };
    let mut unquoted = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        unquoted.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    percent_decode_str(&unquoted).decode_utf8_lossy().into_owned()
}

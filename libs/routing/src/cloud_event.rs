//! The attributes of a CloudEvent, by the CloudEvents HTTP binding.
//!
//! In binary mode the attributes are `ce-` headers, and the body is the event's data. In structured mode the body is
//! a JSON object that holds both.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;

use crate::body::Unreadable;
use crate::body::document::Json;
use crate::body::form::Field;
use crate::request::header_text;

/// The members of a structured event that are not attributes.
const DATA_MEMBERS: [&str; 2] = ["data", "data_base64"];

/// Whether the headers carry a CloudEvent. Such a message has content even if it has no body.
pub fn is_binary_cloud_event(headers: &HeaderMap) -> bool {
    headers.contains_key("ce-specversion")
}

/// An event's attributes, as text in both modes. A message that is not an event has none. Of two attributes with one
/// name, the first counts.
///
/// `json` gives the body, and is called only if the event may be structured.
pub(crate) fn attributes<'a>(
    headers: &'a HeaderMap,
    json: impl FnOnce() -> Result<Option<Json<'a>>, Unreadable>,
) -> Result<Vec<Field<'a>>, Unreadable> {
    let content_type = headers.get(CONTENT_TYPE).map(|value| header_text(value.as_bytes()));
    let is_structured_type = |name: &str| name.to_ascii_lowercase().starts_with("application/cloudevents");
    if is_binary_cloud_event(headers) && !content_type.as_deref().is_some_and(is_structured_type) {
        let content_type = content_type.map(|value| Field { name: "datacontenttype".into(), value: Ok(value) });
        return Ok(content_type.into_iter().chain(binary_attributes(headers)).collect());
    }
    let Some(json) = json()? else { return Ok(Vec::new()) };
    let mut members = json.scalar_members(&DATA_MEMBERS)?;
    // In JSON, the last member of a name counts.
    members.reverse();
    Ok(if members.iter().any(|member| member.name == "specversion") { members } else { Vec::new() })
}

fn binary_attributes(headers: &HeaderMap) -> impl Iterator<Item = Field<'_>> {
    headers.iter().filter_map(|(header, value)| {
        let name = header.as_str().strip_prefix("ce-")?.into();
        Some(Field { name, value: decode(&header_text(value.as_bytes())).map(Cow::Owned) })
    })
}

/// The binding has a receiver undo HTTP's quoting first, and then one round of percent-encoding.
fn decode(value: &str) -> Result<String, Unreadable> {
    let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map(without_backslashes);
    let decoded = percent_decode_str(unquoted.as_deref().unwrap_or(value)).decode_utf8();
    decoded.map(String::from).or(Err(Unreadable::Malformed("UTF-8")))
}

fn without_backslashes(quoted: &str) -> String {
    let mut unquoted = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        unquoted.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    unquoted
}

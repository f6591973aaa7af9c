//! Dividing one body into items, each of which becomes a message.

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};

use super::document::Json;
use super::media_type::{Claim, MediaType};
use super::{Body, Unreadable, inflate, is_about_body};
use crate::field_path::Path;
use crate::request::Request;
use crate::text::unmarked_utf_16;

/// The most items in one request.
pub const MAX_ITEMS: usize = 10_000;
/// Each item is stored with the request's headers, so a small request could otherwise take a great deal of disk.
const MAX_REPEATED_HEAD_BYTES: usize = 32 << 20;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// How a sender's bodies are divided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Split {
    /// Each line that is not blank is an item.
    Lines,
    /// Each element of the JSON array at this pointer is an item.
    Array(String),
}

/// A body that has been divided.
pub struct Items {
    /// The request's headers, as they are true of one item.
    pub headers: HeaderMap,
    /// Each item's bytes.
    pub bodies: Vec<Bytes>,
}

/// Why a body cannot be divided. No text quotes the message.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SplitError {
    /// Its compression or its charset cannot be undone.
    #[error("{0}")]
    Unreadable(String),
    /// An array is wanted, and the body is not JSON.
    #[error("the body is not one JSON value")]
    NotJson,
    /// There is no array at this pointer.
    #[error("the body {}", if .0.is_empty() { "is not an array".into() } else { format!("does not have one array at {}", .0) })]
    NoArray(String),
    /// It has more than [`MAX_ITEMS`].
    #[error("the body has more than 10,000 items")]
    TooManyItems,
    /// The path and the headers are too large to be repeated so often.
    #[error("each item is stored with the path and the headers, and together those would take more than 32 MiB")]
    HeadTooLarge,
}

impl From<Unreadable> for SplitError {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable.to_string())
    }
}

impl Split {
    /// Divides the body of a request to `target`. Compression is undone first.
    pub fn items(&self, target: &str, headers: &HeaderMap, body: &Bytes) -> Result<Items, SplitError> {
        let (bodies, content_type) = match self {
            Self::Lines => lines(headers, body)?,
            Self::Array(pointer) => (elements(pointer, headers, body)?, Some(JSON)),
        };
        let kept = headers.iter().filter(|(name, _)| !is_about_body(name));
        let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        if let Some(content_type) = content_type {
            headers.insert(CONTENT_TYPE, content_type);
        }
        let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if bodies.len() > MAX_ITEMS {
            Err(SplitError::TooManyItems)
        } else if bodies.len() * (target.len() + header_bytes) > MAX_REPEATED_HEAD_BYTES {
            Err(SplitError::HeadTooLarge)
        } else {
            Ok(Items { headers, bodies })
        }
    }
}

fn elements(pointer: &str, headers: &HeaderMap, body: &Bytes) -> Result<Vec<Bytes>, SplitError> {
    let body = Body::read(&Request::with_only(headers, body));
    let json = Json::parse(body.whole_text()?).ok_or(SplitError::NotJson)?;
    let path = Path::from_json_pointer(pointer);
    let elements = json.elements_at(&path).ok_or_else(|| SplitError::NoArray(pointer.into()))?;
    Ok(elements.take(MAX_ITEMS + 1).map(|element| Bytes::copy_from_slice(element.as_bytes())).collect())
}

/// The lines, and their content type if that is not the body's. They need not be valid text, as a log's often are not.
fn lines(headers: &HeaderMap, body: &Bytes) -> Result<(Vec<Bytes>, Option<HeaderValue>), Unreadable> {
    let media_type = MediaType::of(headers);
    let is_json = media_type.claim() == Claim::Json;
    let bytes = match inflate::inflate(headers, body)? {
        Cow::Borrowed(_) => body.clone(),
        Cow::Owned(inflated) => inflated.into(),
    };
    let declared = unmarked_utf_16(&bytes).or(media_type.charset()?);
    let (charset, start) = Encoding::for_bom(&bytes).map_or((declared, 0), |(marked, length)| (Some(marked), length));
    let (text, content_type) = match charset {
        // In UTF-16 the byte of a line feed can be half of another character.
        Some(wide) if wide == UTF_16LE || wide == UTF_16BE => {
            let text = wide.decode_without_bom_handling_and_without_replacement(&bytes[start..]);
            let text = text.ok_or(Unreadable::Malformed(wide.name()))?;
            (text.into_owned().into(), Some(if is_json { JSON } else { TEXT }))
        }
        Some(charset) if is_json => {
            (bytes.slice(start..), format!("application/json; charset={}", charset.name()).try_into().ok())
        }
        _ => (bytes.slice(start..), is_json.then_some(JSON)),
    };
    let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let lines = lines.map(|line| text.slice_ref(line.strip_suffix(b"\r").unwrap_or(line)));
    Ok((lines.take(MAX_ITEMS + 1).collect(), content_type))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn split(split: &Split, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Result<Items, SplitError> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        split.items("/", &headers, &body.into())
    }

    fn at(pointer: &str) -> Split {
        Split::Array(pointer.into())
    }

    #[test]
    fn elements_keep_their_bytes() {
        let body = "\u{feff}{\"a\": [0, {\"b/c\": [ {\"z\": 1.10,\n \"a\": 1e999} , \"\\ud83d],\",[]\r\n]}]}\n";
        let items = split(&at("/a/1/b~1c"), &[], body).unwrap();
        assert_eq!(items.bodies, ["{\"z\": 1.10,\n \"a\": 1e999}", r#""\ud83d],""#, "[]"]);
        assert_eq!(items.headers[CONTENT_TYPE], "application/json");
    }

    #[test]
    fn a_body_of_another_shape_is_refused_whole() {
        for (pointer, body, cause) in [
            ("", "{}", "the body is not an array"),
            ("", "[1, 2", "the body is not one JSON value"),
            ("", "[1] [2]", "the body is not one JSON value"),
            ("/a", r#"{"a": null}"#, "the body does not have one array at /a"),
            ("/a", r#"{"a": [1], "a": [2]}"#, "the body does not have one array at /a"),
        ] {
            assert_eq!(split(&at(pointer), &[], body).err().unwrap().to_string(), cause, "{body}");
        }
    }

    #[test]
    fn lines_are_never_cut_from_bytes_that_are_not_their_text() {
        assert_eq!(split(&Split::Lines, &[], &b"a\0\n\0b\0\n\0"[..]).unwrap().bodies, ["a", "b"]);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        gzip.write_all(b"a\nb\nc\n").unwrap();
        let whole = gzip.finish().unwrap();
        let cut_short = whole[..whole.len() - 10].to_vec();
        assert!(matches!(split(&Split::Lines, &[], cut_short), Err(SplitError::Unreadable(_))));
    }

    #[test]
    fn lines_are_the_same_however_a_file_was_saved() {
        let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(" \u{10a}\nb\n".as_bytes()).unwrap();
        let plain = [" \u{10a}\nb", " \u{10a}\r\n\r\n \t\nb\r\n", "\u{feff} \u{10a}\nb\n"].map(Vec::from);
        for body in plain.into_iter().chain([utf16("\u{feff} \u{10a}\r\nb"), gzip.finish().unwrap()]) {
            assert_eq!(split(&Split::Lines, &[], body).unwrap().bodies, [" \u{10a}", "b"]);
        }
        assert_eq!(split(&Split::Lines, &[], &b"caf\xe9\nb"[..]).unwrap().bodies[0], &b"caf\xe9"[..]);
    }

    #[test]
    fn an_item_has_no_header_that_is_true_only_of_the_whole() {
        let headers = [("content-type", "application/x-ndjson"), ("x-hub-signature", "s"), ("x-a", "1"), ("x-a", "2")];
        let Items { headers, .. } = split(&Split::Lines, &headers, "{}").unwrap();
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| format!("{name} {}", value.to_str().unwrap())));
        assert_eq!(headers, ["content-type application/json", "x-a 1", "x-a 2"]);
    }

    #[test]
    fn the_number_of_items_and_what_they_repeat_are_limited() {
        assert_eq!(split(&Split::Lines, &[], "a\n".repeat(MAX_ITEMS)).unwrap().bodies.len(), MAX_ITEMS);
        let one_more = "a\n".repeat(MAX_ITEMS + 1);
        assert_eq!(split(&Split::Lines, &[], one_more).err(), Some(SplitError::TooManyItems));
        let padded = split(&Split::Lines, &[("x-a", &"a".repeat(4000))], "a\n".repeat(MAX_ITEMS));
        assert_eq!(padded.err(), Some(SplitError::HeadTooLarge));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_array_of_any_texts_gives_them_back(texts: Vec<(String, Vec<String>)>) {
            let elements = Vec::from_iter(texts.iter().map(|text| serde_json::to_string_pretty(text).unwrap()));
            let body = format!(r#"{{"before": [1], "items": [{}]}}"#, elements.join(" ,\n"));
            prop_assert_eq!(split(&at("/items"), &[], body).unwrap().bodies, elements);
        }
    }
}

//! Reading a message's body. The stored bytes are never changed.
//!
//! A [`Body`] is the text that is left once compression and charset have been undone. [`json`] and [`xml`] find the
//! values of field sources in that text, and [`document`] reads it for expressions. Nothing is ever read in a garbled
//! form: what cannot be read is [`Unreadable`].

pub(crate) mod document;
pub(crate) mod form;
mod inflate;
pub(crate) mod json;
pub(crate) mod limits;
mod media_type;
mod multipart;
pub(crate) mod split;
#[cfg(test)]
mod tests;
mod unreadable;
pub(crate) mod xml;

use std::borrow::Cow;
use std::cell::OnceCell;

use document::Json;
use encoding_rs::{Encoding, UTF_8};
use form::Field;
use http::{HeaderMap, HeaderName};
pub(crate) use media_type::Claim;
use media_type::MediaType;
pub(crate) use unreadable::Unreadable;

use crate::request::Request;
use crate::text::{self, Decoded};

/// A body up to this size is parsed in well under a millisecond.
const SMALL_BODY_BYTES: usize = 16 * 1024;

/// The fields in which senders put JSON: GitHub and Slack use the first, and PreEmptive Analytics the second.
const JSON_FIELDS: [&str; 2] = ["payload", "data"];

/// Whether just reading the body could take long enough to hold up other work on the same thread.
pub fn is_slow_to_read(headers: &HeaderMap, body: &[u8]) -> bool {
    body.len() > SMALL_BODY_BYTES || inflate::may_be_compressed(headers, body)
}

/// A body that is one JSON value, in UTF-8 and on one line. All else about it is as it was written.
pub fn json_line(headers: &HeaderMap, body: &[u8]) -> Result<String, String> {
    let body = Body::read(&Request::with_only(headers, body));
    let text = body.whole_text().map_err(|unreadable| unreadable.to_string())?;
    Json::parse(text).ok_or("the body is not one JSON value")?;
    // JSON has no raw line break inside a string.
    Ok(text.trim_ascii().replace(['\n', '\r'], ""))
}

/// Whether a header describes the bytes of the sender's body, and so is untrue of any other body.
pub fn is_about_body(name: &HeaderName) -> bool {
    /// Each sender has its own name for a digest or a signature, such as `Stripe-Signature` or `X-Shopify-Hmac-Sha256`.
    const PROOF_WORDS: [&str; 7] = ["checksum", "digest", "hmac", "sha1", "sha256", "sig", "signature"];
    let name = name.as_str();
    matches!(name, "content-encoding" | "content-md5" | "content-range")
        || name.split(['-', '_']).any(|word| PROOF_WORDS.contains(&word))
}

/// The start of a receiver's answer as text, for people to read. It is inflated to about `limit` bytes at most, and
/// decoded by its charset. Bytes that are not valid become U+FFFD.
pub fn answer_text(headers: &HeaderMap, body: &[u8], limit: usize) -> String {
    let charset = MediaType::of(headers).charset().unwrap_or_default();
    let bytes = inflate::inflate_start(headers, body, limit);
    let text = text::decode_as(&bytes, charset.or_else(|| text::declared_encoding(&bytes))).text;
    // Undeclared UTF-16 has a zero between its letters, which would hide a credential from redaction.
    text.replace('\0', "").trim().into()
}

/// A body as text.
pub(crate) struct Body<'a> {
    /// It has U+FFFD in place of any bytes that were not valid.
    text: Cow<'a, str>,
    /// The name of the charset, if some bytes were not valid in it.
    malformed_in: Option<&'static str>,
    /// Why the body as a whole cannot be read.
    fault: Option<Unreadable>,
    claim: Claim,
    charset: Option<&'static Encoding>,
    /// The fields of a multipart form, which has no text of its own.
    parts: Option<Vec<Field<'static>>>,
    json_place: OnceCell<Result<JsonPlace, Unreadable>>,
}

/// Where the JSON is that expressions call `body`.
enum JsonPlace {
    Nowhere,
    Text,
    Field(String),
}

impl<'a> Body<'a> {
    pub(crate) fn read(request: &Request<'a>) -> Self {
        let media_type = MediaType::of(request.headers);
        let inflated = inflate::inflate(request.headers, request.body);
        let charset = media_type.charset();
        let mut body = Self {
            text: "".into(),
            malformed_in: None,
            fault: None,
            claim: Claim::Nothing,
            charset: charset.unwrap_or_default(),
            parts: None,
            json_place: OnceCell::new(),
        };
        if inflated.as_ref().is_ok_and(|bytes| bytes.is_empty()) {
            return body;
        }
        body.claim = media_type.claim();
        body.fault = inflated.as_ref().err().copied().or(charset.err());
        let bytes = inflated.unwrap_or(request.body.into());
        if body.claim == Claim::Multipart && body.fault.is_none() {
            match multipart::fields(media_type, &bytes) {
                Ok(parts) => return Self { parts: Some(parts), ..body },
                Err(fault) => body.fault = Some(fault),
            }
        }
        let Decoded { text, malformed_in } = match bytes {
            Cow::Borrowed(bytes) => text::decode_body(bytes, body.charset),
            Cow::Owned(bytes) => text::decode_body(&bytes, body.charset).into_owned(),
        };
        let is_meant_as_text =
            || body.claim != Claim::Nothing || body.charset.is_some() || looks_like_a_document(&text);
        let fault = body.fault.or(malformed_in.filter(|_| is_meant_as_text()).map(Unreadable::Malformed));
        Self { text, malformed_in, fault, ..body }
    }

    /// Whether there is nothing in it.
    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.parts.is_none()
    }

    /// The text, even if it has a fault. Whatever is found in it must pass [`Self::intact`].
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The text, if that is all of the body and has lost nothing.
    pub(crate) fn whole_text(&self) -> Result<&str, Unreadable> {
        self.check()?;
        if self.malformed_in.is_some() || self.parts.is_some() { Err(Unreadable::NotText) } else { Ok(&self.text) }
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        let values = self.parts.iter().flatten().filter_map(|part| part.value.as_ref().ok());
        self.text.len() + values.map(|value| value.len()).sum::<usize>()
    }

    /// Fails if the body cannot be read as it is declared.
    pub(crate) fn check(&self) -> Result<(), Unreadable> {
        self.fault.map_or(Ok(()), Err)
    }

    /// Fails if a value that was found in the text may have lost some of its bytes.
    pub(crate) fn intact<'v>(&self, value: Cow<'v, str>) -> Result<Cow<'v, str>, Unreadable> {
        match self.malformed_in {
            Some(charset) if value.contains(char::REPLACEMENT_CHARACTER) => Err(Unreadable::Malformed(charset)),
            _ => Ok(value),
        }
    }

    /// Whether it is a fault that a parser has refused the body. It is none if the body never claimed that format.
    pub(crate) fn is_at_fault(&self, refusal: Unreadable) -> bool {
        match refusal {
            Unreadable::NotJson => self.claim == Claim::Json,
            Unreadable::NotXml => self.claim == Claim::Xml,
            _ => true,
        }
    }

    /// Whether a receiver may find a form's fields in it. One that is declared a form may have JSON or XML before them.
    pub(crate) fn has_form_fields(&self) -> bool {
        self.is_form() || self.is_declared_form()
    }

    fn is_declared_form(&self) -> bool {
        self.claim == Claim::UrlEncoded && self.text.contains('=')
    }

    /// Whether all of it is a form of either kind. curl declares JSON and XML as forms too.
    pub(crate) fn is_form(&self) -> bool {
        self.parts.is_some()
            || ((self.malformed_in.is_none() || self.fault.is_some()) && form::is_form(&self.text))
            || (self.is_declared_form() && !starts_like_json_or_xml(&self.text))
    }

    /// The fields that it has if it is taken for a form, in order.
    pub(crate) fn form_fields(&self) -> impl Iterator<Item = Field<'_>> {
        let parts = self.parts.iter().flatten().map(|Field { name, value }| Field {
            name: Cow::Borrowed(&**name),
            value: value.as_deref().map(Cow::Borrowed).map_err(|unreadable| *unreadable),
        });
        let text = self.text.trim();
        let charset = self.charset.or_else(|| form::own_charset(text)).unwrap_or(UTF_8);
        let checked = form::fields(text, charset)
            .map(|Field { name, value }| Field { name, value: value.and_then(|value| self.intact(value)) });
        parts.chain(checked)
    }

    /// The JSON that is the body, or that a form carries in one of the [`JSON_FIELDS`].
    pub(crate) fn json(&self) -> Result<Option<Json<'_>>, Unreadable> {
        match self.json_place.get_or_init(|| self.find_json()) {
            Ok(JsonPlace::Nowhere) => Ok(None),
            Ok(JsonPlace::Text) => Ok(Some(Json::already_checked(&self.text))),
            Ok(JsonPlace::Field(text)) => Ok(Some(Json::already_checked(text))),
            Err(unreadable) => Err(*unreadable),
        }
    }

    fn find_json(&self) -> Result<JsonPlace, Unreadable> {
        self.check()?;
        if self.malformed_in.is_none() && Json::is_valid(&self.text) {
            return Ok(JsonPlace::Text);
        }
        for wanted in JSON_FIELDS.into_iter().filter(|_| self.is_form()) {
            let Some(field) = self.form_fields().find(|field| field.name == wanted) else { continue };
            let value = field.value?;
            let text = without_byte_order_mark(&value);
            if Json::is_valid(text) {
                return Ok(JsonPlace::Field(text.into()));
            }
        }
        if self.claim == Claim::Json { Err(Unreadable::NotJson) } else { Ok(JsonPlace::Nowhere) }
    }
}

fn starts_like_json_or_xml(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"', '<'])
}

/// Tells JSON, XML or a form in an undeclared charset from binary data, which has control characters.
fn looks_like_a_document(text: &str) -> bool {
    let is_binary = |character: char| character.is_ascii_control() && !character.is_ascii_whitespace();
    (starts_like_json_or_xml(text) || form::is_form(text)) && !text.contains(is_binary)
}

/// Some .NET clients put a byte order mark before the JSON in a form field.
pub(crate) fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

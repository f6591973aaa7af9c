//! What a `Content-Type` claims.

use encoding_rs::{Encoding, UTF_8};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::Unreadable;

/// The kind of content that a media type names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// JSON of any kind, lines of JSON too.
    Json,
    Xml,
    Multipart,
    UrlEncoded,
    Text,
    /// Any other type, or none.
    Nothing,
}

/// The value of a `Content-Type`. Senders are careless with its grammar, so nothing about it is checked.
#[derive(Clone, Copy)]
pub(super) struct MediaType<'a>(pub &'a str);

impl<'a> MediaType<'a> {
    pub(super) fn of(headers: &'a HeaderMap) -> Self {
        Self(headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default())
    }

    pub(super) fn claim(self) -> Claim {
        let name = self.0.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match name.as_str() {
            "multipart/form-data" => Claim::Multipart,
            "application/x-www-form-urlencoded" => Claim::UrlEncoded,
            _ if name.contains("json") => Claim::Json,
            _ if name.ends_with("/xml") || name.ends_with("+xml") => Claim::Xml,
            _ if name.starts_with("text/") => Claim::Text,
            _ => Claim::Nothing,
        }
    }

    pub(super) fn charset(self) -> Result<Option<&'static Encoding>, Unreadable> {
        let mut parameters = self.0.split(';').filter_map(|parameter| parameter.split_once('='));
        let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        charset.map_or(Ok(None), |(_, label)| charset_named(label))
    }
}

/// The charset with this label, unless the label says that there is none.
pub(super) fn charset_named(label: &str) -> Result<Option<&'static Encoding>, Unreadable> {
    match label.trim().trim_matches(['"', '\'']).to_ascii_lowercase().as_str() {
        "" | "binary" => Ok(None),
        // The web reads these as Windows-1252, which would garble the UTF-8 that such senders really write.
        "ascii" | "us-ascii" => Ok(Some(UTF_8)),
        label => Encoding::for_label_no_replacement(label.as_bytes()).map(Some).ok_or(Unreadable::UnknownCharset),
    }
}

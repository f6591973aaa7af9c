//! Turning bytes into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use quick_xml::events::Event;

/// The result of [`decode`].
#[derive(Debug, PartialEq, Eq)]
pub struct Decoded<'a> {
    /// The text, with U+FFFD in place of any bytes that were not valid.
    pub text: Cow<'a, str>,
    /// The name of the encoding, if some bytes were not valid in it.
    pub malformed_in: Option<&'static str>,
}

impl Decoded<'_> {
    pub(crate) fn into_owned(self) -> Decoded<'static> {
        Decoded { text: self.text.into_owned().into(), malformed_in: self.malformed_in }
    }
}

/// Decodes by a byte order mark, or else as UTF-8.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    decode_as(bytes, None)
}

/// Decodes by a byte order mark, or else by an XML declaration, or else as UTF-8.
pub fn decode_xml(bytes: &[u8]) -> Decoded<'_> {
    decode_as(bytes, declared_encoding(bytes))
}

/// Decodes a message's body. A `charset` that was declared outside the bytes comes before an XML declaration.
pub(crate) fn decode_body<'a>(bytes: &'a [u8], charset: Option<&'static Encoding>) -> Decoded<'a> {
    decode_as(bytes, unmarked_utf_16(bytes).or(charset).or_else(|| declared_encoding(bytes)))
}

/// Released hubs route JSON and XML in UTF-16 with no byte order mark, so a body alone is also known by its zero bytes.
pub(crate) fn unmarked_utf_16(body: &[u8]) -> Option<&'static Encoding> {
    match body {
        [1..=255, 0, _, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, 0, _, ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// Decodes by a byte order mark, or else in the `declared` encoding, or else as UTF-8.
pub(crate) fn decode_as<'a>(bytes: &'a [u8], declared: Option<&'static Encoding>) -> Decoded<'a> {
    let (text, used, is_malformed) = declared.unwrap_or(UTF_8).decode(bytes);
    Decoded { text, malformed_in: is_malformed.then(|| used.name()) }
}

/// The encoding that an XML declaration at the start of `bytes` names.
pub(crate) fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let bytes = bytes.trim_ascii_start();
    if !bytes.starts_with(b"<?xml") {
        return None;
    }
    let mut buffer = Vec::new();
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(bytes).read_event_into(&mut buffer) else {
        return None;
    };
    let label = declaration.encoding()?.ok()?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(label.as_bytes()).map(Encoding::output_encoding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_each_encoding() {
        let little: Vec<u8> = "<é>".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = "\u{feff}<é>".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [&big[..], "\u{feff}<é>".as_bytes(), "<é>".as_bytes()] {
            assert_eq!(decode(bytes), Decoded { text: "<é>".into(), malformed_in: None });
        }
        assert_eq!(decode_body(&little, None), Decoded { text: "<é>".into(), malformed_in: None });
        assert!(decode_xml(b"<?xml version='1.0' encoding='windows-1252'?><\xe9>").text.ends_with("<é>"));
        assert!(decode_xml(b"\r\n<?xml version=\"1.0\" encoding = \"ISO-8859-1\" ?><\xe9>").text.ends_with("<é>"));
        assert!(decode_xml("<?xml version='1.0' encoding='utf-16'?><é>".as_bytes()).text.ends_with("<é>"));
        assert_eq!(decode(b"<\xe9>").malformed_in, Some("UTF-8"));
    }

    #[test]
    fn zero_bytes_do_not_make_a_file_utf_16() {
        assert_eq!(decode(b"a\0b\0").text, "a\0b\0");
        assert_eq!(decode_xml(b"<\0a\0").text, "<\0a\0");
    }
}

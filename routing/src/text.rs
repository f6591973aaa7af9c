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

/// Decodes by a byte order mark, the zero bytes of UTF-16, an XML declaration, or else as UTF-8.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    // quick-xml recognises UTF-16 without a byte order mark only before `<?`, and senders write JSON in it too.
    let assumed = match bytes {
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, _, ..] => UTF_16BE,
        _ => declared_encoding(bytes).unwrap_or(UTF_8),
    };
    // A byte order mark overrides the assumed encoding.
    let (text, used, is_malformed) = assumed.decode(bytes);
    Decoded { text, malformed_in: is_malformed.then(|| used.name()) }
}

/// The encoding that an XML declaration at the start of `bytes` names.
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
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

/// At most the first `bytes` bytes of `text`, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_each_encoding() {
        let little: Vec<u8> = "<é>".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = "\u{feff}<é>".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [&little[..], &big, "\u{feff}<é>".as_bytes()] {
            assert_eq!(decode(bytes), Decoded { text: "<é>".into(), malformed_in: None });
        }
        assert!(decode(b"<?xml version='1.0' encoding='windows-1252'?><\xe9>").text.ends_with("<é>"));
        assert!(decode(b"\r\n<?xml version=\"1.0\" encoding = \"ISO-8859-1\" ?><\xe9>").text.ends_with("<é>"));
        assert!(decode("<?xml version='1.0' encoding='utf-16'?><é>".as_bytes()).text.ends_with("<é>"));
        assert_eq!(decode(b"<\xe9>").malformed_in, Some("UTF-8"));
    }
}

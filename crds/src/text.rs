//! Bytes to text, and text that is safe to show.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Decodes by a byte order mark, the zero bytes of UTF-16, an XML declaration, or else as UTF-8.
/// The second value names the encoding if some bytes were not valid in it and were replaced.
pub(crate) fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<&'static str>) {
    let guess = match bytes {
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, _, ..] => UTF_16BE,
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        _ => declared_encoding(bytes).and_then(Encoding::for_label).map_or(UTF_8, Encoding::output_encoding),
    };
    let (text, used, replaced) = guess.decode(bytes);
    (text, replaced.then(|| used.name()))
}

fn declared_encoding(bytes: &[u8]) -> Option<&[u8]> {
    let declaration = bytes.trim_ascii_start().strip_prefix(b"<?xml")?.split(|&b| b == b'>').next()?;
    let at = declaration.windows(8).position(|word| word == b"encoding")?;
    declaration[at..].split(|&b| b == b'"' || b == b'\'').nth(1)
}

/// Escapes whatever a terminal or a log reader would act on: control codes and direction overrides.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// At most the first `bytes` bytes, cut between characters.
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
            assert_eq!(decode(bytes), ("<é>".into(), None));
        }
        assert!(decode(b"<?xml version='1.0' encoding='windows-1252'?><\xe9>").0.ends_with("<é>"));
        assert!(decode("<?xml version='1.0' encoding='utf-16'?><é>".as_bytes()).0.ends_with("<é>"));
        assert_eq!(decode(b"<\xe9>").1, Some("UTF-8"));
    }

    #[test]
    fn control_codes_become_visible() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}

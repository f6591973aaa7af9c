//! A body, whatever its size and its bytes.

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use maud::{Markup, html};
use waystation_crds::text::clip;
use waystation_routing::answer_text;

use super::format::{size, text};

const MAX_TEXT_BYTES: usize = 64 << 10;
/// How much of a compressed body is inflated.
const MAX_INFLATED: usize = 1 << 20;
const MAX_BINARY_BYTES: usize = 512;
/// JSON that is nested deeper than this is not indented any further.
const DEEPEST_INDENT: usize = 16;

/// The start of a body: JSON laid out, other text as it is, and anything else in hexadecimal.
pub(crate) fn show(headers: &[(String, String)], body: &[u8]) -> Markup {
    let (content, note) = match decode(headers, body) {
        Some(decoded) => {
            let (content, note) = describe(decoded.as_bytes());
            (content, format!("Decoded from {}: {note}", size(body.len() as u64)))
        }
        None => describe(body),
    };
    html! {
        @if !content.is_empty() { pre.body tabindex="0" { (content) } }
        p.footnote { (note) }
    }
}

/// The text of a body that is compressed or is not in UTF-8, as filters and templates read it.
fn decode(headers: &[(String, String)], body: &[u8]) -> Option<String> {
    let parse =
        |(name, value): &(String, String)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    let headers: HeaderMap = headers.iter().filter_map(parse).collect();
    let is_plain = str::from_utf8(body).is_ok_and(|text| !text.contains('\0'));
    if is_plain && !headers.contains_key(header::CONTENT_ENCODING) {
        return None;
    }
    let decoded = answer_text(&headers, body, MAX_INFLATED);
    // A text with a few bytes that are not valid can still be read. Any other body is not text.
    let unreadable = decoded.matches([char::REPLACEMENT_CHARACTER, '\0']).count();
    (unreadable * 10 < decoded.chars().count() && !decoded.contains('\0')).then_some(decoded)
}

/// What to show of a body, and a note on what that is.
fn describe(body: &[u8]) -> (String, String) {
    if body.is_empty() {
        return (String::new(), "The body is empty.".into());
    }
    let whole_size = size(body.len() as u64);
    let Some(written) = str::from_utf8(body).ok().filter(|written| !written.contains('\0')) else {
        let shown = &body[..body.len().min(MAX_BINARY_BYTES)];
        let cut = if shown.len() < body.len() {
            format!(" Only the first {MAX_BINARY_BYTES} bytes are shown.")
        } else {
            String::new()
        };
        return (hex_dump(shown), format!("{whole_size} that is not UTF-8 text.{cut}"));
    };
    let looks_like_json = written.trim_start().starts_with(['{', '[']);
    let (content, kind) = match looks_like_json.then(|| serde_json::from_str::<serde::de::IgnoredAny>(written)) {
        Some(Ok(_)) => (lay_out(written), "JSON, laid out for reading".to_owned()),
        Some(Err(error)) => (written.to_owned(), format!("text that is not valid JSON: {error}")),
        None => (written.to_owned(), "text".to_owned()),
    };
    let cut = if content.len() > MAX_TEXT_BYTES { " Only the start is shown." } else { "" };
    (printable_lines(clip(&content, MAX_TEXT_BYTES)), format!("{whole_size} of {kind}.{cut}"))
}

/// A text that keeps its line breaks and tabs, with every other control code spelt out.
pub(crate) fn printable_lines(content: &str) -> String {
    let line = |line: &str| line.split('\t').map(text).collect::<Vec<_>>().join("\t");
    content.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// Indents valid JSON, and stops once it has more than can be shown.
///
/// Parsing and printing it again would sort its keys, drop repeated ones and round long numbers.
fn lay_out(json: &str) -> String {
    let mut out = String::new();
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    let mut has_just_opened = false;
    let new_line = |out: &mut String, depth: usize| *out += &format!("\n{}", "  ".repeat(depth.min(DEEPEST_INDENT)));
    for character in json.chars() {
        if out.len() > MAX_TEXT_BYTES {
            break;
        }
        if in_string {
            out.push(character);
            in_string = is_escaped || character != '"';
            is_escaped = !is_escaped && character == '\\';
            continue;
        }
        if character.is_ascii_whitespace() {
            continue;
        }
        let closes = matches!(character, '}' | ']');
        depth -= usize::from(closes);
        // An empty object or list stays on one line.
        if closes != has_just_opened {
            new_line(&mut out, depth);
        }
        out.push(character);
        has_just_opened = matches!(character, '{' | '[');
        depth += usize::from(has_just_opened);
        match character {
            '"' => in_string = true,
            ':' => out.push(' '),
            ',' => new_line(&mut out, depth),
            _ => {}
        }
    }
    out
}

fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let digits: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let letters: String =
            bytes.iter().map(|&byte| if byte.is_ascii_graphic() { byte.into() } else { '.' }).collect();
        _ = writeln!(dump, "{:04x}  {:<47}  {letters}", row * 16, digits.join(" "));
    }
    dump
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn json_keeps_its_order_its_repeats_and_its_digits() {
        let (content, note) = describe(br#" {"z":12345678901234567890123,"a":[ ],"a":{"s":"x\",{\\"}}"#);
        let lines = [
            "{",
            r#"  "z": 12345678901234567890123,"#,
            r#"  "a": [],"#,
            r#"  "a": {"#,
            r#"    "s": "x\",{\\""#,
            "  }",
            "}",
        ];
        assert_eq!(content, lines.join("\n"));
        assert!(note.contains("JSON, laid out"), "{note}");
    }

    #[test]
    fn a_binary_invalid_or_huge_body_says_what_it_is() {
        let (dump, note) = describe(&[0xff; 4096]);
        assert_eq!(dump.lines().count(), 32);
        assert_eq!(note, "4.0 KiB that is not UTF-8 text. Only the first 512 bytes are shown.");
        assert!(describe(b"{\"a\": ").1.contains("not valid JSON: EOF"));
        assert_eq!(describe("a\u{1b}[2J\tb\r\nc\u{202e}".as_bytes()).0, "a\\u{1b}[2J\tb\nc\\u{202e}");

        for huge in ["é".repeat(1 << 20), "[".repeat(1 << 20) + &"]".repeat(1 << 20)] {
            let (content, note) = describe(huge.as_bytes());
            assert!(content.len() <= MAX_TEXT_BYTES && note.ends_with("Only the start is shown."), "{note}");
        }
    }

    #[test]
    fn a_compressed_utf16_or_latin1_body_is_shown_as_its_text() {
        let shown = |name: &str, value: &str, body: &[u8]| show(&[(name.into(), value.into())], body).0;
        let gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\x48\xcd\xc9\xc9\x07\0\x86\xa6\x10\x36\x05\0\0\0";
        assert!(shown("content-encoding", "gzip", gzip).contains(">hello<"));
        let utf16: Vec<u8> = "\u{feff}Renée".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(shown("content-type", "text/plain", &utf16).contains(">Renée<"));
        assert!(shown("content-type", "text/plain; charset=iso-8859-1", b"Ren\xe9e").contains(">Renée<"));
        assert!(shown("content-type", "image/png", &[0xff; 64]).contains("ff ff ff"));
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), r#"[a \\"{\],:é]{0,6}"#.prop_map(Value::from)];
        leaf.prop_recursive(4, 32, 4, |inner| {
            let object = prop::collection::btree_map(r#"[a\\":]{0,3}"#, inner.clone(), 0..4).prop_map(|map| json!(map));
            prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
        })
    }

    fn any_body() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![any::<Vec<u8>>(), "[<>/a-c{\"\n]{0,40}".prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn json_is_laid_out_as_serde_would(value in any_json()) {
            prop_assert_eq!(lay_out(&value.to_string()), format!("{value:#}"));
        }

        #[test]
        fn no_body_becomes_markup(body in any_body()) {
            let own_tags = if show(&[], &body).0.starts_with("<p ") { 2 } else { 4 };
            prop_assert_eq!(show(&[], &body).0.matches('<').count(), own_tags);
        }
    }
}

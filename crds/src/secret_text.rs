//! The text in a Secret's entry, however an editor or a shell has saved it.
//!
//! Each error and warning reads on from the name of the entry, and never repeats its value.

use waystation_routing::text::decode;

/// The published config carries every one of these, so each is bounded.
const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_PEM_BYTES: usize = 256 << 10;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A token that is sent after `Bearer`.
    BearerToken,
    /// Any other line that cannot start or end with a space, such as a header's value or a URL.
    Token,
    /// A line in which every space may count.
    Password,
    /// Certificates or a key.
    Pem,
}

/// The entry's text, without byte order marks and without the line break that files end with.
pub fn read(bytes: &[u8], kind: Kind) -> Result<String, &'static str> {
    let decoded = decode(bytes);
    if decoded.malformed_in.is_some() {
        return Err("is not UTF-8 or UTF-16 text: save it as UTF-8");
    }
    if decoded.text.contains('\0') {
        return Err("has zero bytes, as UTF-16 without a byte order mark does: save it as UTF-8");
    }
    // Files that were joined keep a mark each.
    let unmarked = decoded.text.replace(BYTE_ORDER_MARK, "");
    let text = match kind {
        Kind::BearerToken | Kind::Token => unmarked.trim(),
        Kind::Password | Kind::Pem => unmarked.trim_end_matches(['\r', '\n']),
    };
    match kind {
        _ if text.is_empty() => Err("is empty"),
        Kind::Pem if text.len() > MAX_PEM_BYTES => Err("is too large: it may have 256 KiB"),
        Kind::Pem => Ok(text.into()),
        _ if text.len() > MAX_LINE_BYTES => Err("is too large: it may have 8 KiB"),
        _ if text.contains(['\r', '\n']) => Err("has a line break inside it: put the value on one line"),
        _ if text.contains(char::is_control) => Err("has a control character"),
        _ => Ok(text.into()),
    }
}

/// What is probably a slip in a `text` that [`read`] has returned, and yet could be meant.
pub fn warning(text: &str, kind: Kind) -> Option<&'static str> {
    let is_quoted = |quote: char| text.trim().strip_prefix(quote).is_some_and(|rest| rest.ends_with(quote));
    let has_scheme = text.split_once(' ').is_some_and(|(word, _)| word.eq_ignore_ascii_case("bearer"));
    match kind {
        Kind::Pem => None,
        _ if is_quoted('"') || is_quoted('\'') => Some("has quotes around it, which count as a part of it"),
        Kind::Password if text.trim() != text => Some("starts or ends with a space, which counts as a part of it"),
        Kind::BearerToken if has_scheme => Some("starts with `Bearer`, which is not a part of a token"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spaces_are_dropped_only_where_they_cannot_count() {
        assert_eq!(read(b" a b \r\n", Kind::Token).unwrap(), "a b");
        assert_eq!(read(b" a b \r\n", Kind::Password).unwrap(), " a b ");
    }

    #[test]
    fn utf_16_without_a_byte_order_mark_is_refused() {
        for kind in [Kind::Token, Kind::Pem] {
            assert!(read(b"a\0b\0", kind).unwrap_err().ends_with("save it as UTF-8"));
        }
    }

    #[test]
    fn a_likely_slip_has_a_warning() {
        assert!(warning("bearer abc", Kind::BearerToken).is_some());
        assert!(warning("'abc' ", Kind::Password).unwrap().contains("quotes"));
        assert_eq!(warning("Bearer abc", Kind::Token), None);
        assert_eq!(warning("\"", Kind::Password), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_way_to_save_a_line_gives_the_same_text(line in "[ -~é語😀]{1,20}", ending in "(\r?\n){0,2}") {
            let marked = format!("{BYTE_ORDER_MARK}{line}{ending}");
            let little_endian = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big_endian = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [format!("{line}{ending}").into_bytes(), marked.into_bytes(), little_endian, big_endian] {
                prop_assert_eq!(read(&bytes, Kind::Password), Ok(line.clone()));
            }
        }
    }
}

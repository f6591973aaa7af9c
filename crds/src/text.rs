//! Text that is safe to show.

use std::borrow::Cow;

pub use waystation_message::clip;

/// A text in at most `bytes` bytes. One that had to be cut ends with an ellipsis.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", clip(text, bytes.saturating_sub('…'.len_utf8()))).into()
    }
}

/// Escapes whatever a terminal or a log reader would act on: control codes and direction overrides.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_acted_on = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_acted_on) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_acted_on(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_is_cut_says_so() {
        assert_eq!([shorten("abcdé", 6), shorten("abcdéf", 6), shorten("abécde", 6)], ["abcdé", "abc…", "ab…"]);
    }

    #[test]
    fn control_codes_become_visible() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}

//! Keeping stored texts short.

/// At most the first `bytes` bytes of `text`, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

//! A receiver's answer, as every view words it.

use http::StatusCode;

/// An answer's status and its start. The hub puts the status in the place of an answer that has no body, and that is
/// not repeated.
pub fn answer_words(status: Option<impl TryInto<u16>>, excerpt: &str) -> String {
    let status = status.and_then(|status| StatusCode::from_u16(status.try_into().ok()?).ok());
    match status.filter(|status| !excerpt.starts_with(&status.to_string())) {
        Some(status) => format!("{} {excerpt}", status.as_u16()).trim_end().into(),
        None => excerpt.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_shown_once_whatever_the_answer_starts_with() {
        assert_eq!(answer_words(Some(400), "40012: card declined"), "400 40012: card declined");
        assert_eq!(answer_words(Some(400), "400 items are missing"), "400 400 items are missing");
        assert_eq!(answer_words(Some(400), "400 Bad Request"), "400 Bad Request");
        assert_eq!(answer_words(Some(200), ""), "200");
        assert_eq!(answer_words(None::<u16>, "timeout"), "timeout");
    }
}

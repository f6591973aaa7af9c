//! Where a search or a resend goes on. Users see it as an opaque text.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;
use waystation_history::Walk;
use waystation_message::{StoryKey, Timestamp};

use crate::error::ApiError;

/// What is left of a search or a resend.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cursor {
    /// The messages that have not been looked at.
    pub rest: Range<StoryKey>,
    /// When the first page or step was made.
    pub began: Timestamp,
    /// When the first message that a resend has looked at was accepted. Its progress is measured from there.
    pub first_found: Option<Timestamp>,
}

impl Cursor {
    pub(super) fn parse(text: &str) -> Result<Self, ApiError> {
        let cursor = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Self::read(&bytes));
        cursor.ok_or_else(|| ApiError::new(400, format!("after: {text:?} is not a cursor that the hub has given")))
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (&[began, first_found, start, start_high, start_low, end, end_high, end_low], []) = bytes.as_chunks()
        else {
            return None;
        };
        let key = |time, high, low| StoryKey {
            accepted: Timestamp(u64::from_be_bytes(time)),
            id: Uuid::from_u64_pair(u64::from_be_bytes(high), u64::from_be_bytes(low)),
        };
        let rest = key(start, start_high, start_low)..key(end, end_high, end_low);
        let first_found = Some(Timestamp(u64::from_be_bytes(first_found))).filter(|time| time.0 > 0);
        Some(Self { rest, first_found, began: Timestamp(u64::from_be_bytes(began)) })
    }

    /// The text for the user, unless nothing is left.
    pub(super) fn text(&self) -> Option<String> {
        let mut bytes = Vec::from(self.began.0.to_be_bytes());
        bytes.extend(self.first_found.unwrap_or_default().0.to_be_bytes());
        for key in [self.rest.start, self.rest.end] {
            bytes.extend(key.accepted.0.to_be_bytes());
            bytes.extend(key.id.as_bytes());
        }
        (!self.rest.is_empty()).then(|| BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// What is left of a walk, for a cursor. A cursor shows its ends, so an end at a message that is hidden from the caller
/// keeps only that message's time. `seen` is the same walk, as far as the last message that is not hidden.
pub(super) fn without_hidden_ids(walk: &Walk, seen: &Walk) -> Range<StoryKey> {
    let Range { start, end } = walk.rest();
    if walk.is_done() {
        return start..end;
    }
    let seen = seen.rest();
    let after_end = StoryKey::first_at(Timestamp(end.accepted.0.saturating_add(1)));
    StoryKey::first_at(start.accepted).max(seen.start)..after_end.min(seen.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_read_back_and_no_part_of_one_is() {
        let end = StoryKey { accepted: Timestamp(9), id: Uuid::max() };
        let cursor = Cursor {
            rest: StoryKey::first_at(Timestamp(3))..end,
            began: Timestamp(7),
            first_found: Some(Timestamp(2)),
        };
        let text = cursor.text().unwrap();
        assert_eq!(Cursor::parse(&text).unwrap(), cursor);
        assert!((0..text.len()).all(|length| Cursor::parse(&text[..length]).is_err()));
    }
}

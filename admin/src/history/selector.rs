//! Which messages a request is about.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use waystation_api::{Selection, parse_time};
use waystation_cluster::SearchFilter;
use waystation_crds::text::clip;
use waystation_history::{Arrival, Story};
use waystation_message::{CopyState, StoryKey, Timestamp};
use waystation_routing::Origin;

use super::cursor::Cursor;
use super::view::View;
use crate::error::ApiError;

/// How far a pod's reading of NATS's clock can be ahead of the operator's.
const CLOCK_MARGIN: Duration = Duration::from_millis(100);

/// A [`Selection`] that has been checked.
pub(super) struct Selector<'a> {
    selection: &'a Selection,
    /// What is left to look at.
    pub cursor: Cursor,
    pub cel: Option<SearchFilter>,
    pub idempotency_window: Duration,
    /// When history's oldest entry was written, if some of the time asked for is before that.
    pub history_starts_at: Option<String>,
    /// The only senders whose messages are looked at, if it is limited to some.
    pub only_senders: Option<Arc<BTreeSet<String>>>,
    /// The origin of the messages that may be selected. `None` is either.
    pub only_origin: Option<Origin>,
}

impl<'a> Selector<'a> {
    pub(super) async fn new(
        view: &View,
        selection: &'a Selection,
        after: Option<&str>,
        is_scoped: bool,
    ) -> Result<Self, ApiError> {
        let View { reader, settings, .. } = view;
        let now = reader.now();
        let time = |name, given: &Option<String>| {
            let time = given.as_deref().map(|text| parse_time(text, now)).transpose();
            time.map_err(|error| ApiError::new(400, format!("{name}: {error}")))
        };
        let since = time("since", &selection.since)?;
        let until = time("until", &selection.until)?;
        if after.is_none() && since.is_some_and(|since| since > until.unwrap_or(now)) {
            return Err(ApiError::new(
                400,
                if until.is_some() { "since: is later than until" } else { "since: is in the future" },
            ));
        }
        if selection.path.as_ref().is_some_and(|path| path.contains('?')) {
            return Err(ApiError::new(400, "path: history keeps no queries, so leave out `?` and all that follows it"));
        }
        let names: Vec<&str> = settings.history.fields.iter().map(|(name, _)| name.as_str()).collect();
        if let Some(name) = selection.fields.keys().find(|name| !names.contains(&name.as_str())) {
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(ApiError::new(
                400,
                format!("field: history does not keep {name:?}; history.fields has {known}"),
            ));
        }
        let mut cel = None;
        if let Some(source) = &selection.cel {
            let compiled = SearchFilter::compile(settings, source, is_scoped).await;
            cel = Some(compiled.map_err(|invalid| ApiError::new(400, invalid.to_string()))?);
            view.require_bodies("cel")?;
        }

        let whole =
            StoryKey::first_at(since.unwrap_or_default())..StoryKey::first_at(until.unwrap_or(Timestamp(u64::MAX)));
        let mut cursor = after.map_or(Ok(Cursor { rest: whole, began: now, first_found: None }), Cursor::parse)?;
        let starts_at = reader.starts_at();
        let reaches_too_far = match after {
            Some(_) => reader.has_discarded() && cursor.rest.start.accepted < starts_at,
            None => since.or(until).is_some_and(|time| time < starts_at),
        };
        cursor.rest.start = cursor.rest.start.max(StoryKey::first_at(reader.earliest_arrival()));
        cursor.rest.end = cursor.rest.end.min(StoryKey::first_at(now + CLOCK_MARGIN));
        Ok(Self {
            selection,
            cursor,
            cel,
            idempotency_window: settings.idempotency_window,
            only_senders: None,
            only_origin: None,
            history_starts_at: reaches_too_far.then(|| starts_at.to_string()),
        })
    }

    /// Whether a message meets all that its arrival alone can show. One that lacks a field is not ruled out by it.
    pub(super) fn wants_arrival(&self, arrival: &Arrival<'_>) -> bool {
        let Selection { sender, path, key, fields, .. } = self.selection;
        // History has only the start of a long value.
        let kept = |text| clip(text, Arrival::MAX_TEXT_BYTES);
        arrival.fields.iter().all(|(name, value)| fields.get(*name).is_none_or(|wanted| kept(wanted) == *value))
            && sender.as_deref().is_none_or(|sender| sender == arrival.sender)
            && self.only_senders.as_ref().is_none_or(|senders| senders.contains(arrival.sender))
            && self.only_origin.is_none_or(|origin| origin == Origin::of(arrival.sender))
            && key.as_deref().is_none_or(|key| kept(key) == arrival.idempotency_key)
            && path.as_deref().is_none_or(|path| is_at_or_below(arrival.path, kept(path)))
    }

    /// Whether history has no value of a message for one of the fields that are asked for.
    pub(super) fn lacks_a_field(&self, story: &Story<'_>) -> bool {
        let has =
            |name: &String| story.arrival.iter().flat_map(|arrival| &arrival.fields).any(|(kept, _)| kept == name);
        !self.selection.fields.keys().all(has)
    }

    /// Whether every message that [`Self::wants_arrival`] is selected.
    pub(super) fn needs_only_arrivals(&self) -> bool {
        !self.needs_copies() && self.cel.is_none() && self.selection.fields.is_empty()
    }

    /// Whether it asks for a destination or a state.
    fn needs_copies(&self) -> bool {
        self.selection.destination.is_some() || self.selection.state.is_some()
    }

    /// Whether a message has the destination and the state that are asked for. If no destination is, the state is
    /// about `implied`, or else about any.
    pub(super) fn wants_story(&self, story: &Story<'_>, implied: Option<&str>) -> bool {
        let Selection { destination, state, .. } = self.selection;
        match (destination.as_deref().or(implied), state) {
            _ if story.is_hidden => false,
            (Some(id), Some(state)) => story.state_at(id) == Some(*state),
            (None, Some(state)) => {
                let unrecorded = story.hold.iter().filter(|hold| hold.state == CopyState::Unknown);
                story.deliveries.iter().chain(unrecorded).any(|copy| copy.state == *state)
            }
            (_, None) => {
                destination.as_deref().is_none_or(|id| story.delivery_to(id).is_some() || story.is_duplicate_at(id))
            }
        }
    }
}

/// Whether a selection asks about what is in messages, and not only about when they came and what became of them.
pub(super) fn is_by_content(Selection { sender, path, key, fields, cel, .. }: &Selection) -> bool {
    [sender, path, key, cel].into_iter().any(Option::is_some) || !fields.is_empty()
}

/// Either path may have escapes or the characters that they stand for.
fn is_at_or_below(path: &str, parent: &str) -> bool {
    let [path, parent] = [path, parent].map(|path| percent_decode_str(path.trim_matches('/')).decode_utf8_lossy());
    parent.is_empty() || path.strip_prefix(&*parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_can_be_typed_as_a_person_reads_it() {
        for typed in ["/café au lait", "/caf%c3%a9%20au%20lait/1", "café au lait/1"] {
            assert!(is_at_or_below("/caf%C3%A9%20au%20lait/1", typed), "{typed}");
        }
    }

    #[test]
    fn a_path_matches_by_whole_segments() {
        assert!(is_at_or_below("/a", "/a") && is_at_or_below("/a/b", "/a/") && is_at_or_below("/a", "/"));
        assert!(!is_at_or_below("/ab", "/a"));
    }
}

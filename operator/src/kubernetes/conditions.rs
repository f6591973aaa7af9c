//! A resource's conditions, and the Events that a change of status is worth.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;
use serde_json::{Value, json};
use waystation_api::Trouble;
use waystation_crds::resource::State;
use waystation_crds::text::clip;

use crate::finding::{Finding, Notice, Reason};
use crate::status::kind::Kind;

const DEGRADED: &str = "Degraded";

/// The API server allows a condition's message 32 KiB.
const MAX_MESSAGE_BYTES: usize = 30_000;

/// What the operator has to say about one resource.
pub(super) struct Assessment<'a> {
    /// The status without its conditions.
    pub figures: Value,
    pub finding: &'a Finding,
    /// Its troubles, or `None` if they are not known at the moment.
    pub troubles: Option<Vec<&'a Trouble>>,
    pub generation: Option<i64>,
}

/// A resource's next status.
pub(super) struct Transition {
    pub status: Value,
    pub events: Vec<Notice>,
}

impl Assessment<'_> {
    /// The status that follows `last`. Every change that is worth writing at once has an Event, but for `Progressing`.
    pub(super) fn after(self, last: &Value) -> Transition {
        let before = Vec::<Condition>::deserialize(&last["conditions"]).unwrap_or_default();
        let mut status = self.figures.clone();
        status["conditions"] = json!(self.conditions(&before));
        status["observedGeneration"] = json!(self.generation);

        let reason = self.finding.reason;
        let is_new_reason = !before.iter().any(|condition| condition.reason == reason.label());
        let is_edited = last["observedGeneration"] != status["observedGeneration"];
        let mut events = Vec::new();
        if reason != Reason::Progressing && (is_new_reason || is_edited) {
            let is_warning = reason.is_error() || reason == Reason::NatsUnavailable;
            events.push(Notice { is_warning, ..Notice::normal(reason.label(), &self.finding.message) });
        }
        events.extend(self.state_event(last));
        let known =
            before.iter().find(|condition| condition.type_ == DEGRADED).map_or("", |condition| &condition.message);
        events.extend(self.troubles.iter().flatten().filter(|trouble| !known.contains(&identity(trouble))).map(event));
        Transition { status, events }
    }

    /// `Ready` is always there. `Reconciling`, `Stalled` and `Degraded` are there only while they are true.
    fn conditions(&self, before: &[Condition]) -> Vec<Condition> {
        let condition = |type_: &str, status: &str, reason: String, message: &str| {
            let unchanged = before.iter().find(|old| old.type_ == type_ && old.status == status);
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason,
                message: clip(message, MAX_MESSAGE_BYTES).into(),
                observed_generation: self.generation,
                last_transition_time: unchanged
                    .map_or_else(|| Time(jiff::Timestamp::now()), |old| old.last_transition_time.clone()),
            }
        };
        let Finding { reason, message } = self.finding;
        let of_finding = |type_, status| condition(type_, status, reason.label(), message);
        let mut conditions = match reason {
            Reason::Ready => vec![of_finding("Ready", "True")],
            _ if reason.is_stalled() => vec![of_finding("Ready", "False"), of_finding("Stalled", "True")],
            _ => vec![of_finding("Ready", "False"), of_finding("Reconciling", "True")],
        };
        match self.troubles.as_deref() {
            None => conditions.extend(before.iter().find(|old| old.type_ == DEGRADED).cloned()),
            Some([]) => {}
            Some(troubles @ [first, ..]) => {
                let lines: Vec<_> = troubles.iter().map(|trouble| line(trouble)).collect();
                conditions.push(condition(DEGRADED, "True", first.kind.clone(), &lines.join("\n")));
            }
        }
        conditions
    }

    fn state_event(&self, last: &Value) -> Option<Notice> {
        let was = State::deserialize(&last["state"]).ok();
        let state = State::deserialize(&self.figures["state"]).ok().filter(|&state| Some(state) != was)?;
        let reason = format!("{state:?}");
        match state {
            State::Suspended => Some(Notice::normal(reason, "messages are queued, and none is sent")),
            State::Online if was.is_some() => Some(Notice::normal(reason, "the destination is online")),
            // Being offline, disabled or blocked is a trouble, and has its Event as that.
            State::Online | State::Offline | State::Disabled | State::Blocked | State::Draining => None,
        }
    }
}

/// A trouble's line in the `Degraded` condition.
fn line(trouble: &Trouble) -> String {
    format!("{}: {}", trouble.kind, trouble.message)
}

/// The part of its line that stays the same while a trouble lasts. Each loss is news, and a growing count is not.
pub(super) fn identity(trouble: &Trouble) -> String {
    if Kind::MessagesLost.is(trouble) { line(trouble) } else { format!("{}: ", trouble.kind) }
}

pub(super) fn event(trouble: &&Trouble) -> Notice {
    Notice::warning(&trouble.kind, &trouble.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(last: &Value, reason: Reason, troubles: &[(Kind, &str)]) -> Transition {
        let trouble = |&(kind, message): &(Kind, &str)| kind.of(None, message);
        let troubles: Vec<_> = troubles.iter().map(trouble).collect();
        let finding = &reason.because("why");
        Assessment { figures: json!({}), finding, troubles: Some(troubles.iter().collect()), generation: Some(1) }
            .after(last)
    }

    #[test]
    fn only_what_needs_an_edit_is_stalled() {
        let second_type = |reason| after(&Value::Null, reason, &[]).status["conditions"][1]["type"].clone();
        assert_eq!(second_type(Reason::InvalidSpec), "Stalled");
        assert_eq!(second_type(Reason::InsufficientStorage), "Reconciling");
        assert_eq!(second_type(Reason::SecretUnavailable), "Reconciling");
        assert_eq!(second_type(Reason::Ready), Value::Null);
    }

    #[test]
    fn a_trouble_has_one_event_while_it_lasts_and_each_loss_has_its_own() {
        let first = after(&Value::Null, Reason::Ready, &[(Kind::Rejecting, "50%"), (Kind::MessagesLost, "on Monday")]);
        assert_eq!(first.events.len(), 3);
        let troubles =
            [(Kind::Rejecting, "90%"), (Kind::MessagesLost, "on Tuesday"), (Kind::MessagesLost, "on Monday")];
        let second = after(&first.status, Reason::Ready, &troubles);
        assert_eq!(Vec::from_iter(second.events.iter().map(|event| &*event.message)), ["on Tuesday"]);
    }
}

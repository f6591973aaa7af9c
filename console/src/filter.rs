//! The choice of messages in history, as a form has it. The search and a resend share it.

use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{CallError, CopyState, HistorySettings, Selection};

use crate::view::link::Link;
use crate::view::parts::field;

/// Each field as it was typed. An empty one allows every message.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Filter {
    pub destination: String,
    pub state: String,
    pub since: String,
    pub until: String,
    pub path: String,
    /// `NAME=VALUE`.
    pub field: String,
    pub sender: String,
    pub key: String,
    pub cel: String,
}

impl Filter {
    pub(crate) fn added_to(&self, link: &Link) -> Link {
        link.with("destination", &self.destination)
            .with("state", &self.state)
            .with("since", &self.since)
            .with("until", &self.until)
            .with("path", &self.path)
            .with("field", &self.field)
            .with("sender", &self.sender)
            .with("key", &self.key)
            .with("cel", &self.cel)
    }

    /// The filter for the admin API, which checks the times and the expression.
    pub(crate) fn selection(&self) -> Result<Selection, CallError> {
        let given = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        let state = given(&self.state).map(|label| {
            let state = CopyState::ALL.into_iter().find(|state| state.label() == label);
            state.ok_or_else(|| CallError::Invalid(format!("state: {label:?} is not a state")))
        });
        let field = given(&self.field).map(|text| match text.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => Err(CallError::Invalid("field: write it as NAME=VALUE, with a name from history.fields".into())),
        });
        Ok(Selection {
            since: given(&self.since),
            until: given(&self.until),
            destination: given(&self.destination),
            state: state.transpose()?,
            sender: given(&self.sender),
            path: given(&self.path),
            key: given(&self.key),
            fields: field.transpose()?.into_iter().collect(),
            cel: given(&self.cel),
        })
    }

    /// The form's fields. The rarer ones are folded away unless they are in use.
    pub(crate) fn fields(&self, history: Option<&HistorySettings>) -> Markup {
        let example = history.and_then(|history| history.fields.first()).map_or("name", String::as_str);
        let uses_rarer = [&self.sender, &self.key, &self.cel].iter().any(|value| !value.is_empty());
        html! {
            div.fields {
                (field("Destination", "destination", &self.destination, "id"))
                label.field {
                    span { "State" }
                    select name="state" {
                        option value="" { "any" }
                        @for label in CopyState::ALL.map(CopyState::label) {
                            option selected[label == self.state] { (label) }
                        }
                    }
                }
                (field("Since", "since", &self.since, "2h, or a UTC time"))
                (field("Until", "until", &self.until, "now"))
                (field("Path", "path", &self.path, "any"))
                (field("Field", "field", &self.field, &format!("{example}=value")))
            }
            @if let Some(history) = history.filter(|history| history.on) { (what_is_kept(history)) }
            details open[uses_rarer] {
                summary { "Sender, key and expression" }
                div.fields {
                    (field("Sender", "sender", &self.sender, "any"))
                    (field("Idempotency key", "key", &self.key, "any"))
                    (field("CEL expression", "cel", &self.cel, "body.amount > 100"))
                }
            }
        }
    }
}

/// Says before any search what cannot be searched.
fn what_is_kept(history: &HistorySettings) -> Markup {
    html! {
        small #kept {
            @if history.fields.is_empty() {
                "History keeps no fields, so a message cannot be found by one. List them in " code { "history.fields" } ". "
            } @else {
                "History keeps the fields " (history.fields.join(", ")) ". "
            }
            @if !history.bodies {
                "It keeps no bodies, which an expression and a resend need. Set " code { "history.bodies: true" } " for later messages."
            }
        }
    }
}

//! What a form asks to have done.

use serde::Deserialize;
use waystation_api::{Address, CallError, Pinged, Replay, Resend};
use waystation_message::Queue;

use crate::filter::Filter;

/// A change to one destination's messages.
#[derive(Clone, Debug)]
pub(crate) struct Action {
    pub destination: String,
    pub change: Change,
}

/// The two that take several steps carry the admin API's request, which also says how far they have got.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Retry,
    RetrySome(Vec<Address>),
    /// It has its result once it has been sent.
    Ping(Option<Pinged>),
    Enable,
    Replay(Replay),
    Cancel(Vec<Address>),
    /// It has its end once it has been counted.
    Purge(Queue, Option<String>),
    Resend(Box<Resend>),
}

impl Change {
    /// The messages that it names. It is empty for a change that chooses its messages in another way.
    pub(crate) fn named(&self) -> &[Address] {
        match self {
            Self::Replay(replay) => &replay.messages,
            Self::RetrySome(messages) | Self::Cancel(messages) => messages,
            Self::Resend(resend) => &resend.messages,
            Self::Retry | Self::Ping(_) | Self::Enable | Self::Purge(..) => &[],
        }
    }
}

/// The fields of a form, in order. A name may come more than once.
type Fields = [(String, String)];

/// A message that a form names, as its address, which a space and its sequence may follow.
struct Named {
    id: Address,
    /// Its number in its queue when it was last seen.
    sequence: Option<u64>,
}

impl Action {
    /// Reads a form. A form that names no message never stands for all of them, unless it says so.
    pub(crate) fn from_form(fields: &Fields) -> Result<Self, CallError> {
        let value = |name: &str| fields.iter().find(|(other, _)| other == name).map_or("", |(_, value)| value.as_str());
        let refuse = |cause: &str| CallError::Invalid(cause.into());
        let named = fields.iter().filter(|(name, _)| name == "message").map(|(_, value)| Named::parse(value));
        let named = named.collect::<Option<Vec<_>>>().ok_or_else(|| refuse("message: must be a message's id"))?;
        let messages: Vec<Address> = named.iter().map(|message| message.id).collect();
        let selects_nothing = messages.is_empty() && value("all") != "true";

        let change = match value("kind") {
            "retry" => Change::Retry,
            "ping" => Change::Ping(None),
            "enable" => Change::Enable,
            "replay" | "cancel" | "resend" | "retry-some" if selects_nothing => {
                return Err(refuse("no message is selected; go back, and tick at least one"));
            }
            "replay" => {
                let status =
                    Some(value("status").trim()).filter(|status| !status.is_empty()).map(str::parse).transpose();
                let status = status.or(Err(refuse("status: must be a number, such as 500")))?;
                let contains = Some(value("contains").trim().to_owned()).filter(|text| !text.is_empty());
                // A message only ever gets a later sequence, so the search can start where the first was last seen.
                let first = named.iter().map(|message| message.sequence.unwrap_or(0)).min().unwrap_or(0);
                Change::Replay(Replay {
                    messages,
                    status,
                    contains,
                    after: first.saturating_sub(1),
                    ..Replay::default()
                })
            }
            "retry-some" => Change::RetrySome(messages),
            "cancel" => Change::Cancel(messages),
            "purge" if ["status", "contains"].iter().any(|name| !value(name).trim().is_empty()) => {
                return Err(refuse(
                    "a purge takes a whole queue, and cannot be filtered; go back, and clear the filter",
                ));
            }
            "purge" => {
                let queue = Queue::ALL.into_iter().find(|queue| queue.label() == value("queue"));
                Change::Purge(queue.ok_or_else(|| refuse("queue: must be queue, retry or dead"))?, None)
            }
            "resend" => Change::Resend(Box::new(resend(fields, messages, value)?)),
            _ => return Err(refuse("kind: must be ping, enable, retry, retry-some, replay, cancel, purge or resend")),
        };
        match value("destination") {
            "" => Err(refuse("destination: give a destination's id")),
            destination => Ok(Self { destination: destination.into(), change }),
        }
    }
}

fn resend<'a>(fields: &Fields, messages: Vec<Address>, value: impl Fn(&str) -> &'a str) -> Result<Resend, CallError> {
    let object = fields.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let filter = Filter::deserialize(serde_json::Value::Object(object));
    let filter = filter.map_err(|error| CallError::Invalid(error.to_string()))?;
    // The form's destination is the one to send to, and does not narrow the choice.
    let select = Filter { destination: String::new(), ..filter }.selection()?;
    Ok(Resend {
        messages,
        select,
        missing: value("missing") == "true",
        new_ids: value("new-ids") == "true",
        ..Resend::default()
    })
}

impl Named {
    fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ') {
            Some((id, sequence)) => Some(Self { id: id.parse().ok()?, sequence: Some(sequence.parse().ok()?) }),
            None => Some(Self { id: text.parse().ok()?, sequence: None }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0199f3a2-0000-7000-8000-000000000001";

    fn read(form: &str) -> Result<Change, String> {
        let fields: Vec<_> = form_urlencoded::parse(format!("destination=d&{form}").as_bytes()).into_owned().collect();
        Action::from_form(&fields).map(|action| action.change).map_err(|failure| failure.to_string())
    }

    #[test]
    fn an_empty_or_unreadable_selection_is_never_taken_for_all() {
        for kind in ["replay", "cancel", "resend", "retry-some"] {
            assert!(read(&format!("kind={kind}")).unwrap_err().contains("no message is selected"));
            assert!(read(&format!("kind={kind}&all=true&message=7")).unwrap_err().starts_with("message:"));
        }
        assert!(read("kind=replay&all=true&status=5xx").unwrap_err().starts_with("status:"));
        assert!(read("kind=resend&all=true&state=lost").unwrap_err().starts_with("state:"));
        assert!(read("kind=purge&queue=dead&contains=x").unwrap_err().contains("cannot be filtered"));
        assert!(read("kind=purge").unwrap_err().starts_with("queue:"));
    }

    #[test]
    fn a_replay_starts_at_the_first_known_sequence_only_if_all_are_known() {
        let after = |form: &str| match read(form) {
            Ok(Change::Replay(replay)) => replay.after,
            other => panic!("{other:?}"),
        };
        assert_eq!(after(&format!("kind=replay&message={ID}+900&message={ID}+700")), 699);
        assert_eq!(after(&format!("kind=replay&message={ID}+900&message={ID}")), 0);
    }
}

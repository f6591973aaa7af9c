//! The kinds of trouble, with the severity of each and the advice that goes with it.

use waystation_api::{Severity, Trouble};
use waystation_crds::text::clip;
use waystation_message::Queue;

use crate::finding::MAX_MESSAGE_BYTES;

/// A kind of trouble. Its name is the one in status, Events, conditions and the gauge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    NatsUnreadable,
    NoIngest,
    NoDispatcher,
    ConfigNotInForce,
    IngestClosed,
    SettingsDeleted,
    MessagesLost,
    StreamDegraded,
    NatsRefusing,
    QueueFull,
    Dropping,
    Rejecting,
    RetriesOld,
    Retrying,
    KeysBlocked,
    DeadLetters,
    Offline,
    Disabled,
    Blocked,
    NoOwner,
    Lagging,
    NotReady,
    NoQueue,
    FilterFailing,
    FilterFlawed,
    SenderRefused,
    IngestRefusing,
    NotUnderstood,
    HistoryUnavailable,
    HistoryIncomplete,
    SignInOff,
    ReleaseBlocked,
    Held,
    Suspended,
    Draining,
    Orphaned,
}

impl Kind {
    pub(crate) fn label(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn is(self, trouble: &Trouble) -> bool {
        trouble.kind == self.label()
    }

    /// A trouble of this kind, about a destination or else about the whole hub.
    pub(crate) fn of(self, destination: Option<&str>, message: impl AsRef<str>) -> Trouble {
        Trouble {
            kind: self.label(),
            severity: self.severity(),
            destination: destination.map(String::from),
            message: clip(message.as_ref(), MAX_MESSAGE_BYTES).into(),
            cause: None,
            advice: self.advice().into(),
            queue: self.queue(),
        }
    }

    /// Like [`Self::of`], for a message with figures of its own. The troubles that share a `cause` are shown as one.
    pub(crate) fn caused(self, cause: impl AsRef<str>, destination: Option<&str>, message: impl AsRef<str>) -> Trouble {
        Trouble { cause: Some(clip(cause.as_ref(), MAX_MESSAGE_BYTES).into()), ..self.of(destination, message) }
    }

    fn severity(self) -> Severity {
        match self {
            Self::NatsUnreadable
            | Self::NoIngest
            | Self::NoDispatcher
            | Self::ConfigNotInForce
            | Self::IngestClosed
            | Self::SettingsDeleted
            | Self::MessagesLost
            | Self::StreamDegraded
            | Self::NatsRefusing => Severity::Problem,
            Self::Held | Self::Suspended | Self::Draining | Self::Orphaned => Severity::Note,
            _ => Severity::Warning,
        }
    }

    fn queue(self) -> Option<Queue> {
        match self {
            Self::QueueFull
            | Self::Offline
            | Self::Disabled
            | Self::Blocked
            | Self::NoOwner
            | Self::Lagging
            | Self::ReleaseBlocked
            | Self::Held
            | Self::Suspended => Some(Queue::Queue),
            Self::RetriesOld | Self::Retrying | Self::KeysBlocked => Some(Queue::Retry),
            Self::DeadLetters => Some(Queue::Dead),
            _ => None,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::NatsUnreadable | Self::StreamDegraded | Self::NatsRefusing => "Check NATS's pods and their disks.",
            Self::NoIngest | Self::NoDispatcher | Self::NoOwner => {
                "Check that the hub's pods run, and read their logs."
            }
            Self::ConfigNotInForce => "Fix what is named. Until then, the last good config stays in force.",
            Self::IngestClosed | Self::SettingsDeleted => "Apply valid settings.",
            Self::MessagesLost => "Find out what happened to NATS's store, and have the messages sent again.",
            Self::QueueFull => "Fix the receiver, give the queue more storage, or purge it.",
            Self::Dropping => {
                "The hub no longer holds them. Fix the cause. If history keeps bodies, resend what is missing."
            }
            Self::Rejecting => "Read the receiver's answers, and fix the cause.",
            Self::RetriesOld | Self::Retrying => "Read the receiver's answers, fix the cause, and retry.",
            Self::KeysBlocked => {
                "Fix the receiver and retry, or cancel the message that is marked as blocking its key."
            }
            Self::DeadLetters => "Read why each is a dead letter, fix the cause, and replay.",
            Self::Offline => {
                "Its messages wait, and none is lost. Bring the receiver back, and delivery resumes by itself."
            }
            Self::Disabled => "Ping it, enable it and resend what is missing. If the receiver has left, delete it.",
            Self::Blocked => "Its messages wait. Remove the cause, and delivery resumes by itself.",
            Self::Lagging => "Its messages wait, and none is lost. Raise the bound, or make the receiver faster.",
            Self::NotReady => "If this lasts, fix the Destination and apply it again.",
            Self::NoQueue => "Fix the Destination, and then resend what it is missing.",
            Self::FilterFailing | Self::FilterFlawed => "Fix the expression, and then replay any dead letters.",
            Self::SenderRefused => {
                "The hub has not stored them. Fix the sender or the settings, and have them sent again."
            }
            Self::IngestRefusing => "Senders were told to try again. If this lasts, check NATS and the load on ingest.",
            Self::NotUnderstood => "Finish the upgrade, or take the newer fields out of the config.",
            Self::HistoryUnavailable => "Make room in NATS, or lower history.size.",
            Self::HistoryIncomplete => "Deliveries go on. Check NATS's pods and their disks.",
            Self::SignInOff => "Put back what is missing, as `helm upgrade` does. A port-forward still works.",
            Self::ReleaseBlocked => "Make room in that queue.",
            Self::Held => "They are released once there is a destination, and dispatchFromEndpoint is on.",
            Self::Suspended => "Take suspend out of its spec to send them.",
            Self::Draining => "It goes once its messages are delivered or purged.",
            Self::Orphaned => "Apply a Destination with this id to deliver them, or purge them.",
        }
    }
}

/// A number and a noun, such as `1 message` or `2 messages`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

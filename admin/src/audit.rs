//! Recording who has done what: a line in the log, and for an action an Event on the Destination.
//!
//! The name is also part of each message's story. Each action writes that itself, with its other entries.

use tracing::info;
use waystation_cluster::action::AUDIT_LOG;
use waystation_operator::Hub;

use crate::subject::Subject;

/// What was done to a destination, or to some of its messages.
#[derive(Clone, Copy)]
pub(crate) enum Done {
    Retried,
    RetriedSome,
    Pinged,
    Enabled,
    Replayed,
    Resent,
    Cancelled,
    Purged,
    Restored,
    RestoreForgotten,
}

/// Records an action, or one step of it.
pub(crate) fn action(hub: &Hub, subject: &Subject, user: &str, done: Done, messages: u64) {
    let (reason, line) = match done {
        Done::Retried => ("Retried", Some("retry: probing now, and every retry is due")),
        Done::Pinged => ("Pinged", Some("ping: a test request is sent")),
        Done::Enabled => ("Enabled", Some("enable: the destination gets messages again")),
        _ if messages == 0 => return,
        Done::RetriedSome => ("Retried", Some("retry: the named messages are due")),
        Done::Replayed => ("Replayed", Some("replay: dead letters are queued again")),
        Done::Resent => ("Resent", Some("resend: messages from history are queued")),
        Done::Cancelled => ("Cancelled", Some("cancel: waiting messages are now dead letters")),
        Done::Restored => ("Restored", Some("restore: messages are added")),
        Done::RestoreForgotten => ("RestoreForgotten", Some("restore: the progress is forgotten, so it starts over")),
        // The pod that deletes the messages logs that, so that no purge goes unlogged.
        Done::Purged => ("Purged", None),
    };
    if let Some(line) = line {
        info!(target: AUDIT_LOG, audit = true, user, destination = subject.id, messages, "{line}");
    }
    if let Some(entry) = &subject.entry {
        hub.action_events.add(entry, reason, user, messages);
    }
}

/// Records that bodies have been read. `id` is the message's, if it was one.
pub(crate) fn read(user: &str, line: &str, destination: &str, id: Option<uuid::Uuid>, messages: u64) {
    if messages > 0 {
        let id = id.map(tracing::field::display);
        info!(target: AUDIT_LOG, audit = true, user, destination, id, messages, "{line}");
    }
}

//! Telling the hub's own events from senders' messages.

/// An event's sender is this, and the namespace of the destination that it is about. No real sender's name can start so.
const EVENTS_OF: &str = "_hub/";

/// Who has made a message. A destination gets those of only one origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It was posted to ingest.
    Senders,
    /// It is an event about a destination.
    Hub,
}

impl Origin {
    /// The origin of this sender's messages.
    pub fn of(sender: &str) -> Self {
        if sender.starts_with(EVENTS_OF) { Self::Hub } else { Self::Senders }
    }

    /// The sender of the events about a namespace's destinations.
    pub fn sender_of_events(namespace: &str) -> String {
        format!("{EVENTS_OF}{namespace}")
    }
}

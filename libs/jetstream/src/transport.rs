//! What carries the client's messages: a connection to NATS, or a test's stand-in for one.

use std::pin::Pin;
use std::sync::Arc;

use async_nats::connection::State;
use async_nats::{Client, Event, HeaderMap, Message, PublishError, Subject, SubscribeError};
use bytes::Bytes;
use futures::Stream;

/// The messages that come to one subject. Dropping it unsubscribes.
pub type Subscription = Pin<Box<dyn Stream<Item = Message> + Send + Sync>>;

/// Core NATS, as a test provides it.
pub trait StandIn: Send + Sync {
    /// Sends a message. Its answers come to `reply`.
    fn publish(&self, subject: Subject, reply: Option<Subject>, headers: Option<HeaderMap>, payload: Bytes);
    /// Subscribes to a subject, which may have wildcards.
    fn subscribe(&self, subject: String) -> Subscription;
    /// A subject that nobody else uses.
    fn new_inbox(&self) -> String;
    /// Whether there is a connection at this moment.
    fn is_connected(&self) -> bool;
    /// The largest message that the server takes.
    fn max_payload(&self) -> usize;
    /// Has `handler` called at each change of the connection's state.
    fn on_event(&self, handler: Box<dyn Fn(Event) + Send + Sync>);
}

/// Core NATS. It is an enum, so that a real connection boxes no future.
#[derive(Clone)]
pub enum Transport {
    /// A real connection.
    Nats(Client),
    /// A test's stand-in.
    StandIn(Arc<dyn StandIn>),
}

impl Transport {
    /// Sends a message that has no answer.
    pub async fn publish(&self, subject: Subject, payload: Bytes) -> Result<(), PublishError> {
        match self {
            Self::Nats(client) => client.publish(subject, payload).await?,
            Self::StandIn(stand_in) => stand_in.publish(subject, None, None, payload),
        }
        Ok(())
    }

    /// Sends a message whose answers come to `reply`.
    pub async fn publish_with_reply(
        &self,
        subject: Subject,
        reply: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<(), PublishError> {
        match (self, headers) {
            (Self::Nats(client), Some(headers)) => {
                client.publish_with_reply_and_headers(subject, reply, headers, payload).await?;
            }
            (Self::Nats(client), None) => client.publish_with_reply(subject, reply, payload).await?,
            (Self::StandIn(stand_in), headers) => stand_in.publish(subject, Some(reply.into()), headers, payload),
        }
        Ok(())
    }

    /// Subscribes to a subject, which may have wildcards.
    pub async fn subscribe(&self, subject: String) -> Result<Subscription, SubscribeError> {
        match self {
            Self::Nats(client) => Ok(Box::pin(client.subscribe(subject).await?)),
            Self::StandIn(stand_in) => Ok(stand_in.subscribe(subject)),
        }
    }

    /// A subject that nobody else uses.
    pub fn new_inbox(&self) -> String {
        match self {
            Self::Nats(client) => client.new_inbox(),
            Self::StandIn(stand_in) => stand_in.new_inbox(),
        }
    }

    /// Waits until all that has been published has left this process, or the connection has ended.
    pub async fn flush(&self) {
        if let Self::Nats(client) = self {
            _ = client.flush().await;
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        match self {
            Self::Nats(client) => client.connection_state() == State::Connected,
            Self::StandIn(stand_in) => stand_in.is_connected(),
        }
    }

    pub(crate) fn max_payload(&self) -> usize {
        match self {
            Self::Nats(client) => client.max_payload(),
            Self::StandIn(stand_in) => stand_in.max_payload(),
        }
    }

    /// The server's version, if it is below this one.
    pub(crate) fn version_if_below(&self, major: i64, minor: i64) -> Option<String> {
        let Self::Nats(client) = self else { return None };
        (!client.is_server_compatible(major, minor, 0)).then(|| client.server_info().version)
    }
}

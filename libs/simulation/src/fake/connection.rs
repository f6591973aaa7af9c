//! A client's end of its link.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_nats::{Event, HeaderMap, Message, Subject};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use waystation_jetstream::{StandIn, Subscription};

use super::subscribers::ClientId;
use super::wire::message;

const MAX_PAYLOAD: usize = 8 << 20;

/// What a client sends to the server.
pub(super) enum Operation {
    Publish(Message),
    Subscribe(u64, String),
    Unsubscribe(u64),
}

/// A connection that the [`super::Network`] serves.
#[derive(Clone)]
pub(super) struct Connection {
    client: ClientId,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_down: bool,
    unsent: Vec<Operation>,
    subscriptions: BTreeMap<u64, (String, mpsc::UnboundedSender<Message>)>,
    last_number: u64,
    handler: Option<Box<dyn Fn(Event) + Send + Sync>>,
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Connection {
    pub(super) fn new(client: ClientId) -> Self {
        Self { client, state: Arc::default() }
    }

    /// What the client has sent since the last call.
    pub(super) fn take_unsent(&self) -> Vec<Operation> {
        std::mem::take(&mut self.state.lock().unsent)
    }

    pub(super) fn deliver(&self, subscription: u64, message: Message) {
        if let Some((_, messages)) = self.state.lock().subscriptions.get(&subscription) {
            _ = messages.send(message);
        }
    }

    pub(super) fn go_down(&self) {
        self.announce(Event::Disconnected);
    }

    /// Subscribes again, before anything is sent that has waited for the connection.
    pub(super) fn come_up(&self) {
        let mut state = self.state.lock();
        let subscriptions = state.subscriptions.iter();
        let renewals: Vec<_> =
            subscriptions.map(|(&id, (filter, _))| Operation::Subscribe(id, filter.clone())).collect();
        state.unsent.splice(..0, renewals);
        drop(state);
        self.announce(Event::Connected);
    }

    fn announce(&self, event: Event) {
        let mut state = self.state.lock();
        state.is_down = event == Event::Disconnected;
        if let Some(handler) = &state.handler {
            handler(event);
        }
    }
}

impl StandIn for Connection {
    fn publish(&self, subject: Subject, reply: Option<Subject>, headers: Option<HeaderMap>, payload: Bytes) {
        self.state.lock().unsent.push(Operation::Publish(Message { reply, headers, ..message(&subject, payload) }));
    }

    fn subscribe(&self, subject: String) -> Subscription {
        let (sender, messages) = mpsc::unbounded_channel();
        let mut state = self.state.lock();
        let id = state.next_number();
        state.subscriptions.insert(id, (subject.clone(), sender));
        state.unsent.push(Operation::Subscribe(id, subject));
        Box::pin(Messages { connection: self.clone(), id, messages })
    }

    fn new_inbox(&self) -> String {
        format!("_INBOX.{}_{}", self.client.0, self.state.lock().next_number())
    }

    fn is_connected(&self) -> bool {
        !self.state.lock().is_down
    }

    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn on_event(&self, handler: Box<dyn Fn(Event) + Send + Sync>) {
        self.state.lock().handler = Some(handler);
    }
}

/// The messages of one subscription.
struct Messages {
    connection: Connection,
    id: u64,
    messages: mpsc::UnboundedReceiver<Message>,
}

impl futures::Stream for Messages {
    type Item = Message;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Message>> {
        self.messages.poll_recv(context)
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        let mut state = self.connection.state.lock();
        state.subscriptions.remove(&self.id);
        state.unsent.push(Operation::Unsubscribe(self.id));
    }
}

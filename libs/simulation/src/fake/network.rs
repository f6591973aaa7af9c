//! The links between the clients and the server, and what goes wrong on them.
//!
//! A link keeps its order in each direction, as TCP does. Nothing here is random: the caller chooses every fault.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use waystation_jetstream::StandIn;

use super::connection::{Connection, Operation};
use super::server::{Response, Server};
use super::subscribers::ClientId;
use super::wire::overlaps;

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing. The caller learns of the request before its client sees the answer, and can freeze or kill the client.
    None,
    /// It is carried out, and is never answered.
    Unanswered,
    /// It is carried out, and its client hears nothing at all for this long.
    AnsweredLate(Duration),
    /// It arrives this much later, and so does all that its client sends after it.
    ArrivesLate(Duration),
    /// JetStream does not get it. Its client is told so, unless someone else has subscribed to its subject.
    NoResponders,
    /// It is carried out, and its stream loses its leader before the answer. The election takes this long.
    NewLeader(Duration),
    /// It is carried out, and its connection breaks before the answer. The client is back after this long.
    Reconnect(Duration),
    /// Its connection breaks, and the client is back at once. The request still arrives, this much later.
    OutlivesConnection(Duration),
}

/// A fault that waits for a request.
#[derive(Clone, Debug)]
pub struct Trap {
    /// The filter that the request's subject must match.
    pub filter: String,
    /// How many such requests pass first.
    pub skip: usize,
    /// What happens to the request.
    pub fault: Fault,
}

/// What is on its way in one direction, each item with the time of its arrival.
struct Lane<T> {
    items: VecDeque<(Duration, T)>,
    stalled_until: Duration,
}

impl<T> Lane<T> {
    fn new() -> Self {
        Self { items: VecDeque::new(), stalled_until: Duration::ZERO }
    }

    fn next_arrival(&self) -> Option<Duration> {
        self.items.front().map(|(at, _)| self.stalled_until.max(*at))
    }

    fn take_arrived(&mut self, now: Duration) -> Option<T> {
        if self.next_arrival()? <= now { self.items.pop_front().map(|(_, item)| item) } else { None }
    }
}

struct Link {
    connection: Connection,
    latency: Duration,
    to_server: Lane<Operation>,
    to_client: Lane<(u64, Message)>,
    down_until: Option<Duration>,
}

/// A server and its clients.
#[derive(Default)]
pub struct Network {
    /// The server.
    pub server: Server,
    links: BTreeMap<ClientId, Link>,
    clients: u32,
    now: Duration,
    paused_until: Duration,
    traps: Vec<Trap>,
    sprung: Vec<(ClientId, Trap)>,
    /// The requests that have outlived their connections, each with the time of its arrival.
    strays: Vec<(Duration, Message)>,
}

impl Network {
    /// Adds a client, whose messages take `latency` in each direction.
    pub fn connect(&mut self, latency: Duration) -> (ClientId, Arc<dyn StandIn>) {
        self.clients += 1;
        let client = ClientId(self.clients);
        let connection = Connection::new(client);
        let link = Link {
            connection: connection.clone(),
            latency,
            to_server: Lane::new(),
            to_client: Lane::new(),
            down_until: None,
        };
        self.links.insert(client, link);
        (client, Arc::new(connection))
    }

    /// Takes a client away for good. What is already on its way to the server still arrives.
    pub fn remove(&mut self, client: ClientId) {
        let Some(mut link) = self.links.remove(&client) else { return };
        self.server.subscribers.filters.retain(|(subscriber, _), _| *subscriber != client);
        while let Some(at) = link.to_server.next_arrival() {
            if let Some(Operation::Publish(request)) = link.to_server.take_arrived(at) {
                self.strays.push((at, request));
            }
        }
    }

    /// Changes how long a client's messages take in each direction.
    pub fn set_latency(&mut self, client: ClientId, latency: Duration) {
        self.link(client).latency = latency;
    }

    /// Breaks a client's connection, which loses all that is on its way. The client is back after `outage`.
    pub fn disconnect(&mut self, client: ClientId, outage: Duration) {
        self.server.subscribers.filters.retain(|(subscriber, _), _| *subscriber != client);
        self.server.subscribers.sent.retain(|((subscriber, _), _)| *subscriber != client);
        let back_at = self.now + outage;
        let link = self.link(client);
        link.to_server = Lane::new();
        link.to_client = Lane::new();
        if link.down_until.replace(back_at).is_none() {
            link.connection.go_down();
        }
    }

    /// Stops the server for a while. It then acts on all that has come meanwhile.
    pub fn pause(&mut self, span: Duration) {
        self.paused_until = self.now + span;
    }

    /// Has a fault wait for its request.
    pub fn set_trap(&mut self, trap: Trap) {
        self.traps.push(trap);
    }

    /// Takes away the faults that still wait.
    pub fn clear_traps(&mut self) {
        self.traps.clear();
    }

    /// The traps that have caught a request since the last call, each with the client that had sent it.
    pub fn take_sprung(&mut self) -> Vec<(ClientId, Trap)> {
        std::mem::take(&mut self.sprung)
    }

    /// When something next arrives, if anything is on its way.
    pub fn next_arrival(&self) -> Option<Duration> {
        let of_link = |link: &Link| {
            let at_server = link.to_server.next_arrival().map(|at| at.max(self.paused_until));
            at_server.into_iter().chain(link.to_client.next_arrival()).min()
        };
        self.links.values().filter_map(of_link).min()
    }

    /// Carries all that is due by `now` to the server and back. Returns whether any client has got something.
    pub fn exchange(&mut self, now: Duration) -> bool {
        self.now = now;
        for link in self.links.values_mut() {
            if link.down_until.take_if(|until| now >= *until).is_some() {
                link.connection.come_up();
            }
            if link.down_until.is_none() {
                for operation in link.connection.take_unsent() {
                    link.to_server.items.push_back((now + link.latency, operation));
                }
            }
        }
        if now >= self.paused_until {
            self.run_server();
        }
        for ((client, subscription), message) in self.server.subscribers.sent.drain(..) {
            if let Some(link) = self.links.get_mut(&client) {
                link.to_client.items.push_back((now + link.latency, (subscription, message)));
            }
        }
        let mut has_delivered = false;
        for link in self.links.values_mut() {
            while let Some((subscription, message)) = link.to_client.take_arrived(now) {
                link.connection.deliver(subscription, message);
                has_delivered = true;
            }
        }
        has_delivered
    }

    fn link(&mut self, client: ClientId) -> &mut Link {
        self.links.get_mut(&client).expect("the client has not been removed")
    }

    fn run_server(&mut self) {
        let now = self.now;
        self.server.now = now;
        for (_, request) in self.strays.extract_if(.., |(at, _)| now >= *at) {
            self.server.receive(&request);
        }
        for client in Vec::from_iter(self.links.keys().copied()) {
            while let Some(operation) = self.link(client).to_server.take_arrived(now) {
                match operation {
                    Operation::Publish(request) => self.pass_on(client, request),
                    Operation::Subscribe(id, filter) => {
                        _ = self.server.subscribers.filters.insert((client, id), filter);
                    }
                    Operation::Unsubscribe(id) => _ = self.server.subscribers.filters.remove(&(client, id)),
                }
            }
        }
        self.server.advance(now);
    }

    /// The fault of the first trap that this request springs.
    fn spring(&mut self, client: ClientId, subject: &str) -> Option<Fault> {
        let place = self.traps.iter().position(|trap| overlaps(&trap.filter, subject))?;
        if self.traps[place].skip > 0 {
            self.traps[place].skip -= 1;
            return None;
        }
        let trap = self.traps.remove(place);
        let fault = trap.fault;
        self.sprung.push((client, trap));
        Some(fault)
    }

    fn pass_on(&mut self, client: ClientId, request: Message) {
        let now = self.now;
        match self.spring(client, &request.subject).unwrap_or(Fault::None) {
            Fault::None => self.server.receive(&request),
            Fault::Unanswered => self.server.receive(&without_answer(request)),
            Fault::AnsweredLate(delay) => {
                self.server.receive(&request);
                self.link(client).to_client.stalled_until = now + delay;
            }
            Fault::ArrivesLate(delay) => {
                let lane = &mut self.link(client).to_server;
                lane.stalled_until = now + delay;
                lane.items.push_front((now, Operation::Publish(request)));
            }
            Fault::NoResponders => self.server.route(&request, Response::NotListening),
            Fault::NewLeader(election) => {
                let stream = self.server.stream_behind(&request.subject).map(|stream| stream.name().to_owned());
                self.server.receive(&without_answer(request));
                self.server.replace_leader(&stream.unwrap_or_default(), election);
            }
            Fault::Reconnect(outage) => {
                self.server.receive(&request);
                self.disconnect(client, outage);
            }
            Fault::OutlivesConnection(delay) => {
                self.strays.push((now + delay, request));
                self.disconnect(client, Duration::ZERO);
            }
        }
    }
}

/// Sends a request's answers to a subject to which nobody listens.
fn without_answer(request: Message) -> Message {
    Message { reply: Some("_INBOX.lost".into()), ..request }
}

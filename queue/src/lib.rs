//! All that lives in NATS. No other crate names a subject or a stream.
//!
//! - [`Nats`] is the connection, and [`Stream`] and [`Feed`] read and write one JetStream stream.
//! - [`Queues`] are a destination's streams, and [`Envelope`] is a message in them.
//! - [`Snapshot`] is the config that the operator publishes, and [`Config`] is the same, compiled by a pod.
//! - [`Member`] is a pod's presence and lease, and [`Board`] shows all pods, owners and workers.
//! - [`Fanout`] stores a routed message, and [`control`] carries commands to a worker.

mod board;
mod browse;
mod bucket;
mod config;
pub mod control;
mod envelope;
mod error;
mod fanout;
mod feed;
mod layout;
mod member;
pub mod metrics;
mod nats;
mod queues;
mod seal;
mod snapshot;
mod stream;
mod time;

pub use board::{Board, Presence, Report, Role};
pub use browse::Browser;
pub use config::{Config, Routed, Target};
pub use envelope::{Envelope, Fate, History, Message};
pub use error::Error;
pub use fanout::{Fanout, Refusal, Stored};
pub use feed::{Feed, FeedEvent, Pull};
pub use layout::{Holder, Layout, StreamSpec};
pub use member::{Lease, Member, PRESENCE};
pub use nats::{Nats, NatsOptions};
pub use queues::{Lane, Queue, Queues, Shelf, Shelves};
pub use seal::{Sealed, SealingKey};
pub use snapshot::{Credentials, Entry, Hold, SenderSecrets, Snapshot};
pub use stream::{Position, Receipt, Record, Stream, StreamInfo};
pub use time::Timestamp;

/// What the endpoint queue is called wherever a destination's id would stand. No id starts with `_`.
pub const ENDPOINT: &str = "_endpoint";

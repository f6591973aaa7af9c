//! All that lives in NATS. No other crate names a subject or a stream.
//!
//! - [`Nats`] is the connection, and [`Stream`] and [`Consumer`] read and write one JetStream stream.
//! - [`Queues`] are a destination's streams, and [`Envelope`] is a message in them.
//! - [`Snapshot`] is the config that the operator publishes, and [`Config`] is the same, compiled by a pod.
//! - [`Member`] is a pod's presence and lease, and [`ClusterState`] shows all pods, owners and workers.
//! - [`Fanout`] stores a routed message, and [`control`] carries commands to a worker.

mod cluster;
mod config;
mod jetstream;
pub mod metrics;
mod store;

pub use cluster::cluster_state::{ClusterState, Presence, Role};
pub use cluster::control;
pub use cluster::member::{ConfigGuard, Lease, Member, PRESENCE};
pub use cluster::report::*;
pub use config::compiled::{Config, Routed, Target};
pub use config::route::*;
pub use config::seal::{Sealed, SealingKey};
pub use config::snapshot::{Credentials, Entry, Hold, SenderSecrets, Snapshot};
pub use jetstream::connection::{Nats, NatsOptions};
pub use jetstream::consumer::{Consumer, ConsumerEvent, Pull, PullEnd};
pub use jetstream::error::Error;
pub use jetstream::stream::{Position, Receipt, Record, Stream, StreamInfo};
pub use jetstream::time::Timestamp;
pub use store::browse::Browser;
pub use store::envelope::{DeadReason, Envelope, History, Message};
pub use store::fanout::{Fanout, Refusal, Stored};
pub use store::handle::*;
pub use store::layout::{Holder, Layout, StreamSpec};
pub use store::queues::{Lane, Queue, Queues, RetrySubject, RetrySubjects};

/// What the endpoint queue is called wherever a destination's id would stand. No id starts with `_`.
pub const ENDPOINT: &str = "_endpoint";

//! The JetStream client: streams, consumers, key-value buckets and their errors. It knows nothing of the hub.
//!
//! It uses async-nats for the connection and for JetStream's types, and makes the calls itself. The hub must know of
//! each call whether it happened, did not happen, or may have, and async-nats's own calls do not say:
//!
//! - A request that is made while disconnected is sent after the reconnection, when its caller has given up.
//! - A request that is never answered keeps its entry in the client for good.
//! - A publish counts as stored when NATS answers with the sequence 0, although nothing was stored.
//! - A pull's stream of messages goes on after a reconnection, and does not say that some were missed.

mod absence;
mod census;
mod clock;
mod connection;
mod consumer;
mod deadline;
mod error;
mod key_value;
mod options;
mod refusals;
mod scan;
mod stream;
mod stream_info;
mod time;
mod transport;

pub use census::Census;
pub use connection::{LONG_TIMEOUT, Nats, REQUEST_TIMEOUT, encode, parse};
pub use consumer::{Pull, PullConsumer, PullEnd};
pub use deadline::Deadline;
pub use error::{Cause, Error};
pub use key_value::{Bucket, NO_REVISION, Nudges, Slot};
pub use options::{ConnectError, NatsOptions};
pub use refusals::{Operation, Refusal, Refusals};
pub use scan::{Found, Scan};
pub use stream::{Conditions, EVERY_SUBJECT, Published, RETRY_PAUSE, RawMessage, Receipt, Stream};
pub use stream_info::{MAX_AGE, MIN_AGE, StreamInfo};
pub use transport::{StandIn, Subscription, Transport};

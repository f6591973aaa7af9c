//! A destination's queues in NATS: their layout, writing to them, reading from them, and their capacity.
//!
//! [`Queues`] names a destination's streams. A [`Writer`] stores messages in them, a [`Consumer`] brings those to the
//! destination's owner, and a [`MessageStore`] removes them.
//!
//! | File | Job |
//! |---|---|
//! | `queues`, `retry_queue`, `buckets` | The names of a destination's streams and subjects, and of the hub's buckets |
//! | `layout`, `metadata`, `stream_kind` | How each stream is set up, and how it is recognised |
//! | `stream_spec`, `closing` | How a stream is changed or deleted safely |
//! | `writer`, `moves` | Every way to store a message, and the ids that make a move happen once |
//! | `write`, `compression` | Storing one record, through elections and growth, and in less room |
//! | `wake` | How a writer wakes the owner of an idle queue |
//! | `pool` | When a queue grows, and how far |
//! | `pack` | Several messages in one record, and when that record is removed |
//! | `record`, `handle`, `queue_stream` | A message that has been read, its name, and the stream that it came from |
//! | `consumer`, `message_store` | How a worker takes messages, and removes them |
//! | `step_reader`, `retry_remover` | Reading and removing many retries that are due at once |
//! | `browse` | Reading a queue without taking anything |
//! | `purge` | Counting and deleting the messages up to an end |
//! | [`backup`] | Reading every message for a backup, and storing them again |

pub mod backup;
mod browse;
mod buckets;
mod closing;
mod compression;
mod consumer;
mod error;
mod handle;
mod layout;
mod message_store;
mod metadata;
mod moves;
mod pack;
mod pool;
mod purge;
mod queue_stream;
mod queues;
mod record;
mod retry_queue;
mod retry_remover;
mod step_reader;
mod stream_kind;
mod stream_spec;
mod wake;
mod write;
mod writer;

pub use browse::Browser;
pub use buckets::{config_bucket, state_bucket};
pub use compression::{allow_compression, compress_if_allowed};
pub use consumer::{Consumer, ConsumerEvent};
pub use error::QueueError;
pub use handle::{Claim, Cursor, MessageHandle, StoredMessage};
pub use layout::{Layout, Listing, Sizing};
pub use message_store::MessageStore;
pub use metadata::{Holder, HubStream};
pub use moves::Move;
pub use pool::account::{LEDGER_KEY, Pool, StoredLedger};
pub use pool::allocation::{Demand, Request, Shortfall};
pub use pool::ledger::{Bound, Grantee, Ledger, Limits, Terms};
pub use pool::room::{Room, Seen, Space};
pub use purge::{Count, PurgeEnd, count_up_to, delete_up_to, info_up_to};
pub use queue_stream::QueueStream;
pub use queues::Queues;
pub use record::Record;
pub use retry_queue::{BACKOFF_STEPS, Inventory, backoff_step, retry_due_at};
pub use stream_kind::StreamKind;
pub use stream_spec::{StreamSpec, shrink};
pub use write::Repeat;
pub use writer::{Stored, Writer};

//! A fake JetStream, as far as the hub uses one. It does no I/O, and its time is passed in.
//!
//! It stands for a whole cluster, and stores each message at once. It has no disk and no limit of its own on storage.
//!
//! | File | Job |
//! |---|---|
//! | `network` | The links between the clients and the server, and what goes wrong on them |
//! | `connection` | A client's end of its link |
//! | `server`, `subscribers` | Routing a message to the subscribers, a stream or the API |
//! | `api` | JetStream's requests and their answers |
//! | `stream`, `record`, `consumer` | What a stream holds, and what a consumer has delivered |
//! | `wire` | Subjects, messages, errors and times as NATS writes them |

mod api;
mod connection;
mod consumer;
mod network;
mod record;
mod server;
mod stream;
mod subscribers;
mod wire;

pub use network::{Fault, Network, Trap};
pub use record::Record;
pub use server::Server;
pub use stream::{Change, Removal, Stream};
pub use subscribers::ClientId;

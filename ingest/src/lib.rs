//! HTTP in. A request is admitted within limits (`server`, `body`), its sender is verified (`senders`), its headers
//! are made ready to forward (`headers`, [`via`]), and it is routed, stored and answered (`accept`, `split`,
//! `store`, `copies`, `answer`).

mod accept;
mod answer;
mod body;
mod copies;
mod cors;
mod deadline;
mod headers;
mod history;
mod metrics;
mod options;
mod refusals;
mod senders;
mod server;
mod split;
mod store;
pub mod via;

pub use accept::Intake;
pub use headers::{Peer, end_to_end};
pub use options::Options;
pub use senders::{has_proof, remove_proof, remove_token};
pub use server::serve;

//! Turns resources into streams and config, and reports on the hub.
//!
//! | Folder | Job |
//! |---|---|
//! | [`files`], [`kubernetes`] | The two sources of resources. Each hands all it has to the reconciler, over and over |
//! | `reconcile` | One pass: decides the config, brings the streams in line, publishes, and removes what is done |
//! | [`hub_events`] | Tells the destinations that ask for it how the others are doing |
//! | `issuers` | Fetches the keys that senders' tokens are verified with |
//! | `status` | Puts the hub's state and its troubles together |

mod action_events;
mod api_call;
mod error;
pub mod files;
mod finding;
pub mod finisher;
mod history;
mod hub;
pub mod hub_events;
mod issuers;
mod keys;
pub mod kubernetes;
mod metrics;
mod reconcile;
mod resources;
mod status;

pub use error::OperatorError;
pub use hub::Hub;
pub use issuers::FetchDocument;
pub use keys::Keys;
pub use metrics::DELETED;
pub use reconcile::disk::Disk;
pub use status::live::read_status;
pub use status::narrow::narrow;
pub use status::overview::refused_actions;

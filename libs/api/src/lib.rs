//! The HTTP APIs, version 1: their JSON, the admin API's routes and client, and their OpenAPI descriptions.
//!
//! Fields may be added, and none is ever removed or changed. Nothing here needs NATS or a cluster.

mod address;
mod answer;
mod backup;
mod charts;
mod client;
mod history;
mod messages;
pub mod openapi;
mod pasted;
mod problem;
mod receipt;
mod receivers;
mod rights;
mod route;
mod routing;
mod status;
mod time;
mod trouble;

pub use address::*;
pub use answer::answer_words;
pub use backup::*;
pub use charts::*;
pub use client::{CallError, Client, Transport};
pub use history::*;
pub use messages::*;
pub use pasted::Unreadable;
pub use problem::*;
pub use receipt::Receipt;
pub use receivers::*;
pub use rights::*;
pub use route::{GUARD_HEADER, Route};
pub use routing::*;
pub use status::*;
pub use time::*;
pub use trouble::*;

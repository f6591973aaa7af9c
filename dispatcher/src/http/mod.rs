//! One attempt to deliver a message over HTTP.

mod attempt;
mod client;
mod pool;

pub(crate) use attempt::Courier;

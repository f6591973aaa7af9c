//! The JetStream client: streams, consumers, key-value buckets and their errors.

pub(crate) mod connection;
pub(crate) mod consumer;
pub(crate) mod error;
pub(crate) mod key_value;
pub(crate) mod stream;
pub(crate) mod time;

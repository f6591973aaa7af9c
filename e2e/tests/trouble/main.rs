//! Trouble is visible without reading logs: in `status`, in Events, in conditions and in metrics.
#![cfg(test)]

mod deliveries;
mod filters;
mod health;
mod loss;
mod nats;
mod pauses;
mod queues;
mod senders;
mod support;

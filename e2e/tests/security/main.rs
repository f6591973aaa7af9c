//! Safe to expose: verified senders, authenticated deliveries, sealed secrets, guarded egress and bounded ingest.
#![cfg(test)]

mod credentials;
mod crowds;
mod door;
mod egress;
mod example;
mod headers;
mod leaks;
mod limits;
mod nats;
mod protocols;
mod rotation;
mod secrets;
mod senders;
mod support;
mod tenants;
mod tls;

//! The operator on a real API server, driven with kubectl. Each test has a namespace, a NATS and a hub of its own.
#![cfg(test)]

mod cluster;
mod deletion;
mod identity;
mod journey;
mod operator;
mod schema;
mod status;

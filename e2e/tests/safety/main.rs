//! The hub fails safely: it misses no message, opens no door, and ignores nothing that it does not understand.
#![cfg(test)]

mod dead_letters;
mod kubectl_yaml;
mod leadership;
mod manifests;
mod meddling;
mod messages;
mod nats_limits;
mod removal;
mod settings;
mod support;
mod versions;

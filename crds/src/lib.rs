//! The two resources, and everything that users write in them. Nothing here does I/O.
//!
//! - [`resource`]: the Kubernetes types, as written.
//! - [`config`]: the same, validated and with defaults filled in. Only these reach the request path.
//! - [`routing`]: which destinations get a message.
//! - [`manifest`] and [`data_hub`]: the file formats that resources are read from.

pub mod config;
pub mod data_hub;
mod id;
mod invalid;
pub mod manifest;
pub mod resource;
pub mod routing;
pub mod size;
pub mod text;
pub mod timespan;

pub use id::DestinationId;
pub use invalid::Invalid;

/// A fixed seed, so that a property test fails the same way for everyone.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

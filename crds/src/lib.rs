//! The two resources, and everything that users write in them. Nothing here does I/O.
//!
//! - [`resource`]: the Kubernetes types, as written.
//! - [`config`]: the same, validated and with defaults filled in. Only these reach the request path.
//!   [`config::router`] hands its filters to the `waystation-routing` crate.
//! - [`content`]: how a spec or a Secret is read from a resource's JSON.
//! - [`previous_release`]: what the pods of the release before this one can read.
//! - [`secret_text`]: how the entries of Secrets are read.

pub mod config;
pub mod content;
mod invalid;
pub mod previous_release;
pub mod resource;
pub mod secret_text;
pub mod size;
pub mod text;
pub mod timespan;

pub use invalid::{Invalid, require};
pub use waystation_message::DestinationId;

/// A fixed seed, so that a property test fails the same way for everyone.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

//! The two resources, and everything that users write in them. Nothing here does I/O.
//!
//! - [`resource`]: the Kubernetes types, as written.
//! - [`config`]: the same, validated and with defaults filled in. Only these reach the request path.
//!   [`config::router`] hands its filters to the `waystation-routing` crate.
//! - [`manifest`] and [`data_hub`]: the file formats that resources are read from.
//! - [`secret_text`]: how the entries of Secrets are read.

pub mod config;
pub mod data_hub;
mod id;
mod invalid;
pub mod manifest;
pub mod resource;
pub mod secret_text;
pub mod size;
pub mod text;
pub mod timespan;

pub use id::DestinationId;
pub use invalid::Invalid;

/// How much of the config this build understands. The first release is level 1.
///
/// Each pod reports its level. The operator publishes an edit only when every live pod has the level that
/// [`config::DestinationConfig::feature_level`] or [`config::Settings::feature_level`] gives for it.
///
/// To add a field, or a new value for one:
///
/// 1. If the newest constant in [`waystation_routing::level`] has been released, add the next one there, and set this
///    constant to it.
/// 2. Make the resource's `feature_level` return at least that level whenever the field is set. Leaving the field out
///    must keep the old behaviour, and so the old level.
pub const FEATURE_LEVEL: u32 = waystation_routing::level::SECOND_RELEASE;

/// A fixed seed, so that a property test fails the same way for everyone.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

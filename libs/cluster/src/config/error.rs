//! What can go wrong with the published config.

use waystation_jetstream::{Cause, Error};

/// Why the config could not be read, published or put in force.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// A call to NATS has failed.
    #[error(transparent)]
    Nats(#[from] Error),
    /// It is stored in a format that this version does not know.
    #[error("cannot read the published config: it is from a later version of Waystation")]
    LaterVersion,
    /// What is stored is not compressed JSON.
    #[error("cannot read the published config: {0}")]
    Corrupt(Cause),
    /// It could not be compressed.
    #[error("cannot compress the config: {0}")]
    Compression(Cause),
    /// One of its destinations does not even have an id.
    #[error("cannot compile the config: {0}")]
    Invalid(Cause),
}

//! What can go wrong in a pass of the operator.

use waystation_cluster::ConfigError;
use waystation_jetstream::Error;
use waystation_queue::QueueError;

/// Why the operator could not read the hub, or bring it in line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OperatorError {
    /// A call to NATS has failed, whichever crate made it.
    #[error(transparent)]
    Nats(#[from] Error),
    /// A queue or the pool has failed in another way.
    #[error(transparent)]
    Queue(QueueError),
    /// The published config has failed in another way.
    #[error(transparent)]
    Config(ConfigError),
    /// Nothing answers JetStream's API.
    #[error(
        "cannot reach JetStream: no server answers; check that it is enabled, and give --nats-domain if it has a domain"
    )]
    NoJetStream,
    /// A new Destination's queues exist, and belong to this namespace.
    #[error("cannot adopt the queues: they belong to the namespace {0}")]
    ForeignQueues(String),
}

impl From<QueueError> for OperatorError {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Nats(error) => Self::Nats(error),
            other => Self::Queue(other),
        }
    }
}

impl From<ConfigError> for OperatorError {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Nats(error) => Self::Nats(error),
            other => Self::Config(other),
        }
    }
}

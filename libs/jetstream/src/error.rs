//! What can go wrong between the hub and NATS.

use std::fmt;
use std::sync::Arc;

use async_nats::jetstream::ErrorCode;
use serde::Deserialize;

/// Why a call to NATS failed. Where it matters, the variant says whether the call may have taken effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("not connected to NATS")]
    Disconnected,
    /// Nothing was sent, because the handle's deadline has passed, or a later operator has written the config.
    #[error("this operator no longer leads")]
    Deposed,
    /// Nothing was done: the stream is missing, or is electing a leader.
    #[error("no NATS server answers for this stream or consumer")]
    NoResponders,
    /// The request may or may not have taken effect.
    #[error("NATS did not answer in time")]
    Unanswered,
    /// The stream has reached its size.
    #[error("the stream is full")]
    Full,
    /// The message was stored under a higher `max_payload` than the server has now.
    #[error("the message is larger than NATS's max_payload")]
    TooLarge,
    /// The server or the account has reached its storage limit.
    #[error("NATS has too little storage left")]
    NoSpace,
    /// NATS says that there is no such stream.
    #[error("the stream does not exist")]
    NoStream,
    /// NATS says that there is no such consumer.
    #[error("the consumer does not exist")]
    NoConsumer,
    /// NATS says that there is no such message.
    #[error("the message does not exist")]
    NoMessage,
    /// The named stream counts a message that NATS does not return. This is how a disk's read error looks.
    #[error("NATS cannot read a message that the stream {0} holds: check its disk")]
    Unreadable(Arc<str>),
    /// An expected sequence did not hold.
    #[error("someone else wrote first")]
    Conflict,
    /// Any other refusal.
    #[error("NATS answered: {description} ({})", code.0)]
    Refused {
        /// JetStream's number for the error.
        code: ErrorCode,
        /// NATS's own words.
        description: String,
    },
    /// The server is too old to keep the hub's promise.
    #[error("the server is NATS {0}, and the hub needs NATS 2.15 or later")]
    OldServer(String),
    /// The stream is on the cluster's record, and is denied all the same.
    #[error("cannot read a stream: {0} exists, and no NATS server has it ready")]
    NotReady(Arc<str>),
    /// The client would not start a subscription.
    #[error("cannot subscribe: {0}")]
    Subscribe(Cause),
    /// The client would not take a message.
    #[error("cannot send to NATS: {0}")]
    Send(Cause),
    /// An answer, or a value in it, is not in the expected form.
    #[error("cannot read NATS's answer: {0}")]
    BadAnswer(Cause),
    /// An answer has a status in place of a body.
    #[error("cannot use NATS's answer: it has the status {0}")]
    Status(u16),
    /// NATS has confirmed a publish that it has not stored.
    #[error("cannot store a message: NATS gave it no sequence")]
    NoSequence,
    /// A consumer has skipped a delivery, and must be replaced.
    #[error("cannot pull: a message went missing between NATS and the worker")]
    MissedDelivery,
    /// NATS has ended a pull early.
    #[error("cannot pull: NATS answered: {status} {description}")]
    PullRefused {
        /// The status that ended it.
        status: u16,
        /// NATS's own words.
        description: String,
    },
}

/// Another library's error. It is shared, so that an [`Error`] can be cloned and compared.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// Wraps an error.
    pub fn new(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Cause {}

/// The `error` in one of JetStream's answers. async-nats's type for it does not give out the description.
#[derive(Deserialize)]
pub(super) struct ApiError {
    #[serde(default)]
    err_code: ErrorCode,
    #[serde(default)]
    description: String,
}

impl From<ApiError> for Error {
    fn from(ApiError { err_code: code, description }: ApiError) -> Self {
        match code {
            // This code covers every failure to store, so only the text tells a full stream from a broken disk.
            ErrorCode::STREAM_STORE_FAILED if description.starts_with("maximum") => Self::Full,
            ErrorCode::ACCOUNT_RESOURCES_EXCEEDED | ErrorCode::STORAGE_RESOURCES_EXCEEDED => Self::NoSpace,
            ErrorCode::CLUSTER_NO_PEERS if description.contains("insufficient storage") => Self::NoSpace,
            ErrorCode::STREAM_NOT_FOUND => Self::NoStream,
            ErrorCode::CONSUMER_NOT_FOUND => Self::NoConsumer,
            ErrorCode::NO_MESSAGE_FOUND | ErrorCode::SEQUENCE_NOT_FOUND => Self::NoMessage,
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT => Self::Conflict,
            _ => Self::Refused { code, description },
        }
    }
}

impl Error {
    /// Whether a stream was refused because the server limits how long it may remember message ids.
    pub fn is_duplicate_window_limit(&self) -> bool {
        matches!(self, Self::Refused { description, .. } if description.contains("duplicates window"))
    }

    /// Whether the same publish may succeed in a moment, and certainly stored nothing new this time.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Disconnected | Self::NoResponders => true,
            // The cluster is electing a leader, a message with the same id is still being stored, or the stream is busy.
            Self::Refused { code, .. } => matches!(
                *code,
                ErrorCode::CLUSTER_NOT_AVAILABLE
                    | ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT
                    | ErrorCode::STREAM_TOO_MANY_REQUESTS
            ),
            _ => false,
        }
    }
}

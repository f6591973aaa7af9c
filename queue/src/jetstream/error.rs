//! What can go wrong between the hub and NATS.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("not connected to NATS")]
    Disconnected,
    /// Nothing was done: the stream is missing, or is electing a leader.
    #[error("no NATS server answers for this stream or consumer")]
    NoResponders,
    /// The request may or may not have taken effect.
    #[error("NATS did not answer in time")]
    Unanswered,
    #[error("the stream is full")]
    Full,
    /// The message was stored under a higher `max_payload` than the server has now.
    #[error("the message is larger than NATS's max_payload")]
    TooLarge,
    #[error("NATS has too little storage left")]
    NoSpace,
    #[error("the stream does not exist")]
    NoStream,
    #[error("the consumer does not exist")]
    NoConsumer,
    #[error("the message does not exist")]
    NoMessage,
    /// An expected sequence did not hold.
    #[error("someone else wrote first")]
    Conflict,
    #[error("NATS answered: {description} ({code})")]
    Refused { code: u32, description: String },
    #[error("{0}")]
    Unexpected(String),
}

#[derive(Deserialize)]
pub(crate) struct ApiError {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl From<ApiError> for Error {
    fn from(ApiError { err_code: code, description }: ApiError) -> Self {
        match code {
            // This code covers every failure to store, so only the text tells a full stream from a broken disk.
            10077 if description.starts_with("maximum") => Self::Full,
            10002 | 10047 => Self::NoSpace,
            10005 if description.contains("insufficient storage") => Self::NoSpace,
            10059 => Self::NoStream,
            10014 => Self::NoConsumer,
            10037 | 10043 => Self::NoMessage,
            10071 | 10164 => Self::Conflict,
            _ => Self::Refused { code, description },
        }
    }
}

impl Error {
    /// Whether a message was refused for want of room, and so must wait where it is.
    pub fn is_no_room(&self) -> bool {
        matches!(self, Self::Full | Self::TooLarge)
    }

    /// Whether the same publish may succeed in a moment, and certainly stored nothing new this time.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Disconnected | Self::NoResponders | Self::Refused { code: 10008 | 10158 | 10167, .. })
    }

    pub(crate) fn unexpected(cause: impl std::fmt::Display) -> Self {
        Self::Unexpected(cause.to_string())
    }
}

//! Why a part of a message cannot be read.

use super::limits::{MAX_BODY_VALUES, MAX_DEPTH, MAX_INFLATED_BYTES};

/// A body, or one value in a message, is not what it claims to be or is beyond a limit. No text quotes the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the body has a Content-Encoding other than one of gzip, deflate, zstd and br")]
    UnknownCompression,
    #[error("the body is not valid {0}, which its Content-Encoding says that it is")]
    BrokenCompression(&'static str),
    #[error("the body inflates past its limit of {} MiB", MAX_INFLATED_BYTES >> 20)]
    TooLarge,
    #[error("the body declares a charset or a transfer encoding that is unknown")]
    UnknownCharset,
    #[error("the message has text that is not valid {0}")]
    Malformed(&'static str),
    #[error("the body has a string with half a surrogate pair")]
    HalfSurrogate,
    #[error("the body cannot be read as one JSON value, and its Content-Type says that it is JSON")]
    NotJson,
    #[error("the body cannot be read as XML, and its Content-Type says that it is XML")]
    NotXml,
    #[error("the body cannot be read as a multipart form, and its Content-Type says that it is one")]
    NotMultipart,
    #[error("the body is nested too deeply: its limit is {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it reads more than its budget of {},000 values of the body", MAX_BODY_VALUES / 1000)]
    TooManyValues,
    #[error("the body is not text")]
    NotText,
    #[error("the answer's body is too long, or has not come whole")]
    CutShort,
}

//! What has been tried with a message. It is stored as a section of the envelope.

use bytes::{Buf, BufMut};

use crate::text::clip;
use crate::time::Timestamp;

/// The attempts that a message has had at one destination.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttemptLog {
    /// How many requests were made.
    pub attempts: u32,
    /// How many of them were errors.
    pub errors: u32,
    /// When the first error came.
    pub first_error: Timestamp,
    /// When the last request was made.
    pub last_attempt: Timestamp,
    /// The status of the last answer.
    pub status: Option<u16>,
    /// Whether it is a dead letter, and why.
    pub dead_reason: DeadReason,
    /// The start of the last answer, or the cause of the failure.
    pub excerpt: String,
}

/// Why a message is a dead letter, if it is one. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeadReason {
    /// It is not a dead letter.
    #[default]
    Waiting = 0,
    /// The destination rejected it until its time ran out.
    GaveUp = 1,
    /// Someone cancelled it.
    Cancelled = 2,
    /// The stored bytes were not an envelope that this version reads. They are this one's body.
    Unreadable = 3,
    /// The destination's filter could not decide on it. A copy has this reason from then on, in whichever queue it is.
    ///
    /// Release 0.2 cannot read such a copy. So it keeps it as a dead letter too, and never judges it by its own rules.
    FilterFailed = 4,
    /// It was older than the destination's `maxAge`.
    Expired = 5,
}

impl DeadReason {
    const ALL: [Self; 6] =
        [Self::Waiting, Self::GaveUp, Self::Cancelled, Self::Unreadable, Self::FilterFailed, Self::Expired];

    /// The reason's name in metrics and JSON.
    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::GaveUp => "gave_up",
            Self::Cancelled => "cancelled",
            Self::Unreadable => "unreadable",
            Self::FilterFailed => "filter_failed",
            Self::Expired => "expired",
        }
    }
}

impl AttemptLog {
    /// The excerpt is padded to this many bytes, so that rescheduling a message never makes it larger.
    pub const EXCERPT: usize = 256;

    /// The stored size: two counts, two times, the status, the reason and the excerpt.
    pub(crate) const SIZE: usize = 2 * 4 + 2 * 8 + 2 + 1 + Self::EXCERPT;

    /// The log of a copy on which the filter has failed for this cause.
    pub fn of_filter_failure(excerpt: String) -> Self {
        Self { dead_reason: DeadReason::FilterFailed, excerpt, ..Self::default() }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let excerpt = clip(&self.excerpt, Self::EXCERPT);
        out.put_u32(self.attempts);
        out.put_u32(self.errors);
        out.put_u64(self.first_error.0);
        out.put_u64(self.last_attempt.0);
        out.put_u16(self.status.unwrap_or(0));
        out.put_u8(self.dead_reason as u8);
        out.put_slice(excerpt.as_bytes());
        out.put_bytes(0, Self::EXCERPT - excerpt.len());
    }

    pub(crate) fn read(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            attempts: bytes.try_get_u32().ok()?,
            errors: bytes.try_get_u32().ok()?,
            first_error: Timestamp(bytes.try_get_u64().ok()?),
            last_attempt: Timestamp(bytes.try_get_u64().ok()?),
            status: Some(bytes.try_get_u16().ok()?).filter(|&status| status != 0),
            dead_reason: *DeadReason::ALL.get(usize::from(bytes.try_get_u8().ok()?))?,
            excerpt: str::from_utf8(bytes.get(..Self::EXCERPT)?).ok()?.trim_end_matches('\0').into(),
        })
    }
}

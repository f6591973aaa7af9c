//! The ways in which evaluating an expression can end without a value.

/// An expression could not be evaluated on a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    /// What went wrong. It is shown in status and Events, so it may quote the expression but never the message.
    pub cause: String,
    /// The only cause is that the message lacks a key that the expression reads.
    pub is_missing_key: bool,
}

/// Routing was stopped by its [`Allowance`](crate::budget::Allowance), and has decided nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("routing was interrupted")]
pub struct Interrupted;

/// Why a part of an expression has no value.
#[derive(Debug)]
pub(crate) enum Stop {
    /// An error in CEL's sense. `||`, `&&`, `exists` and `all` ignore it if another operand decides the result.
    Error(Failure),
    /// The budget has run out. Nothing ignores this, and the whole expression fails.
    OverBudget(Failure),
    Interrupted,
}

impl Stop {
    pub(crate) fn error(cause: impl Into<String>) -> Self {
        Self::Error(Failure { cause: cause.into(), is_missing_key: false })
    }

    pub(crate) fn missing_key(cause: impl Into<String>) -> Self {
        Self::Error(Failure { cause: cause.into(), is_missing_key: true })
    }

    pub(crate) fn over_budget(cause: String) -> Self {
        Self::OverBudget(Failure { cause, is_missing_key: false })
    }
}

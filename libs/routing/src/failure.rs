//! The ways in which evaluating an expression can end without a value.

use std::borrow::Cow;

use crate::body::Unreadable;

/// An expression or a field source could not be evaluated on a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct EvaluationError {
    /// What went wrong. It is shown in status and Events, so it may quote the expression but never the message.
    pub cause: String,
}

impl EvaluationError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into() }
    }
}

impl From<Unreadable> for EvaluationError {
    fn from(unreadable: Unreadable) -> Self {
        Self::new(unreadable.to_string())
    }
}

/// Routing was stopped by its [`Allowance`](crate::budget::Allowance), and has decided nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("routing was interrupted")]
pub struct Interrupted;

/// Why a part of an expression has no value.
///
/// The first two are errors in CEL's sense. `||`, `&&`, `exists` and `all` ignore them if another operand decides the
/// result.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The message lacks what the expression names. That is normal for a filter, so the cause is usually a constant.
    Missing(Cow<'static, str>),
    Error(EvaluationError),
    /// The budget has run out. Nothing ignores this, and the whole expression fails.
    OverBudget(EvaluationError),
    Interrupted,
}

impl Stop {
    /// A value is needed, and it is `null`.
    pub(crate) const NULL: Self = Self::missing("it needs a value, and has null");

    pub(crate) const fn missing(cause: &'static str) -> Self {
        Self::Missing(Cow::Borrowed(cause))
    }

    pub(crate) fn error(cause: impl Into<String>) -> Self {
        Self::Error(EvaluationError::new(cause))
    }

    pub(crate) fn over_budget(cause: String) -> Self {
        Self::OverBudget(EvaluationError::new(cause))
    }
}

impl From<Unreadable> for Stop {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::TooManyValues => Self::OverBudget(unreadable.into()),
            _ => Self::Error(unreadable.into()),
        }
    }
}

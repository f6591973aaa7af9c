//! How much of a body is read.

/// How deeply JSON and XML are read.
pub(super) const MAX_DEPTH: usize = 128;

/// The most that a body may inflate to. No decoder may keep a larger window either.
/// It is the largest that standard Brotli has.
pub(super) const MAX_INFLATED_BYTES: usize = 16 << 20;

/// The JSON values or form fields of a body that one expression may read. They take many times the body's size.
pub(crate) const MAX_BODY_VALUES: usize = 250_000;

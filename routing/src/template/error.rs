//! How compiling or rendering a template fails.

/// A part of a template is invalid, or has failed on a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct TemplateError {
    /// The path of the field inside the template, such as `json.lines[0]`.
    pub field: String,
    /// What is wrong. It may quote the template, but never the message.
    pub cause: String,
}

impl TemplateError {
    pub(super) fn new(field: &str, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }
}

/// Why rendering has given no request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    /// The template fails on this message, on every pod and on every try.
    #[error(transparent)]
    Failed(#[from] TemplateError),
    /// The [`Allowance`] has ended, and nothing has been decided.
    #[error("rendering was interrupted")]
    Interrupted,
}

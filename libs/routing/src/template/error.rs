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

/// An expression that compiles and can never work. It does not stop compiling, because a template that is in force at
/// an upgrade keeps running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateFlaw {
    /// The whole string that the expression stands in.
    pub text: String,
    /// Where that is, and what is wrong.
    pub error: TemplateError,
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

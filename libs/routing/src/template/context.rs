//! What the parts of one template share while it is compiled, and while it is rendered.

use std::sync::Arc;

use waystation_message::clip;

use super::error::{RenderError, TemplateError, TemplateFlaw};
use crate::body::document::Members;
use crate::budget::Meter;
use crate::expression::{AnyValue, Expression, Output, Scope, Variable, Variables};
use crate::failure::Stop;

const MAX_EXPRESSIONS: usize = 256;

/// An error quotes this many bytes of an expression, which leaves room for the cause in a message's last failure.
const MAX_QUOTED_BYTES: usize = 60;

/// Compiles a template's expressions, and gathers what they read.
#[derive(Default)]
pub(super) struct Compiler {
    pub members: Members,
    pub may_read_body: bool,
    pub flaws: Vec<TemplateFlaw>,
    expressions: usize,
}

impl Compiler {
    /// Compiles what stands between `${` and `}` in `text`.
    pub(super) fn expression(
        &mut self,
        field: &str,
        text: &str,
        source: &str,
    ) -> Result<Arc<Expression>, TemplateError> {
        self.expressions += 1;
        if self.expressions > MAX_EXPRESSIONS {
            return Err(TemplateError::new(field, format!("a request may have {MAX_EXPRESSIONS} expressions in all")));
        }
        let invalid = |cause: &str| TemplateError::new(field, format!("{} {cause}", quoted(source)));
        let expression =
            Expression::compile_in(Scope::Template, source).map_err(|error| invalid(&error.to_string()))?;
        if let Some(flaw) = expression.flaw() {
            self.flaws.push(TemplateFlaw { text: text.into(), error: invalid(flaw) });
        }
        self.members.add(expression.members());
        self.may_read_body |= expression.variables().any(Variable::may_read_body);
        Ok(expression)
    }
}

/// One message's variables, and the one budget that all of a template's parts share.
pub(super) struct Rendering<'a, 'v, 'm> {
    pub variables: &'a Variables<'v, 'm>,
    pub meter: &'a Meter<'a>,
}

impl<'a> Rendering<'a, '_, '_> {
    /// An empty output that may grow to `limit` bytes.
    pub(super) fn output(&self, limit: usize) -> Output<'a> {
        Output::new(limit, self.meter)
    }

    /// Evaluates an expression that stands in `field`, and hands its value to `use_value`.
    pub(super) fn evaluate<T>(
        &self,
        field: &str,
        expression: &Expression,
        use_value: impl FnOnce(&AnyValue) -> Result<T, Stop>,
    ) -> Result<T, RenderError> {
        expression.evaluate(self.variables, self.meter, use_value).map_err(|stop| match stopped(field, stop) {
            RenderError::Failed(error) => {
                TemplateError::new(field, format!("{} failed: {}", quoted(expression.source()), error.cause)).into()
            }
            RenderError::Interrupted => RenderError::Interrupted,
        })
    }
}

/// The error for work on `field` that has stopped.
pub(super) fn stopped(field: &str, stop: Stop) -> RenderError {
    match stop {
        Stop::Error(failure) | Stop::OverBudget(failure) => TemplateError::new(field, failure.cause).into(),
        Stop::Missing(cause) => TemplateError::new(field, cause).into(),
        Stop::Interrupted => RenderError::Interrupted,
    }
}

/// An expression as it is named in an error.
pub(super) fn quoted(source: &str) -> String {
    let ellipsis = if source.len() > MAX_QUOTED_BYTES { "…" } else { "" };
    format!("`${{{}{ellipsis}}}`", clip(source, MAX_QUOTED_BYTES))
}

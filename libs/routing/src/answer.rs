//! A condition on a receiver's answer, as `successWhen` has it.

use std::sync::Arc;

use http::HeaderMap;

use crate::body::document::Members;
use crate::budget::Allowance;
use crate::expression::{Expression, Purpose, Scope, Values, Variable, Variables};
use crate::failure::{EvaluationError, Stop};
use crate::fields::Fields;
use crate::plan::Plan;
use crate::request::Request;
use crate::source::HubSources;

/// A receiver's answer.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: &'a HeaderMap,
    /// Its body as it came, or the start of that.
    pub body: &'a [u8],
    /// Whether that is all of the body.
    pub is_whole: bool,
}

/// A compiled expression over `response`.
pub struct AnswerCondition {
    expression: Arc<Expression>,
    plan: Plan,
}

impl AnswerCondition {
    /// The error says why the expression can never work, and reads on from the name of its field.
    pub fn compile(source: &str) -> Result<Self, String> {
        let expression = Expression::compile_in(Scope::Answer, source).map_err(|error| error.to_string())?;
        if let Some(flaw) = expression.flaw_as_condition() {
            return Err(flaw);
        }
        if !expression.variables().eq([Variable::Response]) {
            return Err("must read `response`, and cannot use `xml`, which reads a message".into());
        }
        Ok(Self { expression, plan: Plan::new(&HubSources::default(), std::iter::empty(), Members::default()) })
    }

    /// Whether an answer meets the condition. Returns `None` if the allowance has ended first.
    pub fn is_met(&self, answer: Answer<'_>, allowance: &Allowance<'_>) -> Option<Result<bool, EvaluationError>> {
        let Answer { status, headers, body, is_whole } = answer;
        let fields = Fields::new(Request::with_only(headers, body), &self.plan);
        let values = Values::default();
        let variables = Variables::new(Purpose::Answer { status, is_whole }, &fields, &values, allowance);
        match self.expression.is_true(&variables) {
            Ok(truth) => Some(Ok(truth)),
            Err(Stop::Missing(cause)) => Some(Err(EvaluationError::new(cause))),
            Err(Stop::Error(failure) | Stop::OverBudget(failure)) => Some(Err(failure)),
            Err(Stop::Interrupted) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(source: &str, body: &str, is_whole: bool) -> Result<bool, String> {
        let headers = HeaderMap::from_iter([("x-kept".parse().unwrap(), "3".parse().unwrap())]);
        let answer = Answer { status: 200, headers: &headers, body: body.as_bytes(), is_whole };
        let verdict = AnswerCondition::compile(source)?.is_met(answer, &Allowance::steps(1000));
        verdict.unwrap().map_err(|failure| failure.cause)
    }

    #[test]
    fn a_condition_reads_the_status_the_headers_and_a_body_of_json_or_of_text() {
        assert_eq!(judge("response.body.ok == true", r#"{"ok": true}"#, true), Ok(true));
        assert_eq!(judge("response.body.ok == true", r#"{"ok": false}"#, true), Ok(false));
        assert_eq!(judge("response.body == 'ok' && response.headers['X-Kept'] == '3'", "ok", true), Ok(true));
        assert_eq!(judge("response.body.ok", "{}", true).unwrap_err(), "there is no key `ok`");
    }

    #[test]
    fn a_body_that_is_cut_short_fails_only_a_condition_that_reads_it() {
        assert_eq!(judge("response.status != 260", "the sta", false), Ok(true));
        assert!(judge("!response.body.contains('error')", "the sta", false).unwrap_err().contains("not come whole"));
    }

    #[test]
    fn a_condition_that_can_never_work_is_refused() {
        for (source, cause) in [
            ("body.ok", "response"),
            ("response.code == 200", "which has `status`"),
            ("response.status", "true or false"),
            ("response.status == '200'", "applies `==`"),
            ("true", "must read `response`"),
        ] {
            let error = AnswerCondition::compile(source).err().unwrap();
            assert!(error.contains(cause), "{source}: {error}");
        }
    }
}

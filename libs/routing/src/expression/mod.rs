//! CEL expressions.
//!
//! The `cel` crate supplies the parser, the values and the functions. It has no type checker and no cost meter, so
//! this module checks and walks the tree itself:
//!
//! 1. [`parse`] reads the source, and refuses what is too long or too deep.
//! 2. [`lower`] turns the crate's tree into a [`tree::Node`], in which every name is resolved.
//! 3. [`check`] infers types from the [`signatures`], and finds what can never work.
//! 4. [`evaluate`] runs the tree on a message's [`variables`], through [`operators`], [`functions`] and [`encodings`],
//!    and counts every step against the [budget](crate::budget).
//! 5. For a template, [`output`] writes the result as text or as JSON.
//!
//! The first three steps run on the [`compile_thread`]. [`guard`] finds what the router can look up.
//! [`long_number`] and [`exact`] have the values that keep a number's digits, and that stand for what could not be read.

mod check;
mod compile_thread;
mod encodings;
mod environment;
mod evaluate;
mod exact;
mod functions;
mod guard;
mod long_number;
mod lower;
mod operators;
mod output;
mod parse;
mod pattern;
mod pattern_budget;
mod signatures;
mod suggest;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod value;
mod variables;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use check::Findings;
use environment::{EXTENDED, STANDARD};
pub(crate) use guard::{Guard, Literal, Place, PlaceReader, Reading};
pub(crate) use long_number::LongNumber;
use lower::Lowered;
pub(crate) use output::Output;
pub use parse::CompileError;
use pattern::{Pattern, Precompile};
pub use pattern_budget::{PatternBudget, PatternsTooLarge};
use tree::Node;
use types::Type;
pub(crate) use value::{AnyValue, Shape};
pub(crate) use variables::{MessageView, Purpose, Receipt, Scope, Values, Variable, Variables};

use crate::body::document::Members;
use crate::budget::{Allowance, MAX_SOURCE_STEPS, Meter};
use crate::failure::{EvaluationError, Stop};
use crate::request::IsSecret;

/// The most bytes of text that a field source may compute.
const MAX_SOURCE_BYTES: usize = 4 << 10;

/// What an expression is compiled from.
type Origin = (Scope, String);

/// The expressions in use. Every config change compiles all destinations again, and parsing is slow.
static COMPILED: LazyLock<Mutex<HashMap<Origin, Weak<Expression>>>> = LazyLock::new(Mutex::default);

/// A compiled expression, whose result may be of any type.
pub struct Expression {
    source: String,
    root: Node,
    variables: BTreeSet<Variable>,
    members: Members,
    findings: Findings,
}

impl Expression {
    /// Compiles a filter's expression, or shares one with the same source that is already in use. The caller's thread
    /// is blocked while a new one is compiled.
    ///
    /// Whatever an earlier release compiled still compiles, because an expression that is in force at an upgrade keeps
    /// running. A newer check therefore belongs in [`Expression::flaw`].
    pub fn compile(source: &str) -> Result<Arc<Self>, CompileError> {
        Self::compile_in(Scope::Filter, source)
    }

    /// Compiles an expression that may read the variables of `scope`.
    pub(crate) fn compile_in(scope: Scope, source: &str) -> Result<Arc<Self>, CompileError> {
        let origin = (scope, source.to_owned());
        let compiled = || COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(expression) = compiled().get(&origin).and_then(Weak::upgrade) {
            return Ok(expression);
        }
        // The lock is not held meanwhile, so that other threads still get the expressions that are in use.
        let source = source.to_owned();
        let expression = Arc::new(compile_thread::run(move || Self::build(scope, &source, &mut Pattern::precompile))??);
        let mut compiled = compiled();
        // Another thread may have compiled the same source meanwhile.
        if let Some(expression) = compiled.get(&origin).and_then(Weak::upgrade) {
            return Ok(expression);
        }
        if compiled.len() == compiled.capacity() {
            compiled.retain(|_, known| known.strong_count() > 0);
        }
        compiled.insert(origin, Arc::downgrade(&expression));
        Ok(expression)
    }

    /// Must be called on the [`compile_thread`].
    fn build(scope: Scope, source: &str, precompile: &mut Precompile<'_>) -> Result<Self, CompileError> {
        let mut lower_in =
            |environment| lower::lower(parse::parse(environment, source)?.expression(), scope, precompile);
        // The extensions' macros refuse some calls, such as `list.sortBy(1, 2)`, that the first release compiled.
        let lowered = lower_in(&EXTENDED).or_else(|error| lower_in(&STANDARD).or(Err(error)))?;
        let Lowered { root, variables, members } = lowered;
        let findings = check::check(&root);
        Ok(Self { source: source.into(), root, variables, members, findings })
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Why some part of the expression can never work, with a suggestion where one is close.
    pub fn flaw(&self) -> Option<&str> {
        self.findings.flaw.as_deref()
    }

    /// Like [`Expression::flaw`], for an expression whose result must be true or false.
    pub fn flaw_as_condition(&self) -> Option<String> {
        let result = self.findings.result;
        match self.flaw() {
            Some(flaw) => Some(flaw.into()),
            None if result.may_be(Type::Bool) => None,
            None => Some(format!(
                "gives {}, and a filter must give true or false: compare it with something, as in `path == '/orders'`",
                result.with_article()
            )),
        }
    }

    /// Like [`Expression::flaw`], for the expression of a field source.
    pub fn flaw_as_source(&self) -> Option<String> {
        let not_text = || self.result_unless_scalar().map(|result| format!("gives {result}, and must give a text"));
        self.flaw().map(String::from).or_else(not_text)
    }

    /// What the result is, such as "a list", if it can never be a string, a number or another single value.
    pub(crate) fn result_unless_scalar(&self) -> Option<String> {
        let result = self.findings.result;
        matches!(result, Type::List | Type::Map | Type::StringMap | Type::Null).then(|| result.with_article())
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = Variable> {
        self.variables.iter().copied()
    }

    /// The tests that a message must pass, and that a look-up can answer.
    pub(crate) fn guards(&self) -> Vec<Guard> {
        guard::guards(&self.root)
    }

    /// The members of `body` that the expression reads.
    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    /// Evaluates the expression on one message, and hands its value to `use_value`.
    pub(crate) fn evaluate<T>(
        &self,
        variables: &Variables<'_, '_>,
        meter: &Meter<'_>,
        use_value: impl FnOnce(&AnyValue) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let evaluation = || evaluate::evaluate(&self.root, &self.members, variables, meter, use_value);
        catch_unwind(AssertUnwindSafe(evaluation)).unwrap_or_else(|_panic| Err(Stop::error("the interpreter failed")))
    }

    /// Evaluates an expression whose result must be true or false.
    pub(crate) fn is_true(&self, variables: &Variables<'_, '_>) -> Result<bool, Stop> {
        self.evaluate(variables, &Meter::new(variables.allowance), |result| match value::as_bool(result) {
            Some(truth) => Ok(truth),
            None if value::is_null(result) => Err(Stop::NULL),
            None => Err(Stop::error("the result is neither true nor false")),
        })
    }

    /// Evaluates the expression of a field source. It has no text if the message lacks what it names.
    pub(crate) fn text_of(
        &self,
        fields: &dyn MessageView<'_>,
        values: &Values,
        is_secret: Option<&IsSecret>,
    ) -> Result<Option<String>, EvaluationError> {
        let allowance = Allowance::steps(MAX_SOURCE_STEPS);
        let meter = Meter::new(&allowance);
        let mut output = Output::new(MAX_SOURCE_BYTES, &meter);
        let variables = Variables::new(Purpose::Source, fields, values, &allowance).masking(is_secret);
        let written = self.evaluate(&variables, &meter, |value| match Shape::of(value) {
            Shape::Scalar => output.text(value),
            Shape::Absent | Shape::Null => Err(Stop::NULL),
            Shape::Collection => Err(Stop::error("it gives a list or a map, and must give a text")),
        });
        let cause = match written {
            Ok(()) => return Ok(Some(output.into_string())),
            Err(Stop::Missing(_)) => return Ok(None),
            Err(Stop::Error(failure) | Stop::OverBudget(failure)) => failure.cause,
            Err(Stop::Interrupted) => format!("it needs more than its budget of {MAX_SOURCE_STEPS} steps"),
        };
        Err(EvaluationError::new(format!("a field source failed: {cause}")))
    }
}

/// Two expressions are the same if they are written in the same way.
impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Expression {}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source).finish()
    }
}

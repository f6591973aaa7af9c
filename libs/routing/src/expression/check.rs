//! Finds what can never work in an expression.
//!
//! The types of the body's values are unknown, so a flaw is reported only where no message could make a part work.

use cel::common::types::{CelList, CelString, CelTimestamp};
use cel::common::value::CowVal;
use chrono::DateTime;

use super::encodings;
use super::environment::written_name;
use super::functions::{Function, Style};
use super::operators::{Arithmetic, Operator};
use super::signatures::{MACROS, SIGNATURES, Signature};
use super::suggest;
use super::tree::{LoopBody, Node};
use super::types::Type;
use super::value::{Value, as_int};
use super::variables::Variable;
use crate::budget::{Allowance, Meter};
use crate::failure::Stop;

/// A call on literals is tried out if it takes no more steps than this.
const TRIAL_STEPS: u64 = 10_000;

/// What is known of an expression before any message is seen.
pub(super) struct Findings {
    pub result: Type,
    /// The first part that can never work. The text reads on from the name of the expression's field.
    pub flaw: Option<String>,
}

pub(super) fn check(root: &Node) -> Findings {
    let mut checker = Checker { flaw: None, locals: Vec::new() };
    let result = checker.type_of(root);
    Findings { result, flaw: checker.flaw }
}

struct Checker {
    flaw: Option<String>,
    /// The types of the enclosing macros' variables, with the innermost last.
    locals: Vec<Type>,
}

impl Checker {
    /// Notes a flaw, and returns the type that the flawed node is then taken to have.
    fn report(&mut self, flaw: String) -> Type {
        self.flaw.get_or_insert(flaw);
        Type::Any
    }

    fn type_of(&mut self, node: &Node) -> Type {
        match node {
            Node::Constant(value) => Type::of(&**value),
            Node::Variable(variable) => match variable {
                Variable::Body => Type::Any,
                Variable::Response => Type::Map,
                Variable::AcceptedAt => Type::Timestamp,
                Variable::Headers | Variable::Query | Variable::Form | Variable::CloudEvent => Type::StringMap,
                _ => Type::String,
            },
            Node::Local(distance) => self.locals.iter().rev().nth(*distance).copied().unwrap_or(Type::Any),
            Node::List(elements) => {
                for element in elements {
                    self.type_of(&element.value);
                }
                Type::List
            }
            Node::Map(entries) => {
                for (key, element) in entries {
                    self.type_of(key);
                    self.type_of(&element.value);
                }
                Type::Map
            }
            Node::Select { operand, field } => self.member(operand, Type::String, Some(field.inner())),
            Node::Has { operand, field } => {
                self.member(operand, Type::String, Some(field.inner()));
                Type::Bool
            }
            Node::Index { operand, key, is_optional } => {
                let key_type = self.type_of(key);
                let member = self.member(operand, key_type, key.as_literal_text());
                if *is_optional { Type::Optional } else { member }
            }
            Node::Not(operand) => self.condition(operand),
            Node::Negate(operand) => match self.type_of(operand) {
                signed @ (Type::Any | Type::Int | Type::Double | Type::Duration | Type::Bool) => signed,
                other => self.report(format!("applies `-` to {}", other.with_article())),
            },
            Node::Logic { left, right, .. } => {
                self.condition(left);
                self.condition(right)
            }
            Node::Conditional { condition, then, otherwise } => {
                self.condition(condition);
                let then = self.type_of(then);
                if self.type_of(otherwise) == then { then } else { Type::Any }
            }
            Node::Binary { operator, left, right } => self.binary(*operator, left, right),
            Node::Call { function, arguments } => self.call(function, arguments),
            Node::Loop { range, body } => self.macro_loop(range, body),
            Node::Bind { value, body } => {
                let value = self.type_of(value);
                self.locals.push(value);
                let result = self.type_of(body);
                self.locals.pop();
                result
            }
        }
    }

    fn condition(&mut self, node: &Node) -> Type {
        let found = self.type_of(node);
        if !found.may_be(Type::Bool) {
            self.report(format!("has {} where true or false is needed", found.with_article()));
        }
        Type::Bool
    }

    /// The type of what a look-up in `container` finds. `written` is the key, if it is a string literal.
    fn member(&mut self, container: &Node, key: Type, written: Option<&str>) -> Type {
        if let (Node::Variable(Variable::Response), Some(name)) = (container, written) {
            return match name {
                "status" => Type::Int,
                "headers" => Type::StringMap,
                "body" => Type::Any,
                _ => self.report(format!("looks up `{name}` in `response`, which has `status`, `headers` and `body`")),
            };
        }
        match self.type_of(container) {
            Type::Any | Type::Map => Type::Any,
            Type::Optional => Type::Optional,
            Type::StringMap if key.may_be(Type::String) => Type::String,
            Type::List if key == Type::Any || key.is_number() => Type::Any,
            other => {
                let key = written.map_or_else(|| key.with_article(), |name| format!("`{name}`"));
                self.report(format!("looks up {key} in {}, which can have no such key", other.with_article()))
            }
        }
    }

    fn macro_loop(&mut self, range: &Node, body: &LoopBody) -> Type {
        let element = match self.type_of(range) {
            Type::StringMap => Type::String,
            Type::Any | Type::List | Type::Map => Type::Any,
            other => self.report(format!("runs a macro over {}, and it needs a list or a map", other.with_article())),
        };
        self.locals.push(element);
        let result = match body {
            LoopBody::Join { condition, .. } | LoopBody::ExactlyOne { condition } => self.condition(condition),
            LoopBody::Collect { condition, element } => {
                if let Some(condition) = condition {
                    self.condition(condition);
                }
                self.type_of(element);
                Type::List
            }
        };
        self.locals.pop();
        result
    }

    fn binary(&mut self, operator: Operator, left_node: &Node, right_node: &Node) -> Type {
        let left = self.type_of(left_node);
        let right = self.type_of(right_node);
        let are_alike = left.may_be(right) || (left.is_number() && right.is_number());
        let result = match operator {
            // `headers.name != null` is a common way to ask whether a header is there, and it works.
            Operator::Equal | Operator::NotEqual => {
                (are_alike || left == Type::Null || right == Type::Null).then_some(Type::Bool)
            }
            Operator::Order(_) => {
                let is_unordered = |operand| matches!(operand, Type::List | Type::Map | Type::StringMap | Type::Null);
                (are_alike && !is_unordered(left) && !is_unordered(right)).then_some(Type::Bool)
            }
            Operator::In => (right.may_be(Type::List) || right.may_be(Type::Map)).then_some(Type::Bool),
            Operator::Arithmetic(arithmetic) => self.arithmetic(arithmetic, left, right),
        };
        result.unwrap_or_else(|| {
            let mixes_text_and_number =
                [left, right].contains(&Type::String) && (left.is_number() || right.is_number());
            let advice = match operator {
                Operator::In if right == Type::String => ": to search in a string, write `text.contains(part)`",
                _ if mixes_text_and_number => ": convert one of them with `int()`, `double()` or `string()`",
                _ => "",
            };
            let symbol = operator.symbol();
            self.report(format!("applies `{symbol}` to {} and {}{advice}", left.with_article(), right.with_article()))
        })
    }

    /// The result's type, or `None` if the operator does not take such operands.
    fn arithmetic(&mut self, arithmetic: Arithmetic, left: Type, right: Type) -> Option<Type> {
        use Arithmetic::{Add, Subtract};
        let has_double = left == Type::Double || right == Type::Double;
        let is_mixed = left.is_number() && right.is_number() && left != right;
        match (left, arithmetic, right) {
            (Type::String | Type::Bytes | Type::List, Add, Type::Any) => Some(left),
            (Type::Any, Add, Type::String | Type::Bytes | Type::List) => Some(right),
            (Type::Any, _, known) | (known, _, Type::Any) if known.is_number() => {
                Some(if has_double { Type::Double } else { Type::Any })
            }
            (Type::Any, _, _) | (_, _, Type::Any) => Some(Type::Any),
            _ if has_double && is_mixed => Some(Type::Double),
            _ if left.is_number() && left == right => Some(left),
            (Type::String | Type::Bytes | Type::List, Add, _) if left == right => Some(left),
            (Type::List, Add, Type::Map | Type::StringMap) => Some(Type::List),
            (Type::Timestamp, Subtract, Type::Timestamp) => Some(Type::Duration),
            (Type::Timestamp | Type::Duration, Add | Subtract, Type::Duration) => Some(left),
            (Type::Duration, Add, Type::Timestamp) => Some(Type::Timestamp),
            _ => None,
        }
    }

    fn call(&mut self, function: &Function, arguments: &[Node]) -> Type {
        let types: Vec<Type> = arguments.iter().map(|argument| self.type_of(argument)).collect();
        let named: Vec<&Signature> = SIGNATURES.iter().filter(|signature| signature.name == function.name).collect();
        let mut fitting = named.iter().filter(|signature| signature.accepts(function.style, &types));
        let Some(first) = fitting.next() else { return self.report(misuse(function, &types, &named)) };
        if let Err(reason) = &function.pattern {
            self.report(format!("has a pattern in `matches` that is not a valid regular expression: {reason}"));
        } else if function.name == "xml" {
            if let Some(path) = arguments[0].as_literal_text().filter(|path| !encodings::is_element_path(path)) {
                self.report(format!(
                    "has `{path}` in `xml`, which takes names of elements with no prefix, as in `Order/Id`"
                ));
            }
        } else if let Some(cause) = failure_on_literals(function, arguments) {
            self.report(format!("has a call that always fails: {cause}"));
        }
        if fitting.all(|other| other.result == first.result) { first.result } else { Type::Any }
    }
}

/// Describes a call that fits none of the signatures that are `named` like it.
fn misuse(function: &Function, types: &[Type], named: &[&Signature]) -> String {
    let name = written_name(&function.name);
    let mut usages: Vec<&str> = MACROS.into_iter().filter(|(known, _)| *known == name).map(|(_, how)| how).collect();
    if usages.is_empty() {
        usages.extend(named.iter().map(|signature| signature.usage));
    }
    if usages.is_empty() {
        let functions = SIGNATURES.iter().map(|signature| written_name(signature.name));
        let known = functions.chain(MACROS.map(|(known, _)| known));
        let suggestion = suggest::translated(name).or_else(|| suggest::closest(name, known));
        return format!("calls `{name}`, and there is no such function{}", suggest::question(suggestion));
    }
    let types: Vec<&str> = types.iter().map(|argument| argument.name()).collect();
    let call = match (function.style, types.split_first()) {
        (Style::Method, Some((receiver, rest))) => format!("{receiver}.{name}({})", rest.join(", ")),
        _ => format!("{name}({})", types.join(", ")),
    };
    format!("calls `{call}`, which is written `{}`", usages.join("` or `"))
}

/// Tries a call whose arguments are all literals, such as `duration('1d')`, and returns why it fails.
///
/// A call is tried on a stand-in for its receiver too, where it would fail on every receiver alike.
fn failure_on_literals(function: &Function, arguments: &[Node]) -> Option<String> {
    let literals = arguments.iter().enumerate().map(|(position, argument)| match argument {
        Node::Constant(value) => Some(CowVal::Borrowed(&**value)),
        _ if position == 0 => stand_in_receiver(function, &arguments[1..]),
        _ => None,
    });
    let literals: Vec<Value<'_>> = literals.collect::<Option<_>>()?;
    let allowance = Allowance::steps(TRIAL_STEPS);
    let meter = Meter::new(&allowance);
    // The crate is not trusted to be free of panics, and a panic here would refuse an expression that is in force.
    let trial = std::panic::AssertUnwindSafe(|| encodings::call(function, literals, &meter).err());
    match std::panic::catch_unwind(trial).ok()?? {
        Stop::Error(failure) | Stop::OverBudget(failure) => Some(failure.cause),
        Stop::Missing(cause) => Some(cause.into()),
        Stop::Interrupted => None,
    }
}

/// No time makes a time zone known, and no text or list has a negative position.
fn stand_in_receiver(function: &Function, parameters: &[Node]) -> Option<Value<'static>> {
    let is_negative =
        |node: &Node| matches!(node, Node::Constant(value) if as_int(&**value).is_some_and(i64::is_negative));
    let has_negative = parameters.iter().any(is_negative);
    match function.name.as_str() {
        name if name.starts_with("get") && parameters.len() == 1 => {
            Some(CowVal::owned(CelTimestamp::from(DateTime::UNIX_EPOCH.fixed_offset())))
        }
        "charAt" | "substring" | "indexOf" | "lastIndexOf" if has_negative => Some(CowVal::owned(CelString::from("a"))),
        "slice" if has_negative => Some(CowVal::owned(CelList::from(Vec::new()))),
        _ => None,
    }
}

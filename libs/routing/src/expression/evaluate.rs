//! Runs an expression's tree on one message, and counts every step against the budget.

use std::cell::OnceCell;
use std::collections::HashMap;

use cel::common::types::{CelList, CelMap, CelMapKey, CelOptional, CelString, Kind};
use cel::common::value::CowVal;

use super::encodings;
use super::exact::check_readable;
use super::long_number::rounded;
use super::operators::{Lookup, Operator, comparison_steps, look_up};
use super::tree::{Connective, Element, LoopBody, Node};
use super::value::{
    AnyValue, VALUE_BYTES, Value, as_bool, as_list, as_text, boolean, is_null, keep, kind, size, wrong_types,
};
use super::variables::{Variable, Variables};
use crate::body::document::Members;
use crate::budget::Meter;
use crate::failure::Stop;

/// What making an error's message costs, where the error may then be ignored.
const STEPS_PER_ERROR: usize = 8;

/// Evaluates the tree of an expression that reads these `members` of the body, and hands the result to `use_value`.
pub(super) fn evaluate<T>(
    root: &Node,
    members: &Members,
    variables: &Variables<'_, '_>,
    meter: &Meter<'_>,
    use_value: impl FnOnce(&AnyValue) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let memory_before = meter.memory();
    let evaluation = Evaluation { variables, members, meter, own_body: OnceCell::new() };
    let result = use_value(&*evaluation.value(root, None)?);
    meter.release_to(memory_before);
    result
}

struct Evaluation<'e, 'v, 'm> {
    variables: &'e Variables<'v, 'm>,
    members: &'e Members,
    meter: &'e Meter<'e>,
    /// This expression's own `body`, if the shared one is too large.
    own_body: OnceCell<Box<AnyValue>>,
}

/// The variable of the innermost macro, linked to those of the macros around it.
struct Local<'a> {
    value: &'a AnyValue,
    outer: Locals<'a>,
}

type Locals<'a> = Option<&'a Local<'a>>;

impl Evaluation<'_, '_, '_> {
    /// Evaluates a node. Afterwards only its result still counts as memory in use.
    fn value<'a>(&'a self, node: &'a Node, locals: Locals<'a>) -> Result<Value<'a>, Stop> {
        self.meter.spend(1)?;
        let memory_before = self.meter.memory();
        let result = self.compute(node, locals);
        self.meter.release_to(memory_before);
        let value = result?;
        check_readable(&*value)?;
        if let CowVal::Owned(value) = &value {
            self.meter.allocate(size(&**value))?;
        }
        Ok(value)
    }

    /// Evaluates a node whose value is only looked into. A template may ask that of `form` whatever the body is.
    fn container<'a>(&'a self, node: &'a Node, locals: Locals<'a>) -> Result<Value<'a>, Stop> {
        if !matches!(node, Node::Variable(Variable::Form)) {
            return self.value(node, locals);
        }
        self.meter.spend(1)?;
        self.variable(Variable::Form).map(CowVal::Borrowed)
    }

    /// Evaluates a node that must be true or false.
    fn truth(&self, node: &Node, locals: Locals<'_>) -> Result<bool, Stop> {
        let memory_before = self.meter.memory();
        let value = self.value(node, locals)?;
        self.meter.release_to(memory_before);
        match as_bool(&*value) {
            Some(truth) => Ok(truth),
            None if is_null(&*value) => Err(Stop::NULL),
            None => Err(Stop::error(format!("a condition has the type {}", value.get_type().name()))),
        }
    }

    fn compute<'a>(&'a self, node: &'a Node, locals: Locals<'a>) -> Result<Value<'a>, Stop> {
        match node {
            Node::Constant(value) => Ok(CowVal::Borrowed(&**value)),
            Node::Variable(variable) => {
                if *variable == Variable::Form && self.variables.are_for_template() {
                    self.variables.check_form()?;
                }
                self.variable(*variable).map(CowVal::Borrowed)
            }
            Node::Local(distance) => {
                let local = std::iter::successors(locals, |local| local.outer).nth(*distance);
                Ok(CowVal::Borrowed(local.expect("lowering has resolved every name").value))
            }
            Node::List(elements) => self.list(elements, locals),
            Node::Map(entries) => self.map(entries, locals),
            Node::Select { operand, field } => self.select(self.container(operand, locals)?, field),
            Node::Has { operand, field } => self.has(&*self.container(operand, locals)?, field).map(boolean),
            Node::Index { operand, key, is_optional } => self.index(operand, key, *is_optional, locals),
            Node::Not(operand) => Ok(boolean(!self.truth(operand, locals)?)),
            Node::Negate(operand) => {
                let value = self.value(operand, locals)?;
                let negator = rounded(&*value).as_negator().ok_or_else(|| wrong_types("-", [&*value]))?;
                negator
                    .negate()
                    .map(CowVal::Owned)
                    .map_err(|_overflow| Stop::error("the result of `-` is out of range"))
            }
            Node::Logic { connective, left, right } => {
                self.join(*connective, [left, right].into_iter().map(|operand| self.truth(operand, locals)))
            }
            Node::Conditional { condition, then, otherwise } => {
                self.value(if self.truth(condition, locals)? { then } else { otherwise }, locals)
            }
            Node::Binary { operator, left, right } => {
                let mut left = self.container(left, locals)?;
                let right = self.container(right, locals)?;
                if *operator == Operator::In {
                    left = self.key_for(&*right, left)?;
                }
                operator.apply(&*left, &*right, self.meter)
            }
            Node::Call { function, arguments } => {
                let evaluate = if function.name == "size" { Self::container } else { Self::value };
                let arguments = arguments.iter().map(|argument| evaluate(self, argument, locals));
                let arguments = arguments.collect::<Result<_, _>>()?;
                if function.name == "xml" {
                    return encodings::xml(self.variables.fields().body(), arguments, self.meter);
                }
                encodings::call(function, arguments, self.meter)
            }
            Node::Loop { range, body } => {
                let evaluate = if matches!(**body, LoopBody::Collect { .. }) { Self::value } else { Self::container };
                self.run_loop(&*evaluate(self, range, locals)?, body, locals)
            }
            Node::Bind { value, body } => {
                let value = self.value(value, locals)?;
                let local = Local { value: &*value, outer: locals };
                keep(self.value(body, Some(&local))?, self.meter).map(CowVal::Owned)
            }
        }
    }

    fn variable(&self, variable: Variable) -> Result<&AnyValue, Stop> {
        if let Some(body) = self.own_body.get().filter(|_| variable == Variable::Body) {
            return Ok(&**body);
        }
        match self.variables.get(variable) {
            // The expressions of a template share one budget, so none gets a body of its own.
            Err(Stop::OverBudget(_)) if variable == Variable::Body && !self.variables.are_for_template() => {
                let body = self.variables.body_with_only(self.members)?;
                Ok(&**self.own_body.get_or_init(|| body))
            }
            shared => shared,
        }
    }

    /// Joins conditions as CEL does: a decisive one settles the result even if another has failed.
    fn join(
        &self,
        connective: Connective,
        conditions: impl Iterator<Item = Result<bool, Stop>>,
    ) -> Result<Value<'static>, Stop> {
        let mut pending: Option<Stop> = None;
        for condition in conditions {
            match condition {
                Ok(truth) if truth == connective.decisive() => return Ok(boolean(truth)),
                Ok(_) => {}
                Err(missing @ Stop::Missing(_)) => pending = pending.or(Some(missing)),
                Err(error @ Stop::Error(_)) => {
                    self.meter.spend(STEPS_PER_ERROR)?;
                    // A missing key only means "not met", so it must not hide an error.
                    pending = pending.filter(|earlier| matches!(earlier, Stop::Error(_))).or(Some(error));
                }
                Err(stop) => return Err(stop),
            }
        }
        pending.map_or(Ok(boolean(!connective.decisive())), Err)
    }

    fn run_loop(&self, range: &AnyValue, body: &LoopBody, outer: Locals<'_>) -> Result<Value<'static>, Stop> {
        let locals = self.elements(range)?.map(|value| Local { value, outer });
        match body {
            LoopBody::Join { connective, condition } => {
                self.join(*connective, locals.map(|local| self.truth(condition, Some(&local))))
            }
            LoopBody::ExactlyOne { condition } => {
                let mut count = 0_usize;
                for local in locals {
                    count += usize::from(self.truth(condition, Some(&local))?);
                }
                Ok(boolean(count == 1))
            }
            LoopBody::Collect { condition, element } => {
                let mut collected = Vec::new();
                for local in locals {
                    if condition.as_ref().map_or(Ok(true), |condition| self.truth(condition, Some(&local)))? {
                        collected.push(keep(self.value(element, Some(&local))?, self.meter)?);
                    }
                }
                Ok(CowVal::owned(CelList::from(collected)))
            }
        }
    }

    /// A list's elements, or a map's keys. The keys are sorted, so that results and costs do not vary.
    fn elements<'a>(&self, range: &'a AnyValue) -> Result<Box<dyn Iterator<Item = &'a AnyValue> + 'a>, Stop> {
        if let Some(elements) = as_list(range) {
            return Ok(Box::new(elements.iter().map(|element| &**element)));
        }
        let Some(map) = range.downcast_ref::<CelMap>() else {
            return Err(match kind(range) {
                Kind::NullType => Stop::missing("a macro was given null"),
                _ => Stop::error(format!("a macro needs a list or a map, and was given {}", range.get_type().name())),
            });
        };
        let mut keys: Vec<&CelMapKey> = map.inner().keys().collect();
        let rounds = keys.len().max(1).ilog2() as usize;
        self.meter.spend(keys.iter().map(|key| 2 + comparison_steps(key.inner(), rounds)).sum())?;
        keys.sort_unstable();
        Ok(Box::new(keys.into_iter().map(CelMapKey::inner)))
    }

    fn list(&self, elements: &[Element], locals: Locals<'_>) -> Result<Value<'static>, Stop> {
        let mut list = Vec::with_capacity(elements.len());
        for element in elements {
            list.extend(self.element(element, locals)?);
        }
        Ok(CowVal::owned(CelList::from(list)))
    }

    fn map(&self, entries: &[(Node, Element)], locals: Locals<'_>) -> Result<Value<'static>, Stop> {
        let mut map = HashMap::with_capacity(entries.len());
        for (key, element) in entries {
            let key = keep(self.value(key, locals)?, self.meter)?;
            let Ok(key) = CelMapKey::try_from(key) else {
                return Err(Stop::error("a map's key must be a string, an integer or a boolean"));
            };
            if let Some(value) = self.element(element, locals)?
                && map.insert(key, value).is_some()
            {
                return Err(Stop::error("a map has the same key twice"));
            }
        }
        Ok(CowVal::owned(CelMap::from(map)))
    }

    /// The value of a literal's element, or `None` if the element is left out.
    fn element(&self, element: &Element, locals: Locals<'_>) -> Result<Option<Box<AnyValue>>, Stop> {
        let value = self.value(&element.value, locals)?;
        match value.downcast_ref::<CelOptional>().filter(|_| element.is_optional) {
            Some(optional) => optional.option().map(|inner| keep(CowVal::Borrowed(inner), self.meter)).transpose(),
            None => keep(value, self.meter).map(Some),
        }
    }

    fn select<'a>(&self, container: Value<'a>, field: &CelString<'static>) -> Result<Value<'a>, Stop> {
        let Some(optional) = container.downcast_ref::<CelOptional>() else {
            return self.get(container, field, Some(field.inner()));
        };
        match optional.option() {
            Some(inner) if inner.as_indexer().is_none() => Err(self.lookup_failure(inner, field, Some(field.inner()))),
            inner => self.get_optional(inner, field),
        }
    }

    fn has(&self, container: &AnyValue, field: &CelString<'static>) -> Result<bool, Stop> {
        let (container, is_optional) = match container.downcast_ref::<CelOptional>().map(CelOptional::option) {
            Some(None) => return Ok(false),
            Some(Some(inner)) => (inner, true),
            None => (container, false),
        };
        match look_up(container, &*self.key_for(container, CowVal::Borrowed(field))?, self.meter)? {
            Lookup::Found(_) => Ok(true),
            Lookup::Absent => Ok(false),
            Lookup::WrongTypes if is_optional && kind(container) == Kind::List => Ok(false),
            Lookup::WrongTypes => Err(self.lookup_failure(container, field, Some(field.inner()))),
        }
    }

    fn index<'a>(
        &'a self,
        operand: &'a Node,
        key: &'a Node,
        is_optional: bool,
        locals: Locals<'a>,
    ) -> Result<Value<'a>, Stop> {
        let container = self.container(operand, locals)?;
        match container.downcast_ref::<CelOptional>().map(CelOptional::option) {
            Some(None) => Ok(container),
            Some(inner) => self.get_optional(inner, &*self.value(key, locals)?),
            None if is_optional => self.get_optional(Some(&*container), &*self.value(key, locals)?),
            None => self.get(container, &*self.value(key, locals)?, key.as_literal_text()),
        }
    }

    /// The value at `key`. `written` is the key's text if it stands in the expression, and may so be shown.
    fn get<'a>(&self, container: Value<'a>, key: &AnyValue, written: Option<&str>) -> Result<Value<'a>, Stop> {
        let key = self.key_for(&*container, CowVal::Borrowed(key))?;
        match &container {
            CowVal::Borrowed(borrowed) => {
                if let Lookup::Found(value) = look_up(*borrowed, &*key, self.meter)? {
                    return Ok(value);
                }
            }
            CowVal::Owned(owned) => {
                if let Lookup::Found(value) = look_up(&**owned, &*key, self.meter)? {
                    return keep(value, self.meter).map(CowVal::Owned);
                }
            }
        }
        Err(self.lookup_failure(&*container, &*key, written))
    }

    /// The value at `key` as an optional, which is empty wherever [`Evaluation::get`] would fail.
    fn get_optional(&self, container: Option<&AnyValue>, key: &AnyValue) -> Result<Value<'static>, Stop> {
        if let Some(container) = container
            && let Lookup::Found(value) =
                look_up(container, &*self.key_for(container, CowVal::Borrowed(key))?, self.meter)?
        {
            return Ok(CowVal::owned(CelOptional::of(keep(value, self.meter)?)));
        }
        Ok(CowVal::owned(CelOptional::none()))
    }

    /// The key to look up in `container`. `headers` has its names in lower case, and is looked up in any case.
    fn key_for<'a>(&self, container: &AnyValue, key: Value<'a>) -> Result<Value<'a>, Stop> {
        match as_text(&*key) {
            Some(name) if self.variables.is_headers(container) => {
                self.meter.allocate(VALUE_BYTES + name.len())?;
                Ok(CowVal::owned(CelString::from(name.to_ascii_lowercase())))
            }
            _ => Ok(key),
        }
    }

    /// Why a look-up found nothing. A body that is not JSON is `null`, and so lacks every key.
    fn lookup_failure(&self, container: &AnyValue, key: &AnyValue, written: Option<&str>) -> Stop {
        let shown = || written.map_or_else(|| "that it looks up".into(), |name| format!("`{name}`"));
        let because = match (kind(container), kind(key)) {
            (_, Kind::NullType) => return Stop::NULL,
            (Kind::List, Kind::Int | Kind::UInt) => {
                return Stop::missing("a list has no element at the position that it reads");
            }
            (Kind::Map, Kind::String | Kind::Int | Kind::UInt | Kind::Double | Kind::Boolean) => "",
            (Kind::NullType, _) => ", since its parent is null",
            (_, Kind::String) => ", since its parent is not a map",
            (_, Kind::Int | Kind::UInt) => ", since its parent is not a list",
            _ => {
                let [key, container] = [key, container].map(|value| value.get_type().name());
                let shown = shown();
                return Stop::error(format!(
                    "the key {shown}, of type {key}, cannot be read from a value of type {container}"
                ));
            }
        };
        if self.variables.name_what_is_missing() {
            Stop::Missing(format!("there is no key {}{because}", shown()).into())
        } else {
            Stop::missing("there is no such key")
        }
    }
}

//! The tests in a filter that can be answered by a look-up, such as `body.customer == 'acme'` before an `&&`.

use std::collections::BTreeSet;

use cel::common::types::CelString;

use super::evaluate::evaluate;
use super::operators::Operator;
use super::tree::{Connective, Node};
use super::value::{AnyValue, as_int, as_list, as_text};
use super::variables::{Variable, Variables};
use crate::body::document::Members;
use crate::budget::Meter;
use crate::failure::Stop;

/// Reading a place may take this many steps. One that needs more is not looked up.
const MAX_READ_STEPS: u64 = 1_000;
/// A longer text is not looked up.
const MAX_TEXT_BYTES: usize = 4 << 10;

/// A variable, and the keys that lead from it to a value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    variable: Variable,
    keys: Vec<String>,
}

/// A value that equals no other value of this type. That does not hold for a double, which may equal an integer.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Literal {
    Text(String),
    Int(i64),
}

/// The expression is false if the place has any other literal than these, and the variables can be read.
pub(crate) struct Guard {
    pub place: Place,
    pub values: BTreeSet<Literal>,
    /// The variables that the expression reads up to here.
    pub variables: BTreeSet<Variable>,
    /// The expression has nothing else, so it cannot fail on a message that lacks the place.
    pub is_whole: bool,
}

/// What a message has in a place.
pub(crate) enum Reading {
    Literal(Literal),
    Missing,
    /// Only the expressions themselves can tell what it means.
    Other,
}

/// Reads one place of any message.
pub(crate) struct PlaceReader(Node);

impl PlaceReader {
    pub(crate) fn new(place: &Place) -> Self {
        let select =
            |operand, key: &String| Node::Select { operand: Box::new(operand), field: CelString::from(key.clone()) };
        Self(place.keys.iter().fold(Node::Variable(place.variable), select))
    }

    /// `needed` are the [`Guard::variables`] of all that guard the place. It takes nothing from the allowance.
    pub(crate) fn read(&self, variables: &Variables<'_, '_>, needed: &BTreeSet<Variable>) -> Reading {
        if needed.iter().any(|variable| variables.get(*variable).is_err()) {
            return Reading::Other;
        }
        let read = || {
            let meter = Meter::new(variables.allowance);
            evaluate(&self.0, &Members::default(), variables, &meter, |value| Ok(literal(value)))
        };
        match variables.allowance.charge_to(&mut { MAX_READ_STEPS }, read) {
            Ok(Some(literal)) => Reading::Literal(literal),
            Err(Stop::Missing(_)) => Reading::Missing,
            Ok(None) | Err(_) => Reading::Other,
        }
    }
}

/// The guards at the start of an expression. One that stands after other work is left out, since that work could
/// exceed the budget, and would then leave the filter undecided.
pub(super) fn guards(root: &Node) -> Vec<Guard> {
    let conditions = joined_by(Connective::And, root);
    let mut variables = BTreeSet::new();
    let mut guards = Vec::new();
    for condition in &conditions {
        if let Node::Has { operand, .. } = condition
            && let Some(place) = place(operand)
        {
            variables.insert(place.variable);
            continue;
        }
        let Some((place, values)) = alternatives(condition) else { break };
        variables.insert(place.variable);
        guards.push(Guard { place, values, variables: variables.clone(), is_whole: conditions.len() == 1 });
    }
    guards
}

fn joined_by(wanted: Connective, node: &Node) -> Vec<&Node> {
    match node {
        Node::Logic { connective, left, right } if *connective == wanted => {
            [joined_by(wanted, left), joined_by(wanted, right)].concat()
        }
        other => vec![other],
    }
}

/// Comparisons of one place, with `||` between them.
fn alternatives(condition: &Node) -> Option<(Place, BTreeSet<Literal>)> {
    let mut comparisons = joined_by(Connective::Or, condition).into_iter().map(comparison);
    let (place, mut values) = comparisons.next()??;
    for other in comparisons {
        values.extend(other.filter(|(other, _)| *other == place)?.1);
    }
    Some((place, values))
}

fn comparison(node: &Node) -> Option<(Place, BTreeSet<Literal>)> {
    let constant = |node: &Node| if let Node::Constant(value) = node { literal(&**value) } else { None };
    let Node::Binary { operator, left, right } = node else { return None };
    match (operator, &**right) {
        (Operator::Equal, _) => {
            let (place, value) = place(left).zip(constant(right)).or_else(|| place(right).zip(constant(left)))?;
            Some((place, [value].into()))
        }
        (Operator::In, Node::List(elements)) => {
            place(left).zip(elements.iter().map(|element| constant(&element.value)).collect())
        }
        (Operator::In, Node::Constant(list)) => {
            place(left).zip(as_list(&**list)?.iter().map(|element| literal(&**element)).collect())
        }
        _ => None,
    }
}

fn place(node: &Node) -> Option<Place> {
    let (operand, key) = match node {
        Node::Variable(variable) => return Some(Place { variable: *variable, keys: Vec::new() }),
        Node::Select { operand, field } => (operand, field.inner()),
        Node::Index { operand, key, is_optional: false } => (operand, key.as_literal_text()?),
        _ => return None,
    };
    let mut place = place(operand)?;
    place.keys.push(key.into());
    Some(place)
}

fn literal(value: &AnyValue) -> Option<Literal> {
    let text = as_text(value).filter(|text| text.len() <= MAX_TEXT_BYTES);
    text.map(|text| Literal::Text(text.into())).or_else(|| as_int(value).map(Literal::Int))
}

//! An expression in the form that is checked and evaluated.

use cel::common::types::CelString;
use cel::common::value::Val;

use super::functions::Function;
use super::operators::Operator;
use super::variables::Variable;

/// One operation, with the nodes that it operates on.
pub(super) enum Node {
    Constant(Box<dyn Val>),
    Variable(Variable),
    /// A macro's variable. The number counts outwards from the innermost macro, which is 0.
    Local(usize),
    List(Vec<Element>),
    /// The keys and the values of a map literal.
    Map(Vec<(Node, Element)>),
    /// `operand.field`.
    Select {
        operand: Box<Node>,
        field: CelString<'static>,
    },
    /// `has(operand.field)`.
    Has {
        operand: Box<Node>,
        field: CelString<'static>,
    },
    /// `operand[key]`. The optional forms are `operand[?key]` and `operand.?key`.
    Index {
        operand: Box<Node>,
        key: Box<Node>,
        is_optional: bool,
    },
    Not(Box<Node>),
    Negate(Box<Node>),
    Logic {
        connective: Connective,
        left: Box<Node>,
        right: Box<Node>,
    },
    Conditional {
        condition: Box<Node>,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
    Binary {
        operator: Operator,
        left: Box<Node>,
        right: Box<Node>,
    },
    /// A method's receiver is its first argument.
    Call {
        function: Box<Function>,
        arguments: Vec<Node>,
    },
    /// A macro that runs `body` with each element of a list, or each key of a map, as its variable.
    Loop {
        range: Box<Node>,
        body: Box<LoopBody>,
    },
    /// A macro that runs `body` once, with `value` as its variable.
    Bind {
        value: Box<Node>,
        body: Box<Node>,
    },
}

/// A value in a list or map literal.
pub(super) struct Element {
    pub value: Node,
    /// The element was written with `?`, so it is left out if it is an empty optional.
    pub is_optional: bool,
}

/// How conditions are joined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Connective {
    And,
    Or,
}

impl Connective {
    /// The value of one operand that decides the result, whatever the others are.
    pub(super) fn decisive(self) -> bool {
        self == Self::Or
    }
}

/// What a [`Node::Loop`] does with each element.
pub(super) enum LoopBody {
    /// `all` joins the condition's values with `&&`, and `exists` with `||`.
    Join { connective: Connective, condition: Node },
    /// `exists_one`.
    ExactlyOne { condition: Node },
    /// `map` and `filter`.
    Collect { condition: Option<Node>, element: Node },
}

impl Node {
    /// The node's text, if it is a string literal.
    pub(super) fn as_literal_text(&self) -> Option<&str> {
        match self {
            Self::Constant(value) => super::value::as_text(&**value),
            _ => None,
        }
    }
}

//! What is known of a value's type before any message is seen.

use cel::common::types::Kind;

use super::value::{AnyValue, kind};

/// The type of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    /// The type depends on the message.
    Any,
    Bool,
    Bytes,
    Double,
    Duration,
    Int,
    List,
    Map,
    Null,
    Optional,
    String,
    /// A map whose values are all strings, such as `headers`.
    StringMap,
    Timestamp,
    /// The result of `type()`, or a type's name.
    Meta,
    Uint,
}

/// Each type, with its name in signatures and in messages.
const NAMES: [(Type, &str); 15] = [
    (Type::Any, "any"),
    (Type::Bool, "bool"),
    (Type::Bytes, "bytes"),
    (Type::Double, "double"),
    (Type::Duration, "duration"),
    (Type::Int, "int"),
    (Type::List, "list"),
    (Type::Map, "map"),
    (Type::Null, "null"),
    (Type::Optional, "optional"),
    (Type::String, "string"),
    (Type::StringMap, "map"),
    (Type::Timestamp, "timestamp"),
    (Type::Meta, "type"),
    (Type::Uint, "uint"),
];

impl Type {
    pub(super) fn of(value: &AnyValue) -> Self {
        match kind(value) {
            Kind::Boolean => Self::Bool,
            Kind::Int => Self::Int,
            Kind::UInt => Self::Uint,
            Kind::NullType => Self::Null,
            Kind::Duration => Self::Duration,
            Kind::Timestamp => Self::Timestamp,
            Kind::Opaque => Self::Optional,
            _ => Self::named(value.get_type().name()),
        }
    }

    /// The type with this name, or else [`Type::Any`].
    pub(super) fn named(name: &str) -> Self {
        NAMES.into_iter().find_map(|(known, known_name)| (known_name == name).then_some(known)).unwrap_or(Self::Any)
    }

    pub(super) fn name(self) -> &'static str {
        NAMES.into_iter().find_map(|(known, name)| (known == self).then_some(name)).unwrap_or("any")
    }

    /// The name as it stands in a sentence, such as "an int".
    pub(super) fn with_article(self) -> String {
        match self {
            Self::Any => "a value".into(),
            Self::Bytes | Self::Null => self.name().into(),
            Self::Int | Self::Optional => format!("an {}", self.name()),
            _ => format!("a {}", self.name()),
        }
    }

    /// Whether a value of this type can be of type `other` too.
    pub(super) fn may_be(self, other: Self) -> bool {
        self == Self::Any || other == Self::Any || self.name() == other.name()
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Uint | Self::Double)
    }
}

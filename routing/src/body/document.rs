//! A JSON body as CEL values, with only the members that some expression reads.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use cel::Value;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// Which of a body's top-level members are read.
#[derive(Default)]
pub(super) struct Members {
    pub all: bool,
    pub named: BTreeSet<String>,
}

impl Members {
    pub(super) fn add(&mut self, other: &Self) {
        self.all |= other.all;
        self.named.extend(other.named.iter().cloned());
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.all && self.named.is_empty()
    }
}

/// A text that is not JSON is `null`.
pub(super) fn build(text: &str, members: &Members) -> Value {
    let mut parser = serde_json::Deserializer::from_str(text);
    let keep = if members.all { Keep::All } else { Keep::Named(&members.named) };
    keep.deserialize(&mut parser).ok().filter(|_| parser.end().is_ok()).unwrap_or(Value::Null)
}

#[derive(Clone, Copy)]
enum Keep<'a> {
    All,
    Named(&'a BTreeSet<String>),
    /// Checked as strictly as the rest, so that what one filter reads cannot change another's verdict.
    Nothing,
}

impl<'de> DeserializeSeed<'de> for Keep<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Keep<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    /// Whole numbers become `int`, so that `body.count + 1` works as its author expects.
    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::UInt(number), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(if matches!(self, Self::Nothing) { Value::Null } else { text.into() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        if matches!(self, Self::Nothing) {
            while list.next_element_seed(self)?.is_some() {}
            return Ok(Value::Null);
        }
        let elements = std::iter::from_fn(|| list.next_element_seed(Self::All).transpose());
        Ok(Value::List(Arc::new(elements.collect::<Result<_, _>>()?)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        if matches!(self, Self::Nothing) {
            while map.next_entry_seed(self, self)?.is_some() {}
            return Ok(Value::Null);
        }
        let mut members = HashMap::new();
        while let Some(name) = map.next_key::<String>()? {
            match self {
                Self::Named(names) if !names.contains(&name) => _ = map.next_value_seed(Self::Nothing)?,
                _ => _ = members.insert(name, map.next_value_seed(Self::All)?),
            }
        }
        Ok(members.into())
    }
}

//! A JSON body as CEL values, with only the members that some expression reads.
//!
//! serde_json checks the grammar, but it does not build the values. It refuses a whole document for one value that
//! the grammar allows and Rust's types do not: half a surrogate pair, a number such as `1e999`, or deep nesting.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::value::RawValue;

use super::MAX_DEPTH;
use crate::budget::MAX_BODY_VALUES;

/// Which of a body's top-level members are read.
#[derive(Clone, Default)]
pub(crate) struct Members {
    /// The body is used whole, or with a key that is known only at run time.
    pub all: bool,
    pub named: BTreeSet<String>,
}

impl Members {
    pub(crate) fn add(&mut self, other: &Self) {
        self.all |= other.all;
        self.named.extend(other.named.iter().cloned());
    }

    fn contains(&self, name: &str) -> bool {
        self.all || self.named.contains(name)
    }
}

/// The members that were asked for hold more than [`MAX_BODY_VALUES`] values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TooManyValues;

/// A text that follows the JSON grammar.
pub(crate) struct Json<'a> {
    text: Cow<'a, str>,
    /// A document that was built from it has `null` in place of a part that lies too deep.
    pub was_cut: Cell<bool>,
}

impl<'a> Json<'a> {
    /// Returns `None` if the text is not JSON.
    pub(crate) fn new(text: Cow<'a, str>) -> Option<Self> {
        serde_json::from_str::<IgnoredAny>(&text).ok()?;
        Some(Self { text, was_cut: Cell::new(false) })
    }

    /// Builds the document. If it is an object, only the given `members` are kept.
    pub(crate) fn build(&self, members: &Members) -> Result<Box<dyn Val>, TooManyValues> {
        let mut reader = Reader::new(&self.text);
        let document = reader.value(0, Some(members));
        self.was_cut.set(reader.was_cut);
        document
    }

    /// The strings, numbers and booleans among an object's members, as text. The `ignored` names are left out.
    pub(crate) fn scalar_members(&self, ignored: &[&str]) -> Result<HashMap<String, String>, TooManyValues> {
        let mut reader = Reader::new(&self.text);
        let mut members = HashMap::new();
        if !reader.take('{') {
            return Ok(members);
        }
        while reader.has_next('}') {
            reader.count_value()?;
            let name = reader.member_name();
            let written = reader.raw_value();
            if ignored.contains(&&*name) || written.starts_with(['{', '[', 'n']) {
                continue;
            }
            let text = if written.starts_with('"') { unquote(written) } else { written.into() };
            members.insert(name.into_owned(), text.into_owned());
        }
        Ok(members)
    }
}

/// A position in a [`Json`] text. Since the grammar has been checked, nothing here can meet a syntax error.
struct Reader<'a> {
    rest: &'a str,
    values: usize,
    was_cut: bool,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text, values: 0, was_cut: false }
    }

    /// Reads the next value. What lies deeper than [`MAX_DEPTH`] becomes `null`.
    fn value(&mut self, depth: usize, members: Option<&Members>) -> Result<Box<dyn Val>, TooManyValues> {
        self.count_value()?;
        if depth < MAX_DEPTH && self.take('[') {
            let mut elements = Vec::new();
            while self.has_next(']') {
                elements.push(self.value(depth + 1, None)?);
            }
            return Ok(Box::new(CelList::from(elements)));
        }
        if depth < MAX_DEPTH && self.take('{') {
            let mut entries = HashMap::new();
            while self.has_next('}') {
                let name = self.member_name();
                if members.is_none_or(|members| members.contains(&name)) {
                    entries.insert(CelMapKey::from(name.into_owned()), self.value(depth + 1, None)?);
                } else {
                    self.raw_value();
                }
            }
            return Ok(Box::new(CelMap::from(entries)));
        }
        let written = self.raw_value();
        self.was_cut |= written.starts_with(['[', '{']);
        Ok(scalar(written))
    }

    fn count_value(&mut self) -> Result<(), TooManyValues> {
        self.values += 1;
        if self.values > MAX_BODY_VALUES { Err(TooManyValues) } else { Ok(()) }
    }

    /// Steps over `punctuation` if it comes next.
    fn take(&mut self, punctuation: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let Some(rest) = self.rest.strip_prefix(punctuation) else { return false };
        self.rest = rest;
        true
    }

    /// Steps to the next entry of a list or object, or else over the `closing` bracket.
    fn has_next(&mut self, closing: char) -> bool {
        self.take(',');
        !self.take(closing) && !self.rest.is_empty()
    }

    fn member_name(&mut self) -> Cow<'a, str> {
        let name = unquote(self.raw_value());
        self.take(':');
        name
    }

    /// Steps over the next value, and returns it as it is written.
    fn raw_value(&mut self) -> &'a str {
        let rest = self.rest.trim_ascii_start();
        let mut parser = serde_json::Deserializer::from_str(rest);
        let written = <&RawValue as serde::Deserialize>::deserialize(&mut parser).map_or(rest, RawValue::get);
        self.rest = &rest[written.len()..];
        written
    }
}

/// Whole numbers become `int` where they fit, so that `body.count + 1` works as its author expects.
fn scalar(written: &str) -> Box<dyn Val> {
    if written.starts_with('"') {
        Box::new(CelString::from(unquote(written).into_owned()))
    } else if let Ok(number) = written.parse::<i64>() {
        Box::new(CelInt::from(number))
    } else if let Ok(number) = written.parse::<u64>() {
        Box::new(CelUInt::from(number))
    } else if let Ok(number) = written.parse::<f64>() {
        Box::new(CelDouble::from(number))
    } else if let Ok(truth) = written.parse::<bool>() {
        Box::new(CelBool::from(truth))
    } else {
        Box::new(CelNull)
    }
}

/// The text of a JSON string. Half a surrogate pair becomes U+FFFD.
fn unquote(written: &str) -> Cow<'_, str> {
    if !written.contains('\\') {
        return written.trim_matches('"').into();
    }
    // serde_json allows half a pair only when it is asked for bytes.
    serde_json::Deserializer::from_str(written).deserialize_bytes(LossyText).unwrap_or_default().into()
}

struct LossyText;

impl Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        /// The first of the three bytes in which serde_json writes half a pair.
        const SURROGATE_START: &[u8] = &[0xed];
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid().starts_with(SURROGATE_START) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}

//! A JSON body as CEL values, with only the members that some expression reads.
//!
//! serde_json checks the grammar, but it does not build the values. It refuses a whole document for one value that
//! the grammar allows and Rust's types do not: half a surrogate pair, a number such as `1e999`, or deep nesting.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use cel::common::types::{CelBool, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::value::RawValue;

use super::Unreadable;
use super::form::Field;
use super::limits::{MAX_BODY_VALUES, MAX_DEPTH};
use crate::expression::LongNumber;
use crate::field_path::Path;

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

/// What becomes of a string with half a surrogate pair, as senders write who cut a text in the middle of an emoji.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HalfPairs {
    /// The half becomes U+FFFD. That is good enough to judge a message by.
    Replaced,
    /// The string is unreadable, so that nothing is sent or keyed by a text that was changed.
    Refused,
}

/// A text that follows the JSON grammar.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub(super) fn is_valid(text: &str) -> bool {
        serde_json::from_str::<IgnoredAny>(text).is_ok()
    }

    /// The text as JSON, if it is that.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        Self::is_valid(text).then_some(Self(text))
    }

    /// The text must have passed [`Self::is_valid`].
    pub(super) fn already_checked(text: &'a str) -> Self {
        Self(text)
    }

    /// Builds the document. If it is an object, only the given `members` are kept.
    pub(crate) fn build(self, members: &Members, half_pairs: HalfPairs) -> Result<Box<dyn Val>, Unreadable> {
        Reader { rest: self.0, values: 0, half_pairs }.value(0, Some(members))
    }

    pub(crate) fn build_whole(self, half_pairs: HalfPairs) -> Result<Box<dyn Val>, Unreadable> {
        Reader { rest: self.0, values: 0, half_pairs }.value(0, None)
    }

    /// The elements of the array at a pointer, each as it is written.
    pub(crate) fn elements_at(self, pointer: &Path) -> Option<impl Iterator<Item = &'a str>> {
        let mut reader = Reader { rest: self.0, values: 0, half_pairs: HalfPairs::Replaced };
        for step in pointer.steps() {
            reader.rest = reader.child(step)?;
        }
        reader.take('[').then(|| std::iter::from_fn(move || reader.has_next(']').then(|| reader.raw_value())))
    }

    /// The strings, numbers and booleans among an object's members, as text. The `ignored` names are left out.
    pub(crate) fn scalar_members(self, ignored: &[&str]) -> Result<Vec<Field<'a>>, Unreadable> {
        let mut reader = Reader { rest: self.0, values: 0, half_pairs: HalfPairs::Refused };
        let mut members = Vec::new();
        if !reader.take('{') {
            return Ok(members);
        }
        while reader.has_next('}') {
            reader.count_value()?;
            let name = reader.member_name().unwrap_or_else(Cow::Owned);
            let written = reader.raw_value();
            if !ignored.contains(&&*name) && !written.starts_with(['{', '[', 'n']) {
                members.push(Field { name, value: scalar_text(written) });
            }
        }
        Ok(members)
    }
}

/// A position in a [`Json`] text. Since the grammar has been checked, nothing here can meet a syntax error.
struct Reader<'a> {
    rest: &'a str,
    values: usize,
    half_pairs: HalfPairs,
}

impl<'a> Reader<'a> {
    /// Reads the next value. What lies deeper than [`MAX_DEPTH`] is unreadable.
    fn value(&mut self, depth: usize, members: Option<&Members>) -> Result<Box<dyn Val>, Unreadable> {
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
                let is_refused = name.is_err() && self.half_pairs == HalfPairs::Refused;
                let name = name.unwrap_or_else(Cow::Owned);
                if members.is_some_and(|members| !members.contains(&name)) {
                    self.raw_value();
                    continue;
                }
                let value = self.value(depth + 1, None)?;
                let value = if is_refused { Box::new(Unreadable::HalfSurrogate) } else { value };
                entries.insert(CelMapKey::from(name.into_owned()), value);
            }
            return Ok(Box::new(CelMap::from(entries)));
        }
        let written = self.raw_value();
        Ok(if written.starts_with(['[', '{']) {
            Box::new(Unreadable::TooDeep)
        } else {
            scalar(written, self.half_pairs)
        })
    }

    /// The text of the next value's member or element. A name that is there twice finds none, since either could be meant.
    fn child(&mut self, step: &str) -> Option<&'a str> {
        let is_list = self.take('[');
        if !is_list && !self.take('{') {
            return None;
        }
        let mut found = None;
        let mut position = 0;
        while self.has_next(if is_list { ']' } else { '}' }) {
            let is_it =
                if is_list { step.parse() == Ok(position) } else { self.member_name().is_ok_and(|name| name == step) };
            let value = self.raw_value();
            if is_it && found.replace(value).is_some() {
                return None;
            }
            position += 1_usize;
        }
        found
    }

    fn count_value(&mut self) -> Result<(), Unreadable> {
        self.values += 1;
        if self.values > MAX_BODY_VALUES { Err(Unreadable::TooManyValues) } else { Ok(()) }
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

    fn member_name(&mut self) -> Result<Cow<'a, str>, String> {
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
fn scalar(written: &str, half_pairs: HalfPairs) -> Box<dyn Val> {
    if written.starts_with('"') {
        match unquote(written) {
            Err(_) if half_pairs == HalfPairs::Refused => Box::new(Unreadable::HalfSurrogate),
            text => Box::new(CelString::from(text.map_or_else(|replaced| replaced, Cow::into_owned))),
        }
    } else if let Ok(number) = written.parse::<i64>() {
        Box::new(CelInt::from(number))
    } else if let Ok(number) = written.parse::<u64>() {
        Box::new(CelUInt::from(number))
    } else if let Ok(number) = written.parse::<f64>() {
        LongNumber::or_double(written, number)
    } else if let Ok(truth) = written.parse::<bool>() {
        Box::new(CelBool::from(truth))
    } else {
        Box::new(CelNull)
    }
}

/// The text of a string, or a number or a boolean as it is written, so that none is rounded.
pub(super) fn scalar_text(written: &str) -> Result<Cow<'_, str>, Unreadable> {
    if written.starts_with('"') { unquote(written).or(Err(Unreadable::HalfSurrogate)) } else { Ok(written.into()) }
}

/// The text of a JSON string. If it has half a surrogate pair, the error is the text with U+FFFD in that place.
pub(super) fn unquote(written: &str) -> Result<Cow<'_, str>, String> {
    if !written.contains('\\') {
        return Ok(written.trim_matches('"').into());
    }
    // serde_json allows half a pair only when it is asked for bytes.
    let replaced = || serde_json::Deserializer::from_str(written).deserialize_bytes(LossyText).unwrap_or_default();
    serde_json::from_str(written).map(Cow::Owned).map_err(|_half_a_pair| replaced())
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

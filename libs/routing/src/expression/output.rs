//! Writing the results of expressions as text or as JSON, within a limit and the budget.

use std::io;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cel::common::types::{CelBytes, CelMap, Kind};
use cel::common::value::CowVal;
use serde::Serialize;

use super::exact::check_readable;
use super::functions::{Function, Style};
use super::long_number::{FIRST_INEXACT, LongNumber};
use super::operators::comparison_steps;
use super::value::{AnyValue, as_double, as_list, as_text, kind, present};
use crate::budget::Meter;
use crate::failure::Stop;

/// Writing this many bytes counts as one step.
const BYTES_WRITTEN_PER_STEP: usize = 8;

/// CEL's function `string()`.
static TO_STRING: LazyLock<Function> = LazyLock::new(|| Function::new("string".into(), Style::Global, 1));

/// The text that a template has produced so far.
pub(crate) struct Output<'a> {
    buffer: Buffer,
    meter: &'a Meter<'a>,
}

impl<'a> Output<'a> {
    /// An output that may grow to `limit` bytes, which is a whole number of KiB.
    pub(crate) fn new(limit: usize, meter: &'a Meter<'a>) -> Self {
        Self { buffer: Buffer { bytes: Vec::new(), limit }, meter }
    }

    pub(crate) fn into_string(mut self) -> String {
        self.buffer.bytes.shrink_to_fit();
        String::from_utf8(self.buffer.bytes).expect("only text is written")
    }

    /// Writes text as it is.
    pub(crate) fn literal(&mut self, text: &str) -> Result<(), Stop> {
        self.write(|buffer| io::Write::write_all(buffer, text.as_bytes()))
    }

    /// Writes a string or a number as JSON.
    pub(crate) fn serialized(&mut self, value: impl Serialize) -> Result<(), Stop> {
        self.write(|buffer| Ok(serde_json::to_writer(buffer, &value)?))
    }

    /// Writes a value as a part of a text. A list or a map is written as JSON, and an empty optional as nothing.
    pub(crate) fn text(&mut self, value: &AnyValue) -> Result<(), Stop> {
        let Some(value) = present(value) else { return Ok(()) };
        match kind(value) {
            Kind::List | Kind::Map | Kind::NullType => self.json(value),
            _ => self.with_text_of(value, Self::literal),
        }
    }

    /// Writes a value as JSON. Empty optionals are left out of lists and maps.
    pub(crate) fn json(&mut self, value: &AnyValue) -> Result<(), Stop> {
        let value = present(value).ok_or_else(|| Stop::missing("it gives an optional with no value"))?;
        if let Some(elements) = as_list(value) {
            return self.list(elements);
        }
        if let Some(map) = value.downcast_ref::<CelMap>() {
            return self.map(map);
        }
        match kind(value) {
            Kind::NullType => self.literal("null"),
            Kind::Double if LongNumber::of(value).is_none() => self.serialized(exact(value)?),
            Kind::Boolean | Kind::Int | Kind::UInt | Kind::Double => self.with_text_of(value, Self::literal),
            _ => self.json_string(value),
        }
    }

    fn json_string(&mut self, value: &AnyValue) -> Result<(), Stop> {
        self.with_text_of(value, |output, text| output.serialized(text))
    }

    fn list(&mut self, elements: &[Box<AnyValue>]) -> Result<(), Stop> {
        self.literal("[")?;
        for (position, element) in elements.iter().filter_map(|element| present(&**element)).enumerate() {
            self.separator(position)?;
            self.json(element)?;
        }
        self.literal("]")
    }

    /// The keys are sorted, so that every attempt sends the same bytes.
    fn map(&mut self, map: &CelMap<'static>) -> Result<(), Stop> {
        let rounds = map.inner().len().max(1).ilog2() as usize;
        self.meter.spend(map.inner().keys().map(|key| comparison_steps(key.inner(), rounds)).sum())?;
        let mut entries: Vec<_> =
            map.inner().iter().filter_map(|(key, value)| Some((key, present(&**value)?))).collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        self.literal("{")?;
        for (position, (key, value)) in entries.into_iter().enumerate() {
            self.separator(position)?;
            self.json_string(key.inner())?;
            self.literal(":")?;
            self.json(value)?;
        }
        self.literal("}")
    }

    /// Writes the comma that stands before the entry at `position` of a JSON list or object.
    pub(crate) fn separator(&mut self, position: usize) -> Result<(), Stop> {
        if position == 0 { Ok(()) } else { self.literal(",") }
    }

    /// Hands the text of a single value to `write`. It is what CEL's `string()` gives, or base64 for bytes.
    fn with_text_of(&mut self, value: &AnyValue, write: fn(&mut Self, &str) -> Result<(), Stop>) -> Result<(), Stop> {
        check_readable(value)?;
        if let Some(text) = as_text(value).or_else(|| LongNumber::of(value).map(LongNumber::written)) {
            return write(self, text);
        }
        if let Some(bytes) = value.downcast_ref::<CelBytes>() {
            return write(self, &BASE64_STANDARD.encode(bytes.inner()));
        }
        if kind(value) == Kind::Double {
            exact(value)?;
        }
        let memory_before = self.meter.memory();
        let converted = TO_STRING.call(vec![CowVal::Borrowed(value)], self.meter)?;
        self.meter.release_to(memory_before);
        write(self, as_text(&*converted).unwrap_or_default())
    }

    fn write(&mut self, write: impl FnOnce(&mut Buffer) -> io::Result<()>) -> Result<(), Stop> {
        let length_before = self.buffer.bytes.len();
        write(&mut self.buffer).map_err(|_only_fails_when_full| self.buffer.too_large())?;
        self.meter.spend(1 + (self.buffer.bytes.len() - length_before) / BYTES_WRITTEN_PER_STEP)
    }
}

/// A computed double, unless it may be an integer that has lost digits.
fn exact(double: &AnyValue) -> Result<f64, Stop> {
    match as_double(double) {
        Some(number) if number.abs() < FIRST_INEXACT => Ok(number),
        Some(number) if number.is_finite() => Err(Stop::error("it gives a number that is too large to be exact")),
        _ => Err(Stop::error("it gives a number that is infinite or undefined")),
    }
}

/// Bytes with a limit.
struct Buffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl Buffer {
    fn too_large(&self) -> Stop {
        let limit = match self.limit >> 20 {
            0 => format!("{} KiB", self.limit >> 10),
            mebibytes => format!("{mebibytes} MiB"),
        };
        Stop::over_budget(format!("the result is larger than its limit of {limit}"))
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

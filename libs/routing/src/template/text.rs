//! Strings with `${…}` in them.

use std::sync::Arc;

use super::context::{Compiler, Rendering, stopped};
use super::error::{RenderError, TemplateError};
use crate::expression::{Expression, Shape};

const OPENING: &str = "${";
const ESCAPED_OPENING: &str = "$${";

/// A compiled string of a template.
pub(super) struct Text {
    /// The field that errors name.
    pub field: String,
    /// No two literals are next to each other.
    pub parts: Vec<Part>,
}

pub(super) enum Part {
    Literal(String),
    Expression(Arc<Expression>),
}

impl Text {
    pub(super) fn compile(field: &str, source: &str, compiler: &mut Compiler) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = source;
        while let Some(character) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix(ESCAPED_OPENING) {
                literal.push_str(OPENING);
                rest = after;
            } else if let Some(after) = rest.strip_prefix(OPENING) {
                let length = expression_length(after).ok_or_else(|| {
                    TemplateError::new(field, "has a `${` that is not closed: add the `}`, or write `$${` to mean `${`")
                })?;
                if !literal.is_empty() {
                    parts.push(Part::Literal(std::mem::take(&mut literal)));
                }
                parts.push(Part::Expression(compiler.expression(field, source, &after[..length])?));
                rest = &after[length + 1..];
            } else {
                literal.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
        if !literal.is_empty() {
            parts.push(Part::Literal(literal));
        }
        Ok(Self { field: field.into(), parts })
    }

    /// Whether the text has no expression.
    pub(super) fn is_constant(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Literal(_)))
    }

    /// The expression, if the text is exactly one.
    pub(super) fn only_expression(&self) -> Option<&Expression> {
        match &self.parts[..] {
            [Part::Expression(expression)] => Some(expression),
            _ => None,
        }
    }

    /// The text with the same `value` in place of each expression, for checking what was written around them.
    pub(super) fn sample(&self, value: &str) -> String {
        let mut sample = String::new();
        for part in &self.parts {
            sample.push_str(match part {
                Part::Literal(literal) => literal,
                Part::Expression(_) => value,
            });
        }
        sample
    }

    /// The text for one message, which may have `limit` bytes.
    pub(super) fn render(&self, limit: usize, rendering: &Rendering<'_, '_, '_>) -> Result<String, RenderError> {
        Ok(self.render_unless_absent(limit, rendering)?.unwrap_or_default())
    }

    /// Like [`Text::render`], but `None` if the text is exactly one expression and that gives an empty optional.
    pub(super) fn render_unless_absent(
        &self,
        limit: usize,
        rendering: &Rendering<'_, '_, '_>,
    ) -> Result<Option<String>, RenderError> {
        let mut output = rendering.output(limit);
        let mut is_absent = false;
        for part in &self.parts {
            match part {
                Part::Literal(literal) => output.literal(literal).map_err(|stop| stopped(&self.field, stop))?,
                Part::Expression(expression) => rendering.evaluate(&self.field, expression, |value| {
                    is_absent = self.parts.len() == 1 && Shape::of(value) == Shape::Absent;
                    output.text(value)
                })?,
            }
        }
        Ok((!is_absent).then(|| output.into_string()))
    }
}

/// The sources of a text's expressions, up to the first that is not closed.
pub fn expressions_in(text: &str) -> Vec<&str> {
    let mut sources = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(OPENING) {
        rest = after;
        let is_escaped = before.ends_with('$');
        if !is_escaped {
            let Some(length) = expression_length(after) else { break };
            sources.push(&after[..length]);
            rest = &after[length + 1..];
        }
    }
    sources
}

/// The position of the `}` that ends the expression at the start of `source`. The braces of CEL's maps, strings and
/// comments are passed over.
fn expression_length(source: &str) -> Option<usize> {
    let bytes = source.as_bytes();
    let mut open_braces = 0_usize;
    let mut position = 0;
    loop {
        match bytes[position..] {
            [] => return None,
            [b'}', ..] if open_braces == 0 => return Some(position),
            [b'}', ..] => open_braces -= 1,
            [b'{', ..] => open_braces += 1,
            [b'/', b'/', ..] => position += source[position..].find('\n')?,
            [b'"' | b'\'', ..] => position = last_of_string(bytes, position)?,
            _ => {}
        }
        position += 1;
    }
}

/// The position of the last quote of the CEL string whose first quote is at `start`.
fn last_of_string(bytes: &[u8], start: usize) -> Option<usize> {
    let is_raw = matches!(bytes[..start], [.., b'r' | b'R'] | [.., b'r' | b'R', b'b' | b'B']);
    let triple = [bytes[start]; 3];
    let quotes = if bytes[start..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let mut position = start + quotes.len();
    while !bytes.get(position..)?.starts_with(quotes) {
        let is_escape = !is_raw && bytes.get(position) == Some(&b'\\');
        position += if is_escape { 2 } else { 1 };
    }
    Some(position + quotes.len() - 1)
}

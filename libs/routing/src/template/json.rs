//! A JSON body whose strings are texts. Values are always written through a JSON encoder, so none can add a member.

use std::collections::HashSet;

use serde_json::Value;
use waystation_message::clip;

use super::context::{Compiler, Rendering, stopped};
use super::error::{RenderError, TemplateError};
use super::limits::{MAX_BODY_BYTES, MAX_LINE_BYTES};
use super::text::Text;
use crate::expression::{Output, Shape};
use crate::failure::Stop;

/// The pods read a template as a part of the config, and their JSON parser has a limit of its own.
const MAX_DEPTH: usize = 32;

/// A field has this many bytes of each member's name, since every string under the member repeats it.
const MAX_NAME_SHOWN: usize = 64;

/// The field of the whole document.
const ROOT: &str = "json";

/// A compiled JSON value of a template.
pub(super) enum Json {
    /// A number, a boolean or null, as it is written in JSON.
    Constant(String),
    String(Text),
    List(Vec<Json>),
    Object(Vec<Member>),
}

pub(super) struct Member {
    name: Text,
    value: Json,
}

/// What stands before a value. It is written only once the value is known not to be left out.
#[derive(Clone, Copy)]
enum Place<'a> {
    Root,
    /// The entry at this position of a list, or of an object if it has a name.
    Entry {
        position: usize,
        name: Option<&'a str>,
    },
}

impl Place<'_> {
    fn write(self, output: &mut Output<'_>) -> Result<(), Stop> {
        let Self::Entry { position, name } = self else { return Ok(()) };
        output.separator(position)?;
        if let Some(name) = name {
            output.serialized(name)?;
            output.literal(":")?;
        }
        Ok(())
    }
}

impl Json {
    pub(super) fn compile(document: &Value, compiler: &mut Compiler) -> Result<Self, TemplateError> {
        Self::compile_at(ROOT, 0, document, compiler)
    }

    fn compile_at(field: &str, depth: usize, value: &Value, compiler: &mut Compiler) -> Result<Self, TemplateError> {
        if depth > MAX_DEPTH {
            return Err(TemplateError::new(ROOT, format!("nests more than {MAX_DEPTH} levels deep")));
        }
        Ok(match value {
            Value::String(source) => Self::String(Text::compile(field, source, compiler)?),
            Value::Array(values) => {
                let mut elements = Vec::new();
                for (position, value) in values.iter().enumerate() {
                    elements.push(Self::compile_at(&format!("{field}[{position}]"), depth + 1, value, compiler)?);
                }
                Self::List(elements)
            }
            Value::Object(entries) => {
                let mut members = Vec::new();
                for (name, value) in entries {
                    let field = format!("{field}.{}", clip(name, MAX_NAME_SHOWN));
                    let name = Text::compile(&field, name, compiler)?;
                    members.push(Member { name, value: Self::compile_at(&field, depth + 1, value, compiler)? });
                }
                Self::Object(members)
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::Constant(value.to_string()),
        })
    }

    /// The document for one message.
    pub(super) fn render(&self, rendering: &Rendering<'_, '_, '_>) -> Result<String, RenderError> {
        let mut output = rendering.output(MAX_BODY_BYTES);
        self.write(Place::Root, &mut output, rendering)?;
        Ok(output.into_string())
    }

    /// Writes the value in its place. Returns false if it is left out, because it is an empty optional.
    fn write(
        &self,
        place: Place<'_>,
        output: &mut Output<'_>,
        rendering: &Rendering<'_, '_, '_>,
    ) -> Result<bool, RenderError> {
        if let Self::String(text) = self
            && let Some(expression) = text.only_expression()
        {
            return rendering.evaluate(&text.field, expression, |value| {
                if Shape::of(value) == Shape::Absent && !matches!(place, Place::Root) {
                    return Ok(false);
                }
                place.write(output)?;
                output.json(value)?;
                Ok(true)
            });
        }
        place.write(output).map_err(in_document)?;
        match self {
            Self::Constant(written) => output.literal(written).map_err(in_document)?,
            Self::String(text) => output.serialized(text.render(MAX_BODY_BYTES, rendering)?).map_err(in_document)?,
            Self::List(elements) => write_list(elements, output, rendering)?,
            Self::Object(members) => write_object(members, output, rendering)?,
        }
        Ok(true)
    }
}

fn write_list(
    elements: &[Json],
    output: &mut Output<'_>,
    rendering: &Rendering<'_, '_, '_>,
) -> Result<(), RenderError> {
    output.literal("[").map_err(in_document)?;
    let mut position = 0;
    for element in elements {
        if element.write(Place::Entry { position, name: None }, output, rendering)? {
            position += 1;
        }
    }
    output.literal("]").map_err(in_document)
}

fn write_object(
    members: &[Member],
    output: &mut Output<'_>,
    rendering: &Rendering<'_, '_, '_>,
) -> Result<(), RenderError> {
    output.literal("{").map_err(in_document)?;
    let mut written_names = HashSet::new();
    for member in members {
        let name = member.name.render(MAX_LINE_BYTES, rendering)?;
        let place = Place::Entry { position: written_names.len(), name: Some(&name) };
        // A name that a message has chosen must not hide a member that the template has fixed.
        if member.value.write(place, output, rendering)? && !written_names.insert(name) {
            return Err(TemplateError::new(&member.name.field, "has the same name as another member").into());
        }
    }
    output.literal("}").map_err(in_document)
}

fn in_document(stop: Stop) -> RenderError {
    stopped(ROOT, stop)
}

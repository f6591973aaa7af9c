//! A URL-encoded form whose values are texts. Each is encoded, so none can add a field.

use super::context::{Compiler, Rendering, stopped};
use super::error::{RenderError, TemplateError};
use super::limits::MAX_BODY_BYTES;
use super::text::Text;

/// The compiled fields of a form.
pub(super) struct Form(Vec<(String, Text)>);

impl Form {
    pub(super) fn compile(sources: &[(&str, &str)], compiler: &mut Compiler) -> Result<Self, TemplateError> {
        let mut fields = Vec::new();
        for &(name, value) in sources {
            let field = format!("form[{name:?}]");
            if name.is_empty() || name.contains("${") {
                return Err(TemplateError::new(
                    &field,
                    "needs a fixed name, and only its value can have an expression",
                ));
            }
            fields.push((name.into(), Text::compile(&field, value, compiler)?));
        }
        Ok(Self(fields))
    }

    /// The form for one message. A field whose value is an empty optional is left out.
    pub(super) fn render(&self, rendering: &Rendering<'_, '_, '_>) -> Result<String, RenderError> {
        let mut output = rendering.output(MAX_BODY_BYTES);
        let mut separator = "";
        for (name, text) in &self.0 {
            let Some(value) = text.render_unless_absent(MAX_BODY_BYTES, rendering)? else { continue };
            let [name, value] = [name, &value].map(|text| form_urlencoded::byte_serialize(text.as_bytes()));
            for piece in [separator].into_iter().chain(name).chain(["="]).chain(value) {
                output.literal(piece).map_err(|stop| stopped(&text.field, stop))?;
            }
            separator = "&";
        }
        Ok(output.into_string())
    }
}

//! The headers that a template sets.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::context::{Compiler, Rendering};
use super::error::{RenderError, TemplateError};
use super::limits::MAX_LINE_BYTES;
use super::source::HeaderSource;
use super::text::Text;
use crate::body::is_about_body;

/// A template's changes to the sender's headers.
pub(super) struct Headers {
    set: Vec<(HeaderName, Text)>,
}

impl Headers {
    pub(super) fn compile(sources: Vec<HeaderSource<'_>>, compiler: &mut Compiler) -> Result<Self, TemplateError> {
        let mut set = Vec::new();
        for HeaderSource { field, name, value } in sources {
            let text = Text::compile(&field, value, compiler)?;
            header_value(&field, &text.sample(""))?;
            set.push((name, text));
        }
        Ok(Self { set })
    }

    /// The headers to send. `new_content_type` is given if the template replaces the body.
    pub(super) fn render(
        &self,
        of_sender: &HeaderMap,
        new_content_type: Option<HeaderValue>,
        rendering: &Rendering<'_, '_, '_>,
    ) -> Result<HeaderMap, RenderError> {
        let mut headers = HeaderMap::with_capacity(of_sender.len() + self.set.len());
        for (name, value) in of_sender {
            let is_outdated = new_content_type.is_some() && is_about_body(name);
            if !is_outdated {
                headers.append(name, value.clone());
            }
        }
        if let Some(content_type) = new_content_type {
            headers.insert(CONTENT_TYPE, content_type);
        }
        for (name, text) in &self.set {
            match text.render_unless_absent(MAX_LINE_BYTES, rendering)? {
                Some(value) => headers.insert(name, header_value(&text.field, &value)?),
                // The sender's header of that name must not pass for the template's.
                None => headers.remove(name),
            };
        }
        Ok(headers)
    }
}

/// Text in any script is sent as UTF-8. Spaces at the ends are dropped, since HTTP/2 forbids them.
fn header_value(field: &str, text: &str) -> Result<HeaderValue, TemplateError> {
    if text.len() > MAX_LINE_BYTES {
        return Err(TemplateError::new(field, format!("may have {} KiB", MAX_LINE_BYTES >> 10)));
    }
    match HeaderValue::from_bytes(text.trim_matches(' ').as_bytes()) {
        Ok(value) if !text.contains(char::is_control) => Ok(value),
        _ => Err(TemplateError::new(field, "has a control character, such as a line break")),
    }
}

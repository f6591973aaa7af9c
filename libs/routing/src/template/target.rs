//! The path and the query of a request.
//!
//! A message can only add to the destination's URL. It never chooses the scheme, the host or the port, never leaves the
//! URL's path, and never repeats a parameter that the URL or the template has.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::context::{Compiler, Rendering, quoted};
use super::error::{RenderError, TemplateError};
use super::limits::MAX_LINE_BYTES;
use super::source::PathSource;
use super::text::{Part, Text};
use crate::expression::{Expression, Shape};
use crate::failure::Stop;
use crate::path::has_dot_segment;

/// In a value, everything but RFC 3986's unreserved characters is encoded.
const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// In a path or a query that is already encoded, only what a URL parser would drop or take for a delimiter is.
const IN_ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'\\');

const DOT_SEGMENT: &str = "has a `.` or `..` segment, which could lead out of the URL's path";

/// What a template adds to the destination's URL.
pub(super) struct Target {
    path: Option<Path>,
    query: Vec<(String, Text)>,
}

enum Path {
    Text(Text),
    /// The prefix has no `/` at its end, and may be empty.
    Forwarded {
        prefix: String,
    },
}

impl Target {
    pub(super) fn compile(
        path: Option<PathSource<'_>>,
        parameters: &[(&str, &str)],
        compiler: &mut Compiler,
    ) -> Result<Self, TemplateError> {
        let path = match path {
            Some(PathSource::Text(source)) => Some(Path::Text(compile_path(source, compiler)?)),
            Some(PathSource::Forwarded { strip_prefix }) => {
                Some(Path::Forwarded { prefix: compile_prefix(strip_prefix.unwrap_or("/"))? })
            }
            None => None,
        };
        let mut query = Vec::new();
        for &(name, value) in parameters {
            let field = format!("query[{name:?}]");
            if name.is_empty() || name.contains("${") {
                return Err(TemplateError::new(
                    &field,
                    "needs a fixed name, and only its value can have an expression",
                ));
            }
            query.push((name.into(), Text::compile(&field, value, compiler)?));
        }
        Ok(Self { path, query })
    }

    /// The URL for a message that was posted to `posted_to`, which is a path with its query.
    pub(super) fn render(
        &self,
        base: &Url,
        posted_to: &str,
        rendering: &Rendering<'_, '_, '_>,
    ) -> Result<Url, RenderError> {
        let mut url = base.clone();
        let mut forwarded_query = "";
        match &self.path {
            Some(Path::Text(text)) => append_path(&mut url, &render_path(text, rendering)?, "path")?,
            Some(Path::Forwarded { prefix }) => {
                let (path, query) = posted_to.split_once('?').unwrap_or((posted_to, ""));
                append_path(&mut url, without_prefix(path, prefix), "forwardPath")?;
                forwarded_query = query;
            }
            None => {}
        }
        self.append_query(&mut url, forwarded_query, rendering)?;
        check_length(&url, if self.query.is_empty() { "forwardPath" } else { "query" })?;
        Ok(url)
    }

    /// Adds the template's parameters and then the sender's, each unless an earlier source has its name.
    fn append_query(
        &self,
        url: &mut Url,
        forwarded: &str,
        rendering: &Rendering<'_, '_, '_>,
    ) -> Result<(), RenderError> {
        let own_names: Vec<_> = url.query_pairs().map(|(name, _)| name.into_owned()).collect();
        let mut added = Vec::new();
        for (name, text) in self.query.iter().filter(|(name, _)| !own_names.contains(name)) {
            if let Some(value) = text.render_unless_absent(MAX_LINE_BYTES, rendering)? {
                added.push(format!(
                    "{}={}",
                    utf8_percent_encode(name, IN_VALUE),
                    utf8_percent_encode(&value, IN_VALUE)
                ));
            }
        }
        let taken_names = own_names.iter().chain(self.query.iter().map(|(name, _)| name));
        // Some receivers take `;` for `&`.
        let is_taken = |name: &str| taken_names.clone().any(|taken| could_replace(name, taken));
        for parameter in forwarded.split('&').filter(|parameter| !parameter.is_empty()) {
            let mut readings = parameter.split(';').flat_map(|piece| form_urlencoded::parse(piece.as_bytes()));
            if !readings.any(|(name, _)| is_taken(&name)) {
                added.push(utf8_percent_encode(parameter, IN_ENCODED).to_string());
            }
        }
        if !added.is_empty() {
            let own = url.query().filter(|query| !query.is_empty()).map(String::from);
            url.set_query(Some(&Vec::from_iter(own.into_iter().chain(added)).join("&")));
        }
        Ok(())
    }
}

/// Whether some receiver could take a parameter called `name` for the one called `taken`. Some ignore letter case. PHP
/// also drops leading spaces, takes `.` and a space for `_`, and lets `a[x]` replace `a`.
fn could_replace(name: &str, taken: &str) -> bool {
    let loosely = |name: &str| name.trim_start().to_ascii_lowercase().replace(['.', ' '], "_");
    loosely(name).strip_prefix(&loosely(taken)).is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
}

fn compile_path(source: &str, compiler: &mut Compiler) -> Result<Text, TemplateError> {
    let text = Text::compile("path", source, compiler)?;
    let sample = text.sample("x");
    if sample.starts_with("http://") || sample.starts_with("https://") {
        return Err(TemplateError::new("path", "is appended to the URL's path, so it cannot be a whole URL"));
    }
    check_written_path("path", &sample)?;
    for part in &text.parts {
        if let Part::Expression(expression) = part
            && let Some(result) = expression.result_unless_scalar()
        {
            let cause =
                format!("{} gives {result}, and a path needs a string or a number", quoted(expression.source()));
            return Err(TemplateError::new("path", cause));
        }
    }
    Ok(text)
}

fn compile_prefix(prefix: &str) -> Result<String, TemplateError> {
    if !prefix.starts_with('/') {
        return Err(TemplateError::new("stripPrefix", "must start with /"));
    }
    if prefix.contains("${") {
        return Err(TemplateError::new("stripPrefix", "cannot have an expression"));
    }
    check_written_path("stripPrefix", prefix)?;
    Ok(prefix.trim_end_matches('/').into())
}

/// Checks the parts of a path that the template's author wrote.
fn check_written_path(field: &str, path: &str) -> Result<(), TemplateError> {
    let starts_with_code = |text: &str| text.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let cause = if path.contains(['?', '#']) {
        "must not have a `?` or a `#`: put parameters in `query`"
    } else if path.contains(char::is_control) {
        "has a control character, such as a line break"
    } else if !path.split('%').skip(1).all(starts_with_code) {
        "has a `%` without two hexadecimal digits after it: write `%25` to mean `%`"
    } else if has_dot_segment(path) {
        DOT_SEGMENT
    } else {
        return Ok(());
    };
    Err(TemplateError::new(field, cause))
}

/// The path with each value percent-encoded, so that none can add a segment.
fn render_path(text: &Text, rendering: &Rendering<'_, '_, '_>) -> Result<String, RenderError> {
    let mut path = String::new();
    let mut value_positions = Vec::new();
    for part in &text.parts {
        match part {
            Part::Literal(literal) => path.push_str(literal),
            Part::Expression(expression) => {
                let value = path_value(expression, rendering)?;
                // A receiver that decodes and then merges slashes finds nothing in a value that has nothing else.
                if !value.is_empty() && value.trim_matches(['/', '\\']).is_empty() {
                    let cause = format!("{} has nothing but slashes", quoted(expression.source()));
                    return Err(TemplateError::new("path", cause).into());
                }
                value_positions.push((path.len(), expression));
                path.extend(utf8_percent_encode(&value, IN_VALUE));
            }
        }
        if path.len() > MAX_LINE_BYTES {
            return Err(too_long("path").into());
        }
    }
    // With an empty id, a request that is meant for `/items/ID` would reach all of `/items/`.
    for (position, expression) in value_positions {
        let (before, after) = path.split_at(position);
        if (before.is_empty() || before.ends_with('/')) && (after.is_empty() || after.starts_with('/')) {
            let cause = format!("{} is empty, and a segment of the path must not be", quoted(expression.source()));
            return Err(TemplateError::new("path", cause).into());
        }
    }
    Ok(path)
}

fn path_value(expression: &Expression, rendering: &Rendering<'_, '_, '_>) -> Result<String, RenderError> {
    let mut output = rendering.output(MAX_LINE_BYTES);
    rendering.evaluate("path", expression, |value| match Shape::of(value) {
        Shape::Scalar | Shape::Absent => output.text(value),
        Shape::Null => Err(Stop::error("it gives null, and a path needs a string or a number")),
        Shape::Collection => Err(Stop::error("it gives a list or a map, and a path needs a string or a number")),
    })?;
    Ok(output.into_string())
}

/// The path without the segments of `prefix`, or all of it if it does not start with them.
fn without_prefix<'a>(path: &'a str, prefix: &str) -> &'a str {
    let mut segments = path.split('/');
    let mut length = 0;
    for wanted in prefix.split('/') {
        match segments.next() {
            Some(segment) if percent_decode_str(segment).eq(percent_decode_str(wanted)) => length += segment.len() + 1,
            _ => return path,
        }
    }
    &path[length - 1..]
}

/// Appends an encoded path, with one `/` between the URL's own and it.
fn append_path(url: &mut Url, path: &str, field: &str) -> Result<(), TemplateError> {
    if path.is_empty() {
        return Ok(());
    }
    if has_dot_segment(path) {
        return Err(TemplateError::new(field, format!("the message's path {DOT_SEGMENT}")));
    }
    let own = url.path().strip_suffix('/').unwrap_or(url.path());
    let added = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), IN_ENCODED);
    url.set_path(&format!("{own}/{added}"));
    check_length(url, field)
}

fn check_length(url: &Url, field: &str) -> Result<(), TemplateError> {
    if url.as_str().len() > MAX_LINE_BYTES { Err(too_long(field)) } else { Ok(()) }
}

fn too_long(field: &str) -> TemplateError {
    TemplateError::new(field, format!("makes the URL longer than its limit of {} KiB", MAX_LINE_BYTES >> 10))
}

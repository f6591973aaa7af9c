//! Validates a destination's `request`. The routing crate compiles its templates.

use std::sync::Arc;

use http::HeaderName;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, HOST};
use waystation_routing::HubSources;
use waystation_routing::template::{BodySource, HeaderSource, PathSource, RequestTemplate, TemplateSource};

use super::headers::settable_header;
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{DestinationSpec, RequestSpec};

/// The published config carries every template, so each is bounded.
const MAX_BYTES: usize = 64 << 10;
const MAX_ENTRIES: usize = 32;

const SIGNING_HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];

/// Compiles the destination's `request`, if it has one. An error's field is one inside `request`.
pub(super) fn compile(spec: &DestinationSpec, sources: &HubSources) -> Result<Option<Arc<RequestTemplate>>, Invalid> {
    let Some(request) = &spec.request else { return Ok(None) };
    let bytes = serde_json::json!(request).to_string().len();
    require(bytes <= MAX_BYTES, "", format_args!("may take {} KiB as JSON", MAX_BYTES >> 10))?;
    require(request.query.len() <= MAX_ENTRIES, "query", format_args!("may have {MAX_ENTRIES} entries"))?;
    let is_for_aws = spec.auth.as_ref().is_some_and(|auth| auth.aws.is_some());
    let cause = "would let a sender's query choose what AWS does with the hub's rights: use path and query";
    require(!is_for_aws || request.forward_path != Some(true), "forwardPath", cause)?;
    let source = TemplateSource {
        method: request.method.as_deref(),
        path: path(request)?,
        query: request.query.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
        headers: headers(request, spec)?,
        body: body(request)?,
    };
    match RequestTemplate::compile(source, sources) {
        Ok(template) => Ok(Some(Arc::new(template))),
        Err(error) => Err(Invalid::new(error.field, error.cause)),
    }
}

fn path(request: &RequestSpec) -> Result<Option<PathSource<'_>>, Invalid> {
    if request.forward_path == Some(true) {
        require(request.path.is_none(), "path", "give only one of path and forwardPath")?;
        return Ok(Some(PathSource::Forwarded { strip_prefix: request.strip_prefix.as_deref() }));
    }
    require(request.strip_prefix.is_none(), "stripPrefix", "needs forwardPath")?;
    Ok(request.path.as_deref().map(PathSource::Text))
}

fn body(request: &RequestSpec) -> Result<Option<BodySource<'_>>, Invalid> {
    match (&request.json, &request.text, &request.form) {
        (Some(_), Some(_), _) => Err(Invalid::new("text", "give only one of json and text")),
        (Some(document), None, None) => Ok(Some(BodySource::Json(document))),
        (None, text, None) => Ok(text.as_deref().map(BodySource::Text)),
        (None, None, Some(fields)) => {
            require(fields.len() <= MAX_ENTRIES, "form", format_args!("may have {MAX_ENTRIES} entries"))?;
            Ok(Some(BodySource::Form(fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect())))
        }
        (_, _, Some(_)) => Err(Invalid::new("form", "give only one of json, text and form")),
    }
}

fn headers<'a>(request: &'a RequestSpec, spec: &DestinationSpec) -> Result<Vec<HeaderSource<'a>>, Invalid> {
    require(request.headers.len() <= MAX_ENTRIES, "headers", format_args!("may have {MAX_ENTRIES} entries"))?;
    let mut headers: Vec<HeaderSource<'_>> = Vec::new();
    for (name, value) in &request.headers {
        let field = format!("headers[{name:?}]");
        let name = settable_header(&field, name)?;
        require(name != HOST, &field, "cannot be set by a template: use spec.headers")?;
        require(name != AUTHORIZATION, &field, "cannot be set by a template: use spec.auth")?;
        require(headers.iter().all(|earlier| earlier.name != name), &field, "is given twice")?;
        if let Some(other_field) = field_that_sets(&name, spec) {
            return Err(Invalid::new(field, format!("is also set by {other_field}")));
        }
        headers.push(HeaderSource { field, name, value });
    }
    Ok(headers)
}

/// The field outside `request` that sets this header, and so would overwrite the template's value.
fn field_that_sets(name: &HeaderName, spec: &DestinationSpec) -> Option<&'static str> {
    let is_same = |other: &str| other.eq_ignore_ascii_case(name.as_str());
    let auth_header = spec.auth.as_ref().and_then(|auth| auth.header.as_ref());
    if spec.headers.keys().any(|fixed| is_same(fixed)) {
        Some("spec.headers")
    } else if auth_header.is_some_and(|header| is_same(&header.name)) {
        Some("spec.auth.header")
    } else if spec.compression.is_some() && name == CONTENT_ENCODING {
        Some("spec.compression")
    } else if spec.signing.is_some() && SIGNING_HEADERS.into_iter().any(is_same) {
        Some("spec.signing")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{DestinationConfig, Settings};

    #[test]
    fn each_error_names_its_field_and_cause() {
        let too_large = format!("{{text: {}}}", "a".repeat(64 << 10));
        for (request, error) in [
            ("{method: GET}", ".method: must be POST, PUT, PATCH or DELETE"),
            ("{path: /a, forwardPath: true}", ".path: give only one of path and forwardPath"),
            ("{stripPrefix: /a, forwardPath: false}", ".stripPrefix: needs forwardPath"),
            ("{json: {}, text: a}", ".text: give only one of json and text"),
            ("{json: {a: ['${bdy}']}}", ".json.a[0]: `${bdy}` reads `bdy`"),
            ("{query: {a: '${'}}", ".query[\"a\"]: has a `${` that is not closed"),
            ("{headers: {Host: a}}", ".headers[\"Host\"]: cannot be set by a template"),
            ("{headers: {authorization: a}}", ".headers[\"authorization\"]: cannot be set by a template"),
            ("{headers: {Connection: a}}", ".headers[\"Connection\"]: is a header that only the hub may set"),
            ("{headers: {Waystation-Id: a}}", ".headers[\"Waystation-Id\"]: is a header that only the hub may set"),
            ("{headers: {X-A: a, x-a: b}}", ".headers[\"x-a\"]: is given twice"),
            ("{headers: {x-fixed: a}}", ".headers[\"x-fixed\"]: is also set by spec.headers"),
            ("{headers: {x-key: a}}", ".headers[\"x-key\"]: is also set by spec.auth.header"),
            ("{headers: {Webhook-Id: a}}", ".headers[\"Webhook-Id\"]: is also set by spec.signing"),
            ("{removeHeaders: [X-A, Via]}", ".removeHeaders[1]: is one of the hub's own headers"),
            ("{removeHeaders: ['a b']}", ".removeHeaders[0]: is not a header name"),
            (&too_large, ": may take 64 KiB as JSON"),
        ] {
            let yaml = format!(
                "{{url: 'http://h', headers: {{X-Fixed: a}}, auth: {{header: {{name: X-Key, secretRef: {{name: a, key: b}}}}}},
                  signing: {{secretRefs: [{{name: a, key: b}}]}}, request: {request}}}"
            );
            let spec = serde_yaml::from_str(&yaml).unwrap();
            let found = DestinationConfig::compile("shop", "d", &spec, &Settings::default()).err().unwrap().to_string();
            assert!(found.starts_with(&format!("spec.request{error}")), "{found}");
        }
    }
}

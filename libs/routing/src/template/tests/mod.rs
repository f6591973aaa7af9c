//! Templates, from their source to the request.

mod bodies;
mod encodings;
mod headers;
mod limits;
mod targets;
mod texts;

use http::HeaderMap;
use serde_json::Value;
use url::Url;
use uuid::Uuid;

use super::*;

const BASE: &str = "https://api.example.test/v1";

/// A message, and the URL of the destination that it goes to.
struct Case<'a> {
    url: &'a str,
    target: &'a str,
    headers: &'a [(&'a str, &'a str)],
    body: &'a str,
}

impl Default for Case<'_> {
    fn default() -> Self {
        Self { url: BASE, target: "/in?page=2", headers: &[], body: "" }
    }
}

impl Case<'_> {
    fn render_within(&self, source: TemplateSource<'_>, allowance: &Allowance<'_>) -> Result<Rendered, RenderError> {
        let template = RequestTemplate::compile(source, &HubSources::default()).unwrap();
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers: HeaderMap = self.headers.iter().map(parse).collect();
        let request = Request {
            method: "POST",
            headers: &headers,
            target: self.target,
            sender: "shop",
            body: self.body.as_bytes(),
        };
        let message = Message { request, id: Uuid::from_u128(7), accepted_millis: 1_900_000_000_250 };
        template.render(&Url::parse(self.url).unwrap(), message, allowance)
    }

    /// The request, or the error as it is shown.
    fn render(&self, source: TemplateSource<'_>) -> Result<Rendered, String> {
        self.render_within(source, &Allowance::until(&|| false)).map_err(|error| error.to_string())
    }
}

fn with_body(body: &str) -> Case<'_> {
    Case { body, ..Case::default() }
}

fn text(source: &str) -> TemplateSource<'_> {
    TemplateSource { body: Some(BodySource::Text(source)), ..TemplateSource::default() }
}

fn json(document: &Value) -> TemplateSource<'_> {
    TemplateSource { body: Some(BodySource::Json(document)), ..TemplateSource::default() }
}

fn path(source: &str) -> TemplateSource<'_> {
    TemplateSource { path: Some(PathSource::Text(source)), ..TemplateSource::default() }
}

fn header<'a>(name: &str, value: &'a str) -> TemplateSource<'a> {
    let header = HeaderSource { field: "header".into(), name: name.parse().unwrap(), value };
    TemplateSource { headers: vec![header], ..TemplateSource::default() }
}

/// The body that a template makes of a message with this `body`.
fn new_body(source: TemplateSource<'_>, body: &str) -> Result<String, String> {
    Ok(with_body(body).render(source)?.body.unwrap())
}

/// Why a template is invalid.
#[track_caller]
fn refusal(source: TemplateSource<'_>) -> String {
    match RequestTemplate::compile(source, &HubSources::default()) {
        Ok(template) => template.flaws().first().expect("the template has a flaw").error.to_string(),
        Err(error) => error.to_string(),
    }
}

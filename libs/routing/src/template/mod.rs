//! Request templates, which turn a stored message into the request that one destination gets.
//!
//! A [`RequestTemplate`] is compiled once from a [`TemplateSource`], and rendered for each attempt.
//!
//! | File | Job |
//! |---|---|
//! | `source`, `error`, `limits` | A template as it was written, how it fails, and how much it may build |
//! | `text` | Strings with `${…}` in them |
//! | `target` | The path and the query, which can never leave the destination's URL |
//! | `headers` | The headers that are set and removed |
//! | `json`, `form` | A JSON body, and a form |
//! | `context` | What the parts of one template share while it is compiled, and while it is rendered |

mod context;
mod error;
mod form;
mod headers;
mod json;
mod limits;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod text;

use context::{Compiler, Rendering};
pub use error::{RenderError, TemplateError, TemplateFlaw};
use form::Form;
use headers::Headers;
use http::{HeaderMap, HeaderValue, Method};
use json::Json;
pub use limits::MAX_BODY_BYTES;
use limits::MAX_LINE_BYTES;
pub use source::{BodySource, HeaderSource, PathSource, TemplateSource};
use target::Target;
use text::Text;
pub use text::expressions_in;
use url::Url;
use uuid::Uuid;

use crate::body;
use crate::budget::{Allowance, Meter};
use crate::expression::{Purpose, Receipt, Values, Variables};
use crate::fields::Fields;
use crate::plan::Plan;
use crate::request::Request;
use crate::source::HubSources;

const METHODS: [Method; 4] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// A stored message.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// What the sender posted.
    pub request: Request<'a>,
    /// The message's id.
    pub id: Uuid,
    /// When it was accepted, in milliseconds since 1970.
    pub accepted_millis: i64,
}

/// The request that a template has made of a message. It does not implement `Debug`, since the URL may be a secret.
pub struct Rendered {
    /// The request's method.
    pub method: Method,
    /// The destination's URL, with the template's path and query.
    pub url: Url,
    /// The sender's headers, as the template has changed them.
    pub headers: HeaderMap,
    /// The new body. Without one, the sender's is sent.
    pub body: Option<String>,
}

enum Body {
    Json(Json),
    Text(Text),
    Form(Form),
}

/// A destination's compiled `request`.
pub struct RequestTemplate {
    method: Option<Text>,
    target: Target,
    headers: Headers,
    body: Option<Body>,
    plan: Plan,
    may_read_body: bool,
    flaws: Vec<TemplateFlaw>,
}

impl RequestTemplate {
    /// Compiles a template. `sources` say where the variables `company` and `application` are found.
    pub fn compile(source: TemplateSource<'_>, sources: &HubSources) -> Result<Self, TemplateError> {
        let mut compiler = Compiler::default();
        let method = source.method.map(|method| compile_method(method, &mut compiler)).transpose()?;
        let target = Target::compile(source.path, &source.query, &mut compiler)?;
        let headers = Headers::compile(source.headers, &mut compiler)?;
        let body = match source.body {
            Some(BodySource::Json(document)) => Some(Body::Json(Json::compile(document, &mut compiler)?)),
            Some(BodySource::Text(text)) => Some(Body::Text(Text::compile("text", text, &mut compiler)?)),
            Some(BodySource::Form(fields)) => Some(Body::Form(Form::compile(&fields, &mut compiler)?)),
            None => None,
        };
        let plan = Plan::new(sources, std::iter::empty(), compiler.members);
        Ok(Self { method, target, headers, body, plan, may_read_body: compiler.may_read_body, flaws: compiler.flaws })
    }

    /// The expressions that can never work.
    pub fn flaws(&self) -> &[TemplateFlaw] {
        &self.flaws
    }

    /// The sources that the template was compiled with.
    pub fn sources(&self) -> &HubSources {
        &self.plan.sources
    }

    /// Whether just reading this body could take long enough to hold up other work on the same thread.
    pub fn is_slow_to_read(&self, request: &Request<'_>) -> bool {
        self.may_read_body && body::is_slow_to_read(request.headers, request.body)
    }

    /// Makes the request for a message to the destination at `url`, unless the `allowance` ends first.
    pub fn render(&self, url: &Url, message: Message<'_>, allowance: &Allowance<'_>) -> Result<Rendered, RenderError> {
        let fields = Fields::new(message.request, &self.plan);
        let receipt = Receipt { id: message.id, accepted_millis: message.accepted_millis };
        let values = Values::default();
        let variables = Variables::new(Purpose::Template(receipt), &fields, &values, allowance);
        let rendering = Rendering { variables: &variables, meter: &Meter::new(allowance) };

        let method = match &self.method {
            Some(text) => known_method(&text.render(MAX_LINE_BYTES, &rendering)?)?,
            None => Method::POST,
        };
        let url = self.target.render(url, message.request.target, &rendering)?;
        let body = match &self.body {
            Some(Body::Json(json)) => Some(json.render(&rendering)?),
            Some(Body::Form(form)) => Some(form.render(&rendering)?),
            Some(Body::Text(text)) => Some(text.render(MAX_BODY_BYTES, &rendering)?),
            None => None,
        };
        let new_content_type = self.body.as_ref().map(Body::content_type);
        let headers = self.headers.render(message.request.headers, new_content_type, &rendering)?;
        Ok(Rendered { method, url, headers, body })
    }
}

impl Body {
    fn content_type(&self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json(_) => "application/json",
            Self::Form(_) => "application/x-www-form-urlencoded",
            Self::Text(_) => "text/plain; charset=utf-8",
        })
    }
}

fn compile_method(source: &str, compiler: &mut Compiler) -> Result<Text, TemplateError> {
    let text = Text::compile("method", source, compiler)?;
    if text.is_constant() {
        known_method(source)?;
    }
    Ok(text)
}

fn known_method(name: &str) -> Result<Method, TemplateError> {
    let method = METHODS.into_iter().find(|method| method == name);
    method.ok_or_else(|| TemplateError::new("method", "must be POST, PUT, PATCH or DELETE"))
}

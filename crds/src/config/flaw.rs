//! What compiles and can never work.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use url::Url;
use waystation_routing::template::{RequestTemplate, expressions_in};
use waystation_routing::{Expression, Filter};

use crate::Invalid;
use crate::resource::DestinationSpec;

/// A part of a spec that can never work, such as an expression that calls an unknown function.
///
/// A flaw does not stop [`DestinationConfig::compile`](super::DestinationConfig::compile), because a spec that is in
/// force at an upgrade keeps running. Whoever admits an edit refuses the flaws that are new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The string that has the flaw. A URL's is left out, since it may hold credentials.
    pub text: Option<String>,
    /// The field, such as `spec.include[0].cel`, and the cause, with a suggestion where one is close.
    pub invalid: Invalid,
}

impl Flaw {
    /// Whether another spec has the same flaw, so that it is not new. That is never so for a URL.
    pub fn is_in(&self, spec: &DestinationSpec) -> bool {
        let parts = json!([spec.include, spec.exclude, spec.request, spec.headers]);
        self.text.as_ref().is_some_and(|text| has_string(&parts, text))
    }
}

fn has_string(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text == wanted,
        Value::Array(elements) => elements.iter().any(|element| has_string(element, wanted)),
        Value::Object(members) => members.iter().any(|(name, member)| name == wanted || has_string(member, wanted)),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// At most one flaw for each of the filter's expressions.
pub(super) fn in_filter(filter: &Filter) -> impl Iterator<Item = Flaw> {
    filter.expressions().filter_map(|(entry, expression)| {
        let invalid = Invalid::new(format!("spec.{entry}.cel"), expression.flaw_as_condition()?);
        Some(Flaw { text: Some(expression.source().into()), invalid })
    })
}

pub(super) fn in_template(template: &RequestTemplate) -> impl Iterator<Item = Flaw> {
    template.flaws().iter().map(|flaw| {
        let invalid = Invalid::new(format!("spec.request.{}", flaw.error.field), &flaw.error.cause);
        Flaw { text: Some(flaw.text.clone()), invalid }
    })
}

/// A `${` in the URL, which would be sent as it stands. Parsing has escaped its brace in the path, and not in the query.
pub(super) fn in_url(url: &Url, spec: &DestinationSpec) -> Option<Flaw> {
    let has_placeholder = url.path().contains("$%7B") || url.query().is_some_and(|query| query.contains("${"));
    let field = if spec.service_ref.is_some() { "spec.serviceRef.path" } else { "spec.url" };
    let cause = "is not a template, so its `${` would be sent as it stands: use request.path or request.query, or \
                 write `%24{` to mean `${`";
    has_placeholder.then(|| Flaw { text: None, invalid: Invalid::new(field, cause) })
}

/// The fixed headers that have an expression between `${` and `}`.
pub(super) fn in_fixed_headers(headers: &BTreeMap<String, String>) -> impl Iterator<Item = Flaw> {
    let is_template = |value: &str| expressions_in(value).into_iter().any(|source| Expression::compile(source).is_ok());
    headers.iter().filter(move |(_, value)| is_template(value)).map(|(name, value)| {
        let cause = "is not a template, so its `${` would be sent as it stands: use request.headers";
        Flaw { text: Some(value.clone()), invalid: Invalid::new(format!("spec.headers[{name:?}]"), cause) }
    })
}

//! Field sources, which say where in a message a value is found.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;

use crate::expression::{Expression, Variable};
use crate::field_path::Path;

/// One place in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A header's first value.
    Header(HeaderName),
    /// A query parameter's first value.
    Query(String),
    /// A string, number or boolean in a JSON body.
    Json(Path),
    /// A field of a form.
    Form {
        /// The field's name.
        field: String,
        /// A pointer into the JSON that the field holds. Without one, the value is the whole field.
        pointer: Option<Path>,
    },
    /// The text of an XML element.
    Xml(Path),
    /// The text that an expression gives.
    Cel(Arc<Expression>),
    /// The message's company id.
    Company,
    /// The message's application id.
    Application,
}

impl Source {
    /// Whether its value can be found without reading the body.
    pub(crate) fn is_in_head(&self) -> bool {
        match self {
            Self::Cel(expression) => !expression.variables().any(Variable::may_read_body),
            other => matches!(other, Self::Header(_) | Self::Query(_)),
        }
    }

    /// Whether it is an expression that reads `body`.
    pub(crate) fn reads_body_variable(&self) -> bool {
        matches!(self, Self::Cel(expression) if expression.variables().any(|variable| variable == Variable::Body))
    }

    /// Whether it is this header, or an expression that has the header's name in it.
    pub fn names_header(&self, name: &HeaderName) -> bool {
        match self {
            Self::Header(own) => own == name,
            Self::Cel(expression) => expression.source().to_ascii_lowercase().contains(name.as_str()),
            _ => false,
        }
    }

    /// Whether it reads the company or the application, and so cannot be a source of either.
    pub fn reads_ids(&self) -> bool {
        let is_id = |variable| matches!(variable, Variable::Company | Variable::Application);
        match self {
            Self::Cel(expression) => expression.variables().any(is_id),
            other => matches!(other, Self::Company | Self::Application),
        }
    }
}

/// Where the hub finds the values that do not depend on a destination. In each list, the first source that has a
/// value wins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubSources {
    /// The sources of the company id. None of them may be one that [`Source::reads_ids`].
    pub company: Vec<Source>,
    /// The sources of the application id, under the same rule.
    pub application: Vec<Source>,
    /// The sources of the idempotency key.
    pub idempotency_key: Vec<Source>,
    /// The sources that some senders have in place of those, by the sender's name.
    pub idempotency_key_by_sender: BTreeMap<String, Vec<Source>>,
    /// The sources of the values that history keeps. Each stands for a value of its own.
    pub kept: Vec<Source>,
}

impl HubSources {
    /// The sources of one sender's idempotency key.
    pub fn idempotency_key_of(&self, sender: &str) -> &[Source] {
        self.idempotency_key_by_sender.get(sender).unwrap_or(&self.idempotency_key)
    }
}

impl Default for HubSources {
    fn default() -> Self {
        Self {
            company: preemptive_sources("x-ri-cid", "/companyId", "MessageCache/Business/CompanyId"),
            application: preemptive_sources("x-ri-aid", "/app/id", "MessageCache/Application/Id"),
            idempotency_key: vec![Source::Header(HeaderName::from_static("idempotency-key"))],
            idempotency_key_by_sender: BTreeMap::new(),
            kept: Vec::new(),
        }
    }
}

/// The places where PreEmptive Analytics clients put an id.
fn preemptive_sources(header: &'static str, pointer: &str, element: &str) -> Vec<Source> {
    vec![
        Source::Header(HeaderName::from_static(header)),
        Source::Json(Path::from_json_pointer(pointer)),
        Source::Form { field: "data".into(), pointer: Some(Path::from_json_pointer(pointer)) },
        Source::Xml(Path::from_element_names(element)),
    ]
}

//! Turns a resource's tree into the JSON that the API server would store, guided by the resource's schema.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use waystation_crds::{Invalid, resource, size, timespan};

use super::syntax::{Mapping, Node};

/// What follows from leaving out each of these fields. A key with nothing under it counts as left out, which is
/// seldom what was meant: its entries have usually been commented out. Any other list gets a general warning.
const IF_LEFT_OUT: [(&str, &str); 18] = [
    ("spec.include", "every message is included"),
    ("spec.exclude", "no message is excluded"),
    ("applications", "every application of the company meets this entry"),
    ("spec.ordering", "messages are not ordered"),
    ("spec.ordering.key", "all messages share one key"),
    ("spec.request", "messages are posted as they came"),
    ("spec.request.json", "the sender's body is sent"),
    ("spec.request.text", "the sender's body is sent"),
    ("spec.auth", "no credentials are sent"),
    ("spec.signing", "requests are not signed"),
    ("spec.tls", "the system's certificates are trusted, and no client certificate is sent"),
    ("spec.ingest", "anyone may post"),
    ("spec.ingest.senders", "anyone may post"),
    ("spec.ingest.idempotencyKey", "the header Idempotency-Key is used"),
    ("spec.tenants", "every watched namespace is trusted with everything"),
    ("senders", "the tenant is offered every sender's messages"),
    ("spec.egress", "only the built-in rules deny addresses"),
    ("spec.egress.deny", "only the built-in rules deny addresses"),
];

/// The kinds of resource that the hub reads.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Destination,
    Settings,
    Secret,
    RouteTest,
}

/// The schema of each [`Kind`], in that order.
static SCHEMAS: LazyLock<[Value; 4]> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let metadata = json!({"properties": {"name": text, "namespace": text}});
    let [destination, settings, test] = ["Destination", "DispatchSettings", "RouteTest"]
        .map(|kind| json!({"properties": {"metadata": metadata, "spec": resource::spec_schema(kind)}}));
    let entries = json!({"additionalProperties": text});
    let secret = json!({"properties": {"metadata": metadata, "data": entries, "stringData": entries}});
    [destination, settings, secret, test]
});

/// A resource as JSON, and what is odd about the way in which it was written.
pub(super) struct Interpreted {
    pub document: Value,
    pub warnings: Vec<Invalid>,
    /// The first value whose meaning is in doubt, such as one that depends on its quotes. The resource cannot be used.
    pub ambiguity: Option<Invalid>,
}

pub(super) fn interpret(resource: &Node, kind: Kind) -> Interpreted {
    let mut interpreter = Interpreter { is_test: matches!(kind, Kind::RouteTest), ..Interpreter::default() };
    let document = interpreter.value(resource, &SCHEMAS[kind as usize], "");
    Interpreted { document, warnings: interpreter.warnings, ambiguity: interpreter.ambiguity }
}

#[derive(Default)]
struct Interpreter {
    /// It is a `RouteTest`. Its free-form fields are not templates, and it may leave no doubt about what it expects.
    is_test: bool,
    warnings: Vec<Invalid>,
    ambiguity: Option<Invalid>,
}

impl Interpreter {
    /// Interprets the `node` at the field `path`. `schema` is null for a field that the hub does not know.
    fn value(&mut self, node: &Node, schema: &Value, path: &str) -> Value {
        match node {
            Node::Scalar(scalar) => scalar.clone(),
            Node::Ambiguous { text, unquoted } => valid_reading(text, unquoted, schema).unwrap_or_else(|fix| {
                let fix =
                    if self.is_test { format!("write !text {text} for the text, or else {unquoted}") } else { fix };
                let cause = format!("{text} is text in quotes and {unquoted} without, and the hub cannot see quotes");
                self.ambiguity.get_or_insert_with(|| Invalid::new(path, format!("{cause}: {fix}")));
                Value::Null
            }),
            Node::List(items) => {
                let schema = if is_free_form(schema) { schema } else { &schema["items"] };
                let item = |(position, item)| self.value(item, schema, &format!("{path}[{position}]"));
                items.iter().enumerate().map(item).collect()
            }
            Node::Mapping(mapping) => self.object(mapping, schema, path).into(),
        }
    }

    fn object(&mut self, mapping: &Mapping, schema: &Value, path: &str) -> Map<String, Value> {
        let path_of = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        if self.is_test {
            let is_blank = |(_, node): &(&String, &Node)| node.is_null() && !is_free_form(schema);
            let repeated = mapping.repeated.first().map(|key| (key, "is given twice"));
            let blank = mapping.entries.iter().find(is_blank).map(|(key, _)| (key, "has no value"));
            let doubt = repeated.or(blank.filter(|_| path.starts_with("spec")));
            self.ambiguity = self.ambiguity.take().or(doubt.map(|(key, cause)| Invalid::new(path_of(key), cause)));
        }
        let mut warn = |key: &str, cause: &str| self.warnings.push(Invalid::new(path_of(key), cause));
        for key in &mapping.repeated {
            warn(key, "is given twice, and only the last counts");
        }
        for key in &mapping.merged_over {
            warn(key, "kubectl would take this from the `<<` below it: put `<<` first");
        }
        for (key, reading) in &mapping.ambiguous_keys {
            warn(key, &format!("kubectl reads this name as {reading}, unless it is in quotes"));
        }
        let mut object = Map::new();
        for (key, node) in &mapping.entries {
            let field_schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            let field = path_of(key);
            // The API server drops a known field whose value is null. An unknown one stays, to be reported.
            if node.is_null() && !field_schema.is_null() {
                self.warnings.extend(left_out_warning(&field, key, field_schema));
            } else {
                let field_schema = if is_free_form(schema) { schema } else { field_schema };
                object.insert(key.clone(), self.value(node, field_schema, &field));
            }
        }
        object
    }
}

/// Whether a field holds any JSON, as `request.json` does.
fn is_free_form(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true && schema["pattern"].is_null()
}

/// Chooses between `text` and its `unquoted` reading. The API server refuses one of them in most fields, so a manifest
/// that it takes means the other. If both are valid and differ, the error says what to write in their place.
fn valid_reading(text: &str, unquoted: &Value, schema: &Value) -> Result<Value, String> {
    if is_free_form(schema) {
        return Err(format!("write \"${{'{text}'}}\" for the text, or else {unquoted}"));
    }
    if schema.is_null() || schema["type"] == "string" {
        return Ok(text.into());
    }
    // Time spans and sizes have no type, since they may be numbers or text.
    let is_valid_text = schema["type"].is_null() && (timespan::parse(text).is_ok() || size::parse(text).is_ok());
    if is_valid_text && text.parse().ok() != unquoted.as_f64() {
        return Err("write the number with no zero in front".into());
    }
    Ok(unquoted.clone())
}

fn left_out_warning(field: &str, key: &str, schema: &Value) -> Option<Invalid> {
    let consequence = match IF_LEFT_OUT.into_iter().find(|(known, _)| *known == field || *known == key) {
        Some((_, consequence)) => consequence,
        None if schema["type"] == "array" => "its default applies",
        None => return None,
    };
    Some(Invalid::new(field, format!("has nothing under it, so it counts as left out and {consequence}")))
}

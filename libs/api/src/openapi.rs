//! The OpenAPI descriptions of the admin API and of ingest, made from the types that they read and write.

use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::{Map, Value, json};

use crate::backup::{Catalog, RestoreQuery, Restored};
use crate::charts::{Chart, ChartQuery, Rates};
use crate::history::{Content, HistoryPage, HistorySettings, Resend, Resent, Search, Story};
use crate::messages::{
    Cancel, Cancelled, MessageDetail, MessagePage, PageQuery, Purge, Purged, Replay, Replayed, Retried,
};
use crate::problem::{IngestProblem, Problem};
use crate::receipt::Receipt;
use crate::receivers::{Enabled, Ping, Pinged, RetriedMessages, RetryMessages};
use crate::rights::{LOGIN_HEADER, Me, MeQuery};
use crate::route::{GUARD_HEADER, Route};
use crate::routing::{DestinationDetail, Explanation, Trial};
use crate::status::HubStatus;

const JSON: &str = "application/json";
const PROBLEM: &str = "application/problem+json";
const BYTES: &str = "application/octet-stream";

/// The description of the admin API.
pub fn admin() -> Value {
    let mut schemas = generator(SchemaSettings::draft2020_12());
    let mut paths = Map::new();
    for &route in Route::ALL {
        let shape = Operation::new(route, &mut schemas);
        let operation = match route {
            Route::Me => shape.query::<MeQuery>().gives::<Me>(),
            Route::Status => shape.gives::<HubStatus>(),
            Route::Chart => shape.query::<ChartQuery>().gives::<Chart>(),
            Route::Rates => shape.gives::<Rates>(),
            Route::Explain => shape.takes::<Trial>().gives::<Explanation>(),
            Route::Destination => shape.gives::<DestinationDetail>(),
            Route::Messages => shape.query::<PageQuery>().gives::<MessagePage>(),
            Route::Message => shape.gives::<MessageDetail>(),
            Route::Retry => shape.gives::<Retried>(),
            Route::RetryMessages => shape.takes::<RetryMessages>().gives::<RetriedMessages>(),
            Route::Ping => shape.takes::<Ping>().gives::<Pinged>(),
            Route::Enable => shape.gives::<Enabled>(),
            Route::Replay => shape.takes::<Replay>().gives::<Replayed>(),
            Route::Cancel => shape.takes::<Cancel>().gives::<Cancelled>(),
            Route::Purge => shape.takes::<Purge>().gives::<Purged>(),
            Route::Resend => shape.takes::<Resend>().gives::<Resent>(),
            Route::History => shape.gives::<HistorySettings>(),
            Route::Search => shape.takes::<Search>().gives::<HistoryPage>(),
            Route::Story => shape.gives::<Story>(),
            Route::Content => shape.gives::<Content>(),
            Route::Catalog => shape.gives::<Catalog>(),
            Route::Backup => shape.takes::<serde_json::Value>().gives_bytes(),
            Route::RestoreProgress => shape.query::<RestoreQuery>().gives::<Restored>(),
            Route::Restore => shape.query::<RestoreQuery>().takes_bytes().gives::<Restored>(),
            Route::ForgetRestore => shape.query::<RestoreQuery>().gives::<Restored>(),
        };
        paths.entry(route.path()).or_insert(json!({}))[route.method().as_str().to_lowercase()] = operation;
    }
    let about = "On loopback, a request needs `Waystation-Admin: 1`, a loopback `Host` and no `Origin`. Through the \
        Service `waystation-admin` it needs a ServiceAccount token or a login, and Kubernetes RBAC decides the rest.";
    let mut description = document("Waystation's admin API", about, "http://127.0.0.1:8081", paths.into(), schemas);
    description["components"]["securitySchemes"] = json!({
        "guard": {"type": "apiKey", "in": "header", "name": GUARD_HEADER},
        "login": {"type": "apiKey", "in": "header", "name": LOGIN_HEADER},
        "serviceAccount": {"type": "http", "scheme": "bearer"},
    });
    description["security"] = json!([{"guard": []}, {"login": []}, {"serviceAccount": []}]);
    description
}

/// The description of ingest.
pub fn ingest() -> Value {
    let mut schemas = generator(SchemaSettings::draft2020_12().for_serialize());
    let problem = json!({PROBLEM: {"schema": schemas.subschema_for::<IngestProblem<'_>>()}});
    let accepted = "The message is stored, and will not be lost. The settings may give another status and body.";
    let mut responses =
        json!({"202": {"description": accepted, "content": {JSON: {"schema": schemas.subschema_for::<Receipt>()}}}});
    for (status, description) in [
        ("400", "The request is badly framed, or its path is ambiguous."),
        ("401", "The request does not prove a sender."),
        ("403", "The origin of a preflight is not allowed."),
        ("405", "The sender may not use this method."),
        ("408", "The request took too long to arrive."),
        ("413", "The body is too large."),
        ("431", "The headers are too large or too many."),
        ("503", "The message is not accepted. Send it again after `Retry-After`."),
    ] {
        responses[status] = json!({"description": description, "content": problem});
    }
    let text = json!({"type": "string"});
    let post = json!({
        "operationId": "Post",
        "summary": "Posts a message.",
        "parameters": [
            {"name": "path", "in": "path", "required": true, "schema": text, "description": "Any path. It may be empty, or have slashes."},
            {"name": "Idempotency-Key", "in": "header", "schema": text, "description": "A repeat within the window is not stored again."},
        ],
        "requestBody": {"content": {"*/*": {}}},
        "responses": responses,
    });
    let about = "The settings' `ingest.senders` decide which proof a path needs, and which other methods it takes.";
    document("Waystation's ingest", about, "http://127.0.0.1:8080", json!({"/{path}": {"post": post}}), schemas)
}

fn generator(settings: SchemaSettings) -> SchemaGenerator {
    settings.with(|settings| settings.definitions_path = "/components/schemas".into()).into_generator()
}

fn document(title: &str, about: &str, server: &str, paths: Value, mut schemas: SchemaGenerator) -> Value {
    json!({
        "openapi": "3.1.0",
        "info": {"title": title, "description": about, "version": "1"},
        "servers": [{"url": server}],
        "paths": paths,
        "components": {"schemas": schemas.take_definitions(true)},
    })
}

/// One route's description, as it is put together.
struct Operation<'a> {
    route: Route,
    schemas: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    request: Option<Value>,
}

impl<'a> Operation<'a> {
    fn new(route: Route, schemas: &'a mut SchemaGenerator) -> Self {
        let names = route.path().split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        Self { route, schemas, parameters: names.map(parameter).collect(), request: None }
    }

    fn query<T: JsonSchema>(mut self) -> Self {
        let query = T::json_schema(self.schemas).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            self.parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        let request = json!({JSON: {"schema": self.schemas.subschema_for::<T>()}});
        Self { request: Some(request), ..self }
    }

    fn takes_bytes(self) -> Self {
        Self { request: Some(json!({BYTES: {}})), ..self }
    }

    fn gives<T: JsonSchema>(self) -> Value {
        let answer = json!({JSON: {"schema": self.schemas.subschema_for::<T>()}});
        self.finish(answer)
    }

    fn gives_bytes(self) -> Value {
        self.finish(json!({BYTES: {}}))
    }

    fn finish(self, answer: Value) -> Value {
        let problem = json!({PROBLEM: {"schema": self.schemas.subschema_for::<Problem>()}});
        let mut operation = json!({
            "operationId": format!("{:?}", self.route),
            "summary": self.route.summary(),
            "parameters": self.parameters,
            "responses": {
                "200": {"description": "It has worked.", "content": answer},
                "default": {"description": "It is refused. After a 429 or a 503, trying again may help.", "content": problem},
            },
        });
        if let Some(content) = self.request {
            operation["requestBody"] = json!({"required": true, "content": content});
        }
        operation
    }
}

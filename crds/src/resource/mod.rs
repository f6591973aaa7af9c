//! The resources as users write them. Field comments become the descriptions in `kubectl explain`.
//! An enum's values are explained on the field that has it, because kube would put the enum's comment in place of the
//! field's if the variants had comments.
//!
//! The schemas refuse what they can at `kubectl apply`. [`crate::config`] checks all of it again, since files have
//! no API server in front of them.

mod auth;
mod batch;
mod destination;
mod history;
mod login;
mod oauth2;
mod parts;
mod reference;
mod request;
mod route_test;
mod scalar;
mod schema;
mod sender;
mod settings;
mod status;
mod tenant;

pub use auth::*;
pub use batch::{BatchFormat, BatchSpec, Compression};
pub use destination::*;
pub use history::HistorySpec;
pub use login::{Login, LoginSpec};
pub use oauth2::{OAuth2Auth, OAuth2Style};
pub use parts::*;
pub use reference::reference;
pub use request::RequestSpec;
pub use route_test::{CaseRequest, Expectation, ExpectedRequest, RouteCase, RouteTestSpec};
pub use scalar::{Size, Span, SpanWithUnit};
pub use schema::{API_VERSION, all_definitions, definitions, json_schema, spec_schema};
pub use sender::*;
pub use settings::*;
pub use status::*;
pub use tenant::{TenantEgressSpec, TenantSpec};

/// The name of the one `DispatchSettings` that counts.
pub const SETTINGS_NAME: &str = "default";

//! Why a call is refused.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use waystation_api::Problem;
use waystation_cluster::ConfigError;
use waystation_operator::kubernetes::CallError;
use waystation_queue::QueueError;

/// A refusal, which is answered as a [`Problem`].
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub status: u16,
    pub detail: String,
}

impl ApiError {
    pub(crate) fn new(status: u16, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    /// Whether another try may succeed. The hub takes up an action that has failed like this.
    pub(crate) fn may_pass(&self) -> bool {
        self.status == 503
    }

    /// The refusal of an id, with the `known` ones that are close to it.
    pub(crate) fn unknown_id<'a>(id: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let Problem { status, detail } = Problem::unknown_id(id, known);
        Self { status, detail }
    }
}

impl From<waystation_jetstream::Error> for ApiError {
    fn from(error: waystation_jetstream::Error) -> Self {
        // Trying again does not help with a message that NATS cannot read.
        let status = if matches!(error, waystation_jetstream::Error::Unreadable(_)) { 500 } else { 503 };
        Self::new(status, error.to_string())
    }
}

impl From<QueueError> for ApiError {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Nats(error) => error.into(),
            QueueError::TooLarge => Self::new(409, error.to_string()),
            other => Self::new(503, other.to_string()),
        }
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Nats(error) => error.into(),
            other => Self::new(503, other.to_string()),
        }
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        Self::new(503, format!("the API server cannot be asked who may do this, so the answer is no: {error}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let problem = Problem::new(self.status, self.detail);
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
    }
}

//! How the admin API refuses a request.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};

/// An id is suggested if it is at least this much like the one asked for, from 0 to 1.
const CLOSE_ENOUGH: f64 = 0.75;
const MOST_SUGGESTIONS: usize = 5;

/// A refusal, as `application/problem+json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// The cause, for the user.
    pub detail: String,
}

impl Problem {
    pub(crate) fn new(status: u16, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    /// The refusal of an id, with the `known` ones that are close to it.
    pub fn unknown_id<'a>(id: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let wanted = id.to_lowercase();
        let likeness = |known: &str| match known.to_lowercase() {
            known if known.contains(&wanted) => 1.0,
            known => strsim::jaro_winkler(&known, &wanted),
        };
        let mut close: Vec<_> =
            known.map(|known| (likeness(known), known)).filter(|(likeness, _)| *likeness > CLOSE_ENOUGH).collect();
        close.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let close: Vec<_> = close.iter().take(MOST_SUGGESTIONS).map(|(_, known)| format!("{known:?}")).collect();
        let hint = if close.is_empty() {
            "`waystation status` lists them".into()
        } else {
            format!("did you mean {}?", close.join(" or "))
        };
        Self::new(404, format!("no destination has the id {id:?}: {hint}"))
    }
}

impl From<waystation_queue::Error> for Problem {
    fn from(error: waystation_queue::Error) -> Self {
        Self::new(503, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self)).into_response()
    }
}

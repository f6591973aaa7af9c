//! How the admin API and ingest refuse a request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An id is suggested if it is at least this much like the one asked for, from 0 to 1.
const CLOSE_ENOUGH: f64 = 0.75;
const MAX_SUGGESTIONS: usize = 5;

/// A refusal, as `application/problem+json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// The cause, for the user.
    pub detail: String,
}

/// A refusal by ingest, as `application/problem+json`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct IngestProblem<'a> {
    /// It is always `about:blank`.
    pub r#type: &'a str,
    /// The name of the status.
    pub title: &'a str,
    /// The HTTP status.
    pub status: u16,
    /// The cause, for the sender.
    pub detail: String,
    /// The destination whose queue is full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<&'a str>,
}

impl Problem {
    /// A refusal with this status.
    pub fn new(status: u16, detail: impl Into<String>) -> Self {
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
        let close: Vec<_> = close.iter().take(MAX_SUGGESTIONS).map(|(_, known)| format!("{known:?}")).collect();
        let hint = if close.is_empty() {
            "`waystation status` lists them".into()
        } else {
            format!("did you mean {}?", close.join(" or "))
        };
        Self::new(404, format!("no destination has the id {id:?}: {hint}"))
    }
}

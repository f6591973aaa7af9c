//! The admin API's client, which the commands and the console share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use waystation_crds::text::clip;

use crate::charts::{Chart, ChartQuery, Rates};
use crate::history::{Content, HistoryPage, HistorySettings, Resend, Resent, Search, Story};
use crate::messages::{
    Cancel, Cancelled, MessageDetail, MessagePage, PageQuery, Purge, Purged, Replay, Replayed, Retried,
};
use crate::problem::Problem;
use crate::receivers::{Enabled, Ping, Pinged, RetriedMessages, RetryMessages};
use crate::rights::{Me, MeQuery};
use crate::route::{GUARD_HEADER, Route};
use crate::routing::{DestinationDetail, Explanation, Trial};
use crate::status::HubStatus;

/// How long most calls may take. The hub gives up on NATS and on a worker sooner than this.
const ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a call may take that may read a whole queue.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(15);

/// A way to the admin API, such as a socket or a port-forward.
pub trait Transport: Send + Sync + 'static {
    /// Sends a request once, and returns the status and the body of an answer that is complete within `limit`. The
    /// error says why there was none. A later call must try to reach the hub afresh.
    fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        limit: Duration,
    ) -> BoxFuture<'_, Result<(StatusCode, Bytes), String>>;
}

/// Why a call has no result. Each text is for the user.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The hub, or NATS behind it, does not answer. Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    /// There is no such destination or message, or the hub is too old to have the route.
    #[error("{0}")]
    NotFound(String),
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The hub will not do it.
    #[error("{0}")]
    Refused(String),
}

impl From<Problem> for CallError {
    fn from(Problem { status, detail }: Problem) -> Self {
        match status {
            400 => Self::Invalid(detail),
            404 => Self::NotFound(detail),
            // A proxy in front of the admin API gives 502 and 504.
            429 | 502..=504 => Self::Unreachable(detail),
            _ => Self::Refused(detail),
        }
    }
}

/// The admin API.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    max_wait: Duration,
}

impl Client {
    /// A client that calls through this transport.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, max_wait: Duration::MAX }
    }

    /// The same client, for a caller that cannot wait longer than this for any answer.
    #[must_use]
    pub fn within(&self, max_wait: Duration) -> Self {
        Self { max_wait, ..self.clone() }
    }

    /// Who is calling, and what they may do.
    pub async fn me(&self, query: &MeQuery) -> Result<Me, CallError> {
        self.get(Route::Me, &[], query).await
    }

    /// The hub's status.
    pub async fn status(&self) -> Result<HubStatus, CallError> {
        self.get(Route::Status, &[], &()).await
    }

    /// Attempts over time.
    pub async fn chart(&self, query: &ChartQuery) -> Result<Chart, CallError> {
        self.get(Route::Chart, &[], query).await
    }

    /// Attempts a second.
    pub async fn rates(&self) -> Result<Rates, CallError> {
        self.get(Route::Rates, &[], &()).await
    }

    /// What would become of a request.
    pub async fn explain(&self, trial: &Trial) -> Result<Explanation, CallError> {
        self.post(Route::Explain, &[], trial).await
    }

    /// A destination's config.
    pub async fn destination(&self, id: &str) -> Result<DestinationDetail, CallError> {
        self.get(Route::Destination, &[id], &()).await
    }

    /// One page of a queue.
    pub async fn messages(&self, id: &str, query: &PageQuery) -> Result<MessagePage, CallError> {
        self.get(Route::Messages, &[id], query).await
    }

    /// A message in a destination's queues, by its address or its place.
    pub async fn message(&self, id: &str, message: &str) -> Result<MessageDetail, CallError> {
        self.get(Route::Message, &[id, message], &()).await
    }

    /// Probes a destination now, and makes every retry due.
    pub async fn retry(&self, id: &str) -> Result<Retried, CallError> {
        self.post(Route::Retry, &[id], &()).await
    }

    /// Makes some waiting retries due.
    pub async fn retry_messages(&self, id: &str, request: &RetryMessages) -> Result<RetriedMessages, CallError> {
        self.post(Route::RetryMessages, &[id], request).await
    }

    /// Sends a test request.
    pub async fn ping(&self, id: &str, request: &Ping) -> Result<Pinged, CallError> {
        self.post(Route::Ping, &[id], request).await
    }

    /// Ends a destination's being disabled.
    pub async fn enable(&self, id: &str) -> Result<Enabled, CallError> {
        self.post(Route::Enable, &[id], &()).await
    }

    /// Takes one step of a replay.
    pub async fn replay(&self, id: &str, request: &Replay) -> Result<Replayed, CallError> {
        self.post(Route::Replay, &[id], request).await
    }

    /// Makes waiting messages dead letters.
    pub async fn cancel(&self, id: &str, request: &Cancel) -> Result<Cancelled, CallError> {
        self.post(Route::Cancel, &[id], request).await
    }

    /// Deletes messages.
    pub async fn purge(&self, id: &str, request: &Purge) -> Result<Purged, CallError> {
        self.post(Route::Purge, &[id], request).await
    }

    /// Takes one step of a resend.
    pub async fn resend(&self, id: &str, request: &Resend) -> Result<Resent, CallError> {
        self.post(Route::Resend, &[id], request).await
    }

    /// What history keeps.
    pub async fn history_settings(&self) -> Result<HistorySettings, CallError> {
        self.get(Route::History, &[], &()).await
    }

    /// One page of a search of history.
    pub async fn search(&self, search: &Search) -> Result<HistoryPage, CallError> {
        self.post(Route::Search, &[], search).await
    }

    /// All that history knows of the message with this address.
    pub async fn story(&self, message: &str) -> Result<Story, CallError> {
        self.get(Route::Story, &[message], &()).await
    }

    /// The headers and body that history has of the message with this address.
    pub async fn content(&self, message: &str) -> Result<Content, CallError> {
        self.get(Route::Content, &[message], &()).await
    }

    /// Calls any route with these values in its path, and returns the bytes of the answer.
    pub async fn call(
        &self,
        route: Route,
        values: &[&str],
        query: &impl Serialize,
        body: Vec<u8>,
    ) -> Result<Bytes, CallError> {
        let query = serde_urlencoded::to_string(query).map_err(|error| CallError::Invalid(error.to_string()))?;
        let target = format!("{}{}{query}", route.path_with(values), if query.is_empty() { "" } else { "?" });
        let request = Request::builder().method(route.method()).uri(target);
        let request = request.header(GUARD_HEADER, "1").header(header::CONTENT_TYPE, "application/json");
        let may_read_a_queue = matches!(route, Route::Message | Route::RetryMessages | Route::Cancel | Route::Purge);
        let limit = self.max_wait.min(if may_read_a_queue { SEARCH_TIMEOUT } else { ANSWER_TIMEOUT });
        let (status, answer) = self.transport.send(request, body, limit).await.map_err(CallError::Unreachable)?;
        if status.is_success() {
            return Ok(answer);
        }
        let unexplained = |_| {
            Problem::new(
                status.as_u16(),
                format!("the hub answered {status}: {}", clip(&String::from_utf8_lossy(&answer), 300)),
            )
        };
        Err(serde_json::from_slice(&answer).unwrap_or_else(unexplained).into())
    }

    /// Reads the JSON of an answer.
    pub fn read<T: DeserializeOwned>(answer: &[u8]) -> Result<T, CallError> {
        let unreadable = |error| CallError::Refused(format!("the answer is not from Waystation's admin API: {error}"));
        serde_json::from_slice(answer).map_err(unreadable)
    }

    async fn get<T: DeserializeOwned>(
        &self,
        route: Route,
        values: &[&str],
        query: &impl Serialize,
    ) -> Result<T, CallError> {
        Self::read(&self.call(route, values, query, Vec::new()).await?)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        route: Route,
        values: &[&str],
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        Self::read(&self.call(route, values, &(), serde_json::json!(body).to_string().into()).await?)
    }
}

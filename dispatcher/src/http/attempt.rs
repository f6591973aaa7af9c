//! What an answer, or the lack of one, means for the message.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::header::LOCATION;
use reqwest::Response;
use tokio::time::timeout;
use waystation_crds::config::{Meaning, Statuses};
use waystation_crds::text::{printable, shorten};
use waystation_crds::timespan;
use waystation_message::AttemptLog;
use waystation_routing::budget::Allowance;
use waystation_routing::{Answer, AnswerCondition, is_slow_to_read};

use super::auth::{Secrets, redact};
use super::aws_errors;
use super::bulk::{self, ItemAnswer};
use super::excerpt::condense;
use super::grant::NoToken;
use super::no_answer::NoAnswer;
use super::render::{ORDINARY_STEPS, SHORT_STEPS};
use super::retry_after::asked_wait;
use super::{answer_text, lane};
use crate::schedule::{Attempt, Outcome};

/// The most that is read of an answer's body. Reading a body to its end lets the connection be used again.
const MAX_READ_BYTES: usize = 64 << 10;
/// The most that is read of a body that decides the outcome. Reading it may take as long as the destination's `timeout`.
const MAX_JUDGED_BYTES: usize = 1 << 20;
/// An answer of the `_bulk` API may have so much more for each item.
const BYTES_PER_BULK_ITEM: usize = 2 << 10;
/// The longest time for which an answer's body is read.
const MAX_READ_TIME: Duration = Duration::from_secs(1);
/// How much of an answer's body is searched for credentials before an excerpt is cut from it.
const MAX_KEPT_BYTES: usize = 16 << 10;
/// How much of a failure is kept for status and history. The message itself keeps only [`AttemptLog::EXCERPT`] bytes.
const MAX_FAILURE_EXCERPT: usize = 1024;

/// Turns what happened to a request into an [`Attempt`], by one destination's settings.
pub(super) struct Classifier {
    /// How long an attempt may wait for the head of its answer.
    pub timeout: Duration,
    pub statuses: Statuses,
    pub success_when: Option<Arc<AnswerCondition>>,
    pub secrets: Secrets,
    /// The requests are signed for AWS.
    pub is_for_aws: bool,
}

impl Classifier {
    /// Judges an answer by its status, and by `successWhen`. `token` is the token that the request had, which is
    /// redacted like the fixed credentials.
    pub(super) async fn answered(&self, mut response: Response, token: Option<&str>) -> Attempt {
        let status = response.status().as_u16();
        let mut outcome = self.outcome_of(status);
        if outcome != Outcome::Success {
            let mut body = self.read_text(&mut response).await;
            if self.is_for_aws {
                if aws_errors::is_outage(response.headers(), &body) {
                    outcome = Outcome::Offline;
                }
                body = aws_errors::without_request_bytes(body);
            }
            let excerpt = self.failure_excerpt("", describe_rejection(&response, body), token);
            let disables = self.statuses.disables(status);
            return Attempt { outcome, status: Some(status), excerpt, retry_after: asked_wait(&response), disables };
        }
        let body = match &self.success_when {
            None => self.read_text(&mut response).await,
            Some(condition) => match Box::pin(self.judge_success(condition, &mut response)).await {
                (body, Ok(())) => body,
                (body, Err((outcome, cause))) => {
                    let excerpt = self.failure_excerpt(&cause, body, token);
                    return Attempt { outcome, status: Some(status), excerpt, retry_after: None, disables: false };
                }
            },
        };
        let excerpt =
            if body.is_empty() { body } else { self.excerpt(&redact_token(body, token), AttemptLog::EXCERPT) };
        Attempt { outcome, status: Some(status), excerpt, retry_after: None, disables: false }
    }

    pub(super) fn outcome_of(&self, status: u16) -> Outcome {
        match self.statuses.meaning(status) {
            Meaning::Success => Outcome::Success,
            Meaning::Offline => Outcome::Offline,
            Meaning::Error => Outcome::Error,
            Meaning::Final => Outcome::Final,
        }
    }

    /// The start of the answer's text, and why it is no success if it is none.
    async fn judge_success(
        &self,
        condition: &Arc<AnswerCondition>,
        response: &mut Response,
    ) -> (String, Result<(), (Outcome, String)>) {
        let (body, is_whole) = read_body(response, MAX_JUDGED_BYTES, self.timeout).await;
        let is_broken = !is_whole && body.len() <= MAX_JUDGED_BYTES;
        let text = text_of(response, &body, MAX_KEPT_BYTES).await;
        let is_slow = is_slow_to_read(response.headers(), &body);
        let (condition, status, headers) = (condition.clone(), response.status().as_u16(), response.headers().clone());
        let within = move |steps| {
            condition.is_met(Answer { status, headers: &headers, body: &body, is_whole }, &Allowance::steps(steps))
        };
        let verdict = match (!is_slow).then(|| within(ORDINARY_STEPS)).flatten() {
            None => lane::run(true, move || within(SHORT_STEPS)).await,
            quick => quick,
        };
        let cause = match verdict {
            Some(Ok(true)) => return (text, Ok(())),
            Some(Ok(false)) => "successWhen is false: ".into(),
            // That is a fault of the connection, and says nothing about the message.
            Some(Err(_)) if is_broken => {
                return (text, Err((Outcome::Offline, "the answer has not come whole: ".into())));
            }
            Some(Err(failure)) => format!("successWhen failed: {failure}: "),
            None => "successWhen needs more than its budget of 2 million steps: ".into(),
        };
        (text, Err((Outcome::Error, cause)))
    }

    /// Judges each of a bulk request's `count` items by its own status. An answer that cannot be read delivers none, and
    /// blames none.
    pub(super) async fn answered_each(
        &self,
        mut response: Response,
        count: usize,
        token: Option<&str>,
    ) -> Vec<Attempt> {
        let limit = MAX_JUDGED_BYTES + count * BYTES_PER_BULK_ITEM;
        let (body, _) = read_body(&mut response, limit, self.timeout).await;
        let text = text_of(&response, &body, limit).await;
        drop(body);
        let is_slow = text.len() > MAX_READ_BYTES;
        let read =
            move || bulk::read(&text, count).map_err(|cause| (cause, shorten(&text, MAX_KEPT_BYTES).into_owned()));
        let judge = |ItemAnswer { status, error }| {
            let outcome = match status {
                // The index has this id already, from an earlier attempt.
                409 => Outcome::Success,
                429 => Outcome::Offline,
                _ => self.outcome_of(status),
            };
            let excerpt = if error.is_empty() { error } else { self.failure_excerpt("", error, token) };
            Attempt { outcome, status: Some(status), excerpt, retry_after: None, disables: false }
        };
        match lane::run(is_slow, read).await {
            Ok(items) => items.into_iter().map(judge).collect(),
            Err((cause, text)) => {
                let excerpt = self.failure_excerpt(
                    &format!("the answer is not one of the _bulk API, since {cause}: "),
                    text,
                    token,
                );
                let status = Some(response.status().as_u16());
                vec![Attempt { outcome: Outcome::Offline, status, excerpt, retry_after: None, disables: false }; count]
            }
        }
    }

    /// What is kept of an answer that is no success, after the hub's own words in `lead`.
    fn failure_excerpt(&self, lead: &str, answer: String, token: Option<&str>) -> String {
        // Condensing can break up a credential, and can undo the escapes in one. So they are sought before and after.
        let answer = self.secrets.redact(&redact_token(answer, token)).to_string();
        let answer = redact_token(condense(&answer), token);
        self.excerpt(&format!("{lead}{answer}"), MAX_FAILURE_EXCERPT)
    }

    /// No token could be had. The message is not at fault, so the destination counts as offline.
    pub(super) async fn without_token(&self, what: &str, NoToken { failure, assertion }: NoToken) -> Attempt {
        let summary = format!("no {what}: {}", failure.cause);
        let Some(mut response) = failure.refusal else { return self.unanswered(&summary) };
        let body = self.read_text(&mut response).await;
        let rejection = redact_token(describe_rejection(&response, body), assertion.as_deref());
        Attempt { retry_after: asked_wait(&response), ..self.unanswered(&format!("{summary}: {rejection}")) }
    }

    /// No answer came within the destination's `timeout`.
    pub(super) fn timed_out(&self) -> Attempt {
        self.unanswered(&format!("timeout: no answer within {}", timespan::format(self.timeout)))
    }

    /// The request failed before an answer came.
    pub(super) fn failed(&self, error: &NoAnswer) -> Attempt {
        Attempt { status: error.proxy_status, ..self.unanswered(&error.to_string()) }
    }

    /// An attempt with no answer, for the reason given.
    pub(super) fn unanswered(&self, cause: &str) -> Attempt {
        Attempt {
            outcome: Outcome::Offline,
            status: None,
            excerpt: self.excerpt(cause, MAX_FAILURE_EXCERPT),
            retry_after: None,
            disables: false,
        }
    }

    /// No request could be made of the message, for the reason given.
    pub(super) fn unsent(&self, cause: &str) -> Attempt {
        Attempt { outcome: Outcome::Unsent, ..self.unanswered(cause) }
    }

    /// Reads the body within the limits, and returns the start of its text.
    async fn read_text(&self, response: &mut Response) -> String {
        if response.content_length() == Some(0) {
            return String::new();
        }
        let (body, _) = read_body(response, MAX_READ_BYTES, MAX_READ_TIME.min(self.timeout)).await;
        text_of(response, &body, MAX_KEPT_BYTES).await
    }

    /// The start of a text in at most `limit` bytes, safe to store and to show.
    fn excerpt(&self, text: &str, limit: usize) -> String {
        let redacted = self.secrets.redact(text);
        shorten(&printable(&shorten(&redacted, limit)), limit).into()
    }
}

/// Reads a body until it has more than `limit` bytes or the `time` is up, and says whether that is all of it.
async fn read_body(response: &mut Response, limit: usize, time: Duration) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    let reading = async {
        while body.len() <= limit {
            match response.chunk().await {
                Ok(Some(piece)) => body.extend_from_slice(&piece[..piece.len().min(limit + 1 - body.len())]),
                end => return end.is_ok(),
            }
        }
        false
    };
    let is_whole = timeout(time, reading).await == Ok(true);
    (body, is_whole)
}

fn text_of(response: &Response, body: &[u8], limit: usize) -> impl Future<Output = String> {
    let (status, reading) = (response.status(), answer_text::read(response.headers(), body, limit));
    async move { reading.await.unwrap_or_else(|error| format!("{status}: the answer cannot be read: {error}")) }
}

fn redact_token(text: String, token: Option<&str>) -> String {
    if let Some(token) = token { redact(&text, token) } else { text }
}

fn describe_rejection(response: &Response, body: String) -> String {
    let status = response.status();
    if status.is_redirection() {
        let Some(location) = header(response, LOCATION) else {
            return format!("{status}: a redirect, which is not followed");
        };
        // The query may hold a credential.
        let place = location.split(['?', '#']).next().unwrap_or_default();
        return format!("{status}: a redirect to {place}, which is not followed");
    }
    if body.is_empty() { status.to_string() } else { body }
}

fn header(response: &Response, name: HeaderName) -> Option<Cow<'_, str>> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
}

//! The calls to the admin API that count an action, and that carry it out.

use waystation_api::{
    self as api, Address, CallError, Cancel, Client, Problem, Purge, Replay, Resend, Search, parse_time,
};
use waystation_message::Timestamp;

use super::request::{Action, Change};

/// Whether a step only counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Count,
    Do,
}

/// What one step has done, or would do.
#[derive(Default)]
pub(super) struct StepResult {
    pub messages: u64,
    /// How many messages were left out, for each reason.
    pub left_out: Vec<(&'static str, u64)>,
    /// How much of the whole is done, from 0 to 1, if the hub says.
    pub fraction: Option<f64>,
    /// The range reaches further back than history, which starts at this time.
    pub history_starts_at: Option<String>,
    pub next: Next,
}

/// What follows a step.
#[derive(Default, PartialEq)]
pub(super) enum Next {
    #[default]
    Finished,
    Step,
    /// The queue is full, so the next step should follow after a pause.
    Wait,
    Failed(String),
}

impl Action {
    /// Turns a resend's spans into times, so that the range which is counted is the range which is sent.
    pub(super) async fn fix_range(&mut self, admin: &Client) -> Result<(), CallError> {
        let Change::Resend(resend) = &mut self.change else { return Ok(()) };
        if !resend.messages.is_empty() {
            return Ok(());
        }
        let page = admin.search(&Search { limit: Some(1), ..Search::default() }).await?;
        let now = parse_time(&page.as_of, Timestamp::now()).unwrap_or_else(|_| Timestamp::now());
        let select = &mut resend.select;
        // What is not a time is left for the hub to refuse.
        for time in select.since.iter_mut().chain(&mut select.until) {
            if let Ok(fixed) = parse_time(time, now) {
                *time = fixed.to_string();
            }
        }
        if select.until.as_deref().is_none_or(|until| parse_time(until, now).is_ok_and(|until| until > now)) {
            select.until = Some(page.as_of);
        }
        Ok(())
    }

    /// Makes the action start over after `counted`, a copy of it, has been counted to its end.
    pub(super) fn limit_to(&mut self, counted: &Self) {
        match (&mut self.change, &counted.change) {
            (Change::Replay(replay), Change::Replay(counted)) => replay.until = counted.until,
            (Change::Purge(_, end), Change::Purge(_, counted)) => end.clone_from(counted),
            _ => {}
        }
    }

    /// Whether going on from here would do nothing twice, even if the last step's answer was lost.
    pub(super) fn can_resume(&self) -> bool {
        match &self.change {
            Change::Replay(_) => true,
            Change::Resend(resend) => resend.after.is_some(),
            _ => false,
        }
    }

    /// Makes one call, and notes where the next must start.
    pub(super) async fn step(&mut self, admin: &Client, mode: Mode) -> Result<StepResult, CallError> {
        let id = &self.destination;
        let dry_run = mode == Mode::Count;
        let only = |messages| StepResult { messages, ..StepResult::default() };
        match &mut self.change {
            Change::Retry if dry_run => Ok(only(retry_queue_length(admin, id).await?)),
            Change::Retry => Ok(only(admin.retry(id).await?.retrying)),
            Change::RetrySome(messages) => {
                let done =
                    admin.retry_messages(id, &api::RetryMessages { messages: messages.clone(), dry_run }).await?;
                let left_out = vec![
                    ("waiting behind a rejected message with the same key", done.behind.len() as u64),
                    ("not in the retry queue", done.not_found.len() as u64),
                ];
                Ok(StepResult { left_out, ..only(done.due.len() as u64) })
            }
            Change::Ping(_) | Change::Enable if dry_run => Ok(only(1)),
            Change::Ping(result) => {
                *result = Some(admin.ping(id, &api::Ping::default()).await?);
                Ok(only(1))
            }
            Change::Enable => Ok(only(admin.enable(id).await?.disabled_at.is_some().into())),
            Change::Purge(queue, end) => {
                let request = Purge { queues: vec![*queue], dry_run, end: end.clone() };
                let done = admin.purge(id, &request).await?;
                *end = done.end;
                Ok(only(done.purged))
            }
            Change::Cancel(messages) => cancel(admin, id, messages.clone(), mode).await,
            Change::Replay(request) => {
                request.dry_run = dry_run;
                replay(admin, id, request).await
            }
            Change::Resend(request) => {
                request.dry_run = dry_run;
                resend(admin, id, request).await
            }
        }
    }
}

async fn retry_queue_length(admin: &Client, id: &str) -> Result<u64, CallError> {
    let status = crate::admin::status(admin).await?;
    let known = status.destinations.iter().map(|destination| destination.id.as_str());
    let destination = status.destinations.iter().find(|destination| destination.id == id);
    let destination = destination.ok_or_else(|| Problem::unknown_id(id, known))?;
    if destination.refuses.contains(&api::Action::Retry) {
        return Err(CallError::Refused(
            "the destination is suspended, disabled or blocked, so a retry would send nothing".into(),
        ));
    }
    destination.retrying.ok_or_else(|| CallError::Unreachable("NATS has not given the retry queue's length".into()))
}

async fn cancel(admin: &Client, id: &str, messages: Vec<Address>, mode: Mode) -> Result<StepResult, CallError> {
    let request = Cancel { messages, dry_run: mode == Mode::Count };
    let done = admin.cancel(id, &request).await?;
    let left_out = vec![
        ("being sent at that moment", done.in_flight.len() as u64),
        ("no longer waiting in a queue", done.not_found.len() as u64),
    ];
    Ok(StepResult { messages: done.cancelled.len() as u64, left_out, ..StepResult::default() })
}

async fn replay(admin: &Client, id: &str, request: &mut Replay) -> Result<StepResult, CallError> {
    let done = admin.replay(id, request).await?;
    request.until = Some(done.until);
    // The queue's length is the count of all its dead letters, so a million need not be read twice.
    if request.dry_run && request.messages.is_empty() && request.status.is_none() && request.contains.is_none() {
        return Ok(StepResult { messages: done.total, ..StepResult::default() });
    }
    request.after = done.next.unwrap_or(request.after);
    let missing: Vec<Address> = request.messages.iter().copied().filter(|id| !done.found.contains(id)).collect();
    // An empty list would select every dead letter, so the replay ends before the list is emptied.
    if !request.messages.is_empty() && missing.is_empty() {
        return Ok(StepResult { messages: done.replayed, ..StepResult::default() });
    }
    request.messages = missing;
    let next = follows(done.next.is_some(), done.queue_full.then_some(Next::Wait));
    let not_found = if next == Next::Finished { request.messages.len() as u64 } else { 0 };
    Ok(StepResult {
        messages: done.replayed,
        left_out: vec![("not among the dead letters", not_found)],
        next,
        ..StepResult::default()
    })
}

async fn resend(admin: &Client, id: &str, request: &mut Resend) -> Result<StepResult, CallError> {
    let done = admin.resend(id, request).await?;
    let next = match done.stopped_by {
        Some(cause) => Next::Failed(cause),
        None => follows(done.next.is_some(), done.queue_full.then_some(Next::Wait)),
    };
    request.after = done.next.or(request.after.take());
    let left_out = vec![
        ("turned down by the destination's present filter", done.filtered),
        ("not searched, since history lacks the field or an expression fails", done.unsearched),
        ("history does not have the body", done.without_body),
        ("history cannot tell whether the destination got it", done.unknown),
        ("not in history, or not routed to this destination", done.not_found.len() as u64),
    ];
    Ok(StepResult {
        messages: done.resent,
        left_out,
        fraction: Some(done.progress),
        history_starts_at: done.history_starts_at,
        next,
    })
}

fn follows(has_more: bool, hindrance: Option<Next>) -> Next {
    if has_more { hindrance.unwrap_or(Next::Step) } else { Next::Finished }
}

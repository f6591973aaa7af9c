//! An action's page: its count, the question, its progress and its result.

use std::sync::Arc;
use std::time::Duration;

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use http::{HeaderMap, header};
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{CallError, Resend, Selection, answer_words};
use waystation_message::Queue;

use crate::actions::{Action, Change, Job, Progress, Stage};
use crate::state::Console;
use crate::view::format::{count, in_utc, number, sentence, text};
use crate::view::frame::Page;
use crate::view::link::Link;
use crate::view::parts::{Tone, badge};

/// How long a form waits for the work that it has started, so that quick work shows no progress bar.
const QUICK: Duration = Duration::from_millis(400);
const WHILE_BUSY: Duration = Duration::from_millis(500);

pub(crate) async fn create(
    State(console): State<Arc<Console>>,
    Query(of_button): Query<Vec<(String, String)>>,
    request: HeaderMap,
    Form(of_form): Form<Vec<(String, String)>>,
) -> Result<Redirect, Page> {
    let action = Action::from_form(&[of_button, of_form].concat())?;
    let back = came_from(&request).unwrap_or_else(|| Link::destination(&action.destination).to_string());
    let job = Job::new(action, back);
    let id = console.jobs.add_sparing(job.clone(), Job::is_busy);
    let id = id.ok_or_else(|| CallError::Refused("too many actions are under way; wait for one to end".into()))?;
    start(job.count(console.patient_admin.clone())).await;
    Ok(page_of(&id))
}

/// The view that a request was sent from, with its tab and its filter, if that is worth going back to.
fn came_from(request: &HeaderMap) -> Option<String> {
    let referrer: http::Uri = request.get(header::REFERER)?.to_str().ok()?.parse().ok()?;
    match referrer.path() {
        "/destination" => Some(format!("{}#queues", referrer.path_and_query()?)),
        "/message" => Some(referrer.path_and_query()?.to_string()),
        _ => None,
    }
}

#[derive(Deserialize)]
pub(crate) struct Confirmation {
    starts: u32,
}

pub(crate) async fn confirm(
    State(console): State<Arc<Console>>,
    Path(id): Path<String>,
    Form(confirmation): Form<Confirmation>,
) -> Result<Redirect, Page> {
    if let Some(work) = find(&console, &id)?.confirm(confirmation.starts, console.patient_admin.clone()) {
        start(work).await;
    }
    Ok(page_of(&id))
}

pub(crate) async fn stop(State(console): State<Arc<Console>>, Path(id): Path<String>) -> Result<Redirect, Page> {
    let job = find(&console, &id)?;
    let Progress { stage, starts, back, .. } = job.progress();
    job.stop();
    // There is nothing to see of an action that was never confirmed.
    Ok(if starts == 0 && stage == Stage::Counted { Redirect::to(&back) } else { page_of(&id) })
}

/// The work goes on by itself, whether or not the browser stays.
async fn start(work: impl Future<Output = ()> + Send + 'static) {
    _ = tokio::time::timeout(QUICK, tokio::spawn(work)).await;
}

fn find(console: &Console, id: &str) -> Result<Job, CallError> {
    console.jobs.get(id).ok_or_else(|| CallError::NotFound("the console no longer remembers that action".into()))
}

/// Whether this console is replaying a destination's dead letters.
pub(super) fn is_replaying(console: &Console, destination: &str) -> bool {
    console.jobs.all().iter().map(|(_, job)| job.progress()).any(|Progress { action, stage, .. }| {
        stage == Stage::Running && action.destination == destination && matches!(action.change, Change::Replay(_))
    })
}

/// Links to the actions that run or can go on, of one destination or of all.
pub(super) fn under_way(console: &Console, destination: Option<&str>) -> Markup {
    let mut jobs = Vec::from_iter(console.jobs.all().into_iter().map(|(id, job)| (id, job.progress())));
    jobs.retain(|(_, progress)| {
        matches!(progress.stage, Stage::Running | Stage::Stopped { can_resume: true, .. })
            && destination.is_none_or(|id| id == progress.action.destination)
    });
    html! {
        @if !jobs.is_empty() {
            section.card #under-way { ul.concerns {
                @for (id, progress) in &jobs {
                    li data-key=(id) {
                        (badge(Tone::Neutral, if progress.stage == Stage::Running { "Running" } else { "Stopped" }))
                        p { (words(&progress.action.change).ongoing) " " (about(progress, progress.counted)) ": " (number(progress.done)) " done." }
                        a.more href={ "/actions/" (id) } { "See its progress" }
                    }
                }
            } }
        }
    }
}

fn page_of(id: &str) -> Redirect {
    Redirect::to(&format!("/actions/{id}"))
}

/// How one kind of action is spoken of.
struct Words {
    verb: &'static str,
    ongoing: &'static str,
    past: &'static str,
    /// It is empty for an action on the destination itself.
    noun: &'static str,
    preposition: &'static str,
    effect: &'static str,
}

fn words(change: &Change) -> Words {
    let to = |verb, ongoing, past, noun, effect| Words { verb, ongoing, past, noun, preposition: "to", effect };
    let of = |verb, ongoing, past, noun, effect| Words { verb, ongoing, past, noun, preposition: "of", effect };
    match change {
        Change::Retry => of(
            "Retry",
            "Retrying",
            "Retrying",
            "rejected message",
            "Every waiting retry becomes due, and a receiver that is offline is probed now.",
        ),
        Change::RetrySome(_) => of(
            "Retry",
            "Retrying",
            "Retrying",
            "rejected message",
            "Only these become due. The others keep their times.",
        ),
        Change::Ping(_) => of(
            "Ping",
            "Pinging",
            "Pinged",
            "",
            "One test request is sent, with the destination's template, credentials and signature. \
             It is marked with Waystation-Ping: true, and nothing is stored.",
        ),
        Change::Enable => of(
            "Enable",
            "Enabling",
            "Enabled",
            "",
            "What is queued is sent, and new messages are taken again. Afterwards, resend what it is missing.",
        ),
        Change::Replay(_) => to(
            "Replay",
            "Replaying",
            "Replayed",
            "dead letter",
            "Each goes back to the queue with its id, and is sent to this destination only.",
        ),
        Change::Cancel(_) => of(
            "Cancel",
            "Cancelling",
            "Cancelled",
            "waiting message",
            "Each becomes a dead letter, or is dropped if the hub keeps none. That frees its ordering key.",
        ),
        Change::Purge(queue, _) => {
            let noun = match queue {
                Queue::Queue => "queued message",
                Queue::Retry => "retrying message",
                Queue::Dead => "dead letter",
            };
            of(
                "Delete",
                "Deleting",
                "Deleted",
                noun,
                "Messages that have come since the count stay. It cannot be undone.",
            )
        }
        Change::Resend(resend) if resend.missing => to(
            "Send",
            "Sending",
            "Queued",
            "missing message",
            "These pass the destination's present filter, and it never got them.",
        ),
        Change::Resend(_) => to(
            "Resend",
            "Resending",
            "Resent",
            "message",
            "Each is queued again, even if it was delivered, still waits, or is a dead letter. \
             It is marked with Waystation-Resent: true.",
        ),
    }
}

/// So many of the messages that an action is about, and their destination.
fn about(Progress { action, .. }: &Progress, messages: u64) -> String {
    let words = words(&action.change);
    if words.noun.is_empty() {
        return text(&action.destination).to_string();
    }
    format!("{} {} {}", count(messages, words.noun), words.preposition, text(&action.destination))
}

/// An action's badge and title.
fn headline(progress: &Progress, words: &Words) -> (Option<(Tone, &'static str)>, String) {
    let Progress { action, counted, done, .. } = progress;
    let about = |messages: &u64| about(progress, *messages);
    let is_retry = matches!(action.change, Change::Retry);
    let destination = text(&action.destination);
    match progress.stage {
        Stage::Counting => (None, format!("Counting: {} so far", about(counted))),
        Stage::Counted if *counted == 0 => (None, format!("Probe {destination} now?")),
        Stage::Counted => (None, format!("{} {}?", words.verb, about(counted))),
        Stage::Abandoned(_) => (None, "Nothing was changed".into()),
        Stage::Running => (None, format!("{} {}", words.ongoing, about(counted))),
        Stage::Stopped { .. } if words.noun.is_empty() => {
            (Some((Tone::Warning, "Stopped")), format!("{} {destination}", words.ongoing))
        }
        Stage::Stopped { .. } => (Some((Tone::Warning, "Stopped")), format!("{} of {}", number(*done), about(counted))),
        Stage::Done if let Change::Ping(Some(pinged)) = &action.change => {
            let state = if pinged.is_success() { (Tone::Good, "Success") } else { (Tone::Bad, "Failed") };
            (Some(state), format!("Pinged {destination}"))
        }
        Stage::Done if *done == 0 && is_retry => (Some((Tone::Neutral, "Started")), format!("Probing {destination}")),
        Stage::Done if *done == 0 => (Some((Tone::Warning, "No effect")), "Nothing was changed".into()),
        Stage::Done => {
            let state = match done < counted {
                _ if is_retry => (Tone::Neutral, "Started"),
                true => (Tone::Warning, "Partly done"),
                false if matches!(action.change, Change::RetrySome(_)) => (Tone::Neutral, "Started"),
                false => (Tone::Good, "Done"),
            };
            (Some(state), format!("{} {}", words.past, about(done)))
        }
    }
}

/// The page of an action that the console does not have. It is no error, so that it replaces a page of progress.
fn forgotten() -> Page {
    let title = "The console no longer has this action";
    let content = html! {
        section.card.blank {
            h1 role="status" { (title) }
            p { "It has been restarted, or has had many actions since. This one is not running." }
            p { "If it was confirmed, a part of it may be done. Look at the queues before you start again." }
            p { a href="/" { "Go to the overview" } }
        }
    };
    Page::new(title, content)
}

pub(crate) async fn show(State(console): State<Arc<Console>>, Path(id): Path<String>) -> Page {
    let Some(job) = console.jobs.get(&id) else { return forgotten() };
    let progress = job.progress();
    let Progress { action, stage, .. } = &progress;
    let words = words(&action.change);
    let (state, title) = headline(&progress, &words);
    let content = html! {
        section.card.blank {
            h1 role="status" { @if let Some((tone, label)) = state { (badge(tone, label)) } (title) }
            (explanation(&progress, &words))
            (selection(&action.change))
            @if *stage == Stage::Counted { (named(action)) }
            @for (reason, messages) in &progress.left_out {
                p { (badge(Tone::Warning, "Left out")) " " (count(*messages, "message")) ": " (reason) "." }
            }
            @if let Some(start) = &progress.history_starts_at {
                p { (badge(Tone::Warning, "Note")) " History reaches back only to " (in_utc(start, "%F %T UTC")) "." }
            }
            (buttons(&id, &progress, &words))
        }
    };
    let is_busy = matches!(stage, Stage::Counting | Stage::Running);
    Page::new(title, content).refreshed(is_busy.then_some(WHILE_BUSY))
}

fn explanation(progress: &Progress, words: &Words) -> Markup {
    html! {
        @match &progress.stage {
            Stage::Counting => {
                progress aria-label="Counted" max="1" value=[progress.fraction] {}
                p.muted { "Nothing is changed until you confirm." }
            }
            Stage::Counted if progress.counted == 0 => p { "No message waits for a retry. One request is sent now, to see whether the receiver is back." },
            Stage::Counted => p { (words.effect) },
            Stage::Abandoned(cause) => {
                p { (sentence(cause)) }
                @if matches!(&progress.action.change, Change::Resend(resend) if !resend.missing && resend.messages.is_empty()) {
                    p { "This counts only what was routed to the destination. For a new one, go back and choose " em { "What it is missing" } "." }
                }
            }
            Stage::Running => {
                progress aria-label="Done" max=(progress.counted.max(1)) value=(progress.done) {}
                p.muted {
                    (number(progress.done)) " done. "
                    @if progress.waits_for_room { "It is waiting for room in the queue. " }
                    @if progress.should_stop {
                        "It stops after this step."
                    } @else {
                        "It goes on if you leave this page."
                    }
                }
            }
            Stage::Stopped { cause, can_resume } => {
                p { (sentence(cause)) }
                @if !can_resume {
                    p.muted { "The last step may have taken effect. Look at the queues before you start again." }
                }
            }
            Stage::Done if let Change::Ping(Some(pinged)) = &progress.action.change => {
                p { "It took " (number(pinged.millis)) " ms." }
                samp { (text(&answer_words(pinged.status, &pinged.excerpt))) }
            }
            Stage::Done if matches!(progress.action.change, Change::Enable) => {
                @if progress.done == 0 {
                    p { "It was not disabled." }
                } @else {
                    p { "To send what was dropped meanwhile, choose " em { "Resend" } " on its page, and then " em { "What it is missing" } "." }
                }
            }
            Stage::Done => {
                @if progress.done != progress.counted { p { "The count was " (number(progress.counted)) "." } }
                @if !matches!(progress.action.change, Change::Cancel(_) | Change::Purge(..)) {
                    p { "The destination's page shows how the deliveries go." }
                }
            }
        }
    }
}

/// What narrows the action, so that the reader confirms what they meant.
fn selection(change: &Change) -> Markup {
    let facts = match change {
        Change::Replay(replay) => {
            let status = replay.status.map(|status| ("Last status", status.to_string()));
            status.into_iter().chain(replay.contains.clone().map(|text| ("Id, path or answer has", text))).collect()
        }
        Change::Resend(resend) => facts_of(resend),
        _ => Vec::new(),
    };
    html! { @if !facts.is_empty() { dl.facts { @for (name, value) in facts { dt { (name) } dd { (text(&value)) } } } } }
}

/// The messages that the reader has chosen one by one.
fn named(action: &Action) -> Markup {
    html! {
        @if !action.change.named().is_empty() {
            ul.named aria-label="The chosen messages" {
                @for id in action.change.named() {
                    li { a.id href=(Link::message(id).with("destination", &action.destination)) { (id) } }
                }
            }
        }
    }
}

fn facts_of(resend: &Resend) -> Vec<(&'static str, String)> {
    let Selection { since, until, state, sender, path, key, fields, cel, .. } = resend.select.clone();
    let time = |time: String| in_utc(&time, "%F %T UTC");
    let facts = [
        ("Since", since.map(time).or_else(|| resend.messages.is_empty().then(|| "The start of history".into()))),
        ("Until", until.map(time)),
        ("State", state.map(|state| state.label().into())),
        ("Path", path),
        ("Field", fields.first_key_value().map(|(name, value)| format!("{name}={value}"))),
        ("Sender", sender),
        ("Idempotency key", key),
        ("Expression", cel),
        ("Message ids", Some(if resend.new_ids { "New" } else { "Kept" }.into())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The page changes by itself, so a confirmation never takes the place of a button that is about to be pressed.
fn buttons(id: &str, progress: &Progress, words: &Words) -> Markup {
    let back = if progress.back.starts_with("/message") { "Back to the message" } else { "Back to the destination" };
    // Beside a button that cancels messages, the usual word would be misread.
    let call_off = if matches!(progress.action.change, Change::Cancel(_)) { "Keep them" } else { "Cancel" };
    let is_destructive = matches!(progress.action.change, Change::Purge(..));
    let confirm = |label: &str| {
        html! {
            form.last data-key="confirm" method="post" action={ "/actions/" (id) "/confirm" } {
                input type="hidden" name="starts" value=(progress.starts);
                button #confirm class=(if is_destructive { "danger" } else { "primary" }) { (label) }
            }
        }
    };
    html! {
        div.actions {
            @if matches!(progress.stage, Stage::Counting | Stage::Running) {
                form data-key="stop" method="post" action={ "/actions/" (id) "/stop" } { button { "Stop" } }
            }
            @if progress.stage == Stage::Counted {
                form data-key="call-off" method="post" action={ "/actions/" (id) "/stop" } { button { (call_off) } }
            } @else {
                a.button href=(progress.back) { (back) }
            }
            @match progress.stage {
                Stage::Counted if progress.counted == 0 => (confirm("Probe now")),
                Stage::Counted if words.noun.is_empty() => (confirm(words.verb)),
                Stage::Counted => (confirm(&format!("{} {}", words.verb, count(progress.counted, words.noun)))),
                Stage::Stopped { can_resume: true, .. } => (confirm("Go on")),
                _ => {},
            }
        }
    }
}

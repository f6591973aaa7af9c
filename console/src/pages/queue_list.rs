//! A destination's three queues, and one page of the chosen one.

use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{
    Action, CallError, DestinationStatus, EndpointStatus, MessageSummary, Order, PageQuery, QueueUse, Right,
};
use waystation_crds::resource::OrphanedQueues;
use waystation_message::{ENDPOINT, Queue};

use super::action::is_replaying;
use crate::offers::Offers;
use crate::state::Console;
use crate::view::format::{clock, number, relative, sentence, size};
use crate::view::link::Link;
use crate::view::parts::{Tone, action, answer_words, badge, complaint, folded, hidden, searching_on, switch};

const PAGE_SIZE: usize = 25;

/// Which messages are listed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    queue: Option<Queue>,
    order: Order,
    /// The status of the last answer, as it was typed.
    status: String,
    /// A part of the id, the path or the last answer.
    contains: String,
    after: Option<u64>,
}

impl Selection {
    pub(super) fn added_to(&self, link: &Link) -> Link {
        link.with_some("queue", self.queue.map(Queue::label))
            .with_some("order", (self.order == Order::Newest).then_some("newest"))
            .with("status", self.status.trim())
            .with("contains", self.contains.trim())
            .with_some("after", self.after)
    }

    pub(super) fn has_queue(&self) -> bool {
        self.queue.is_some()
    }

    fn is_filtered(&self) -> bool {
        !self.status.trim().is_empty() || !self.contains.trim().is_empty()
    }
}

/// A destination, orphaned queues, or the endpoint queue.
pub(super) struct Holder<'a> {
    id: &'a str,
    /// Each of its queues, and that queue's length if it is known.
    lengths: Vec<(Queue, Option<u64>)>,
    /// It is missing unless a Destination has these queues.
    destination: Option<&'a DestinationStatus>,
    /// It is missing for the endpoint queue.
    namespace: Option<&'a str>,
}

impl<'a> Holder<'a> {
    pub(super) fn destination(status: &'a DestinationStatus) -> Self {
        let lengths = Queue::ALL.into_iter().zip([status.queued, status.retrying, status.dead_letters]);
        Self {
            id: &status.id,
            lengths: lengths.collect(),
            destination: Some(status),
            namespace: Some(&status.namespace),
        }
    }

    pub(super) fn orphan(orphan: &'a OrphanedQueues) -> Self {
        let lengths = [orphan.queued, orphan.retrying, orphan.dead_letters].map(|length| length.try_into().ok());
        Self {
            id: &orphan.id,
            lengths: Queue::ALL.into_iter().zip(lengths).collect(),
            destination: None,
            namespace: Some(&orphan.namespace),
        }
    }

    pub(super) fn endpoint(status: &EndpointStatus) -> Self {
        Self { id: ENDPOINT, lengths: vec![(Queue::Queue, status.held)], destination: None, namespace: None }
    }

    fn has_messages_in(&self, queue: Queue) -> bool {
        self.lengths.iter().any(|(other, length)| *other == queue && *length != Some(0))
    }

    /// The tab to open: the first that has messages, of those that troubles point to and then of all.
    pub(super) fn first_tab(&self, troubled: impl Iterator<Item = Queue>) -> Queue {
        troubled.chain(Queue::ALL).find(|queue| self.has_messages_in(*queue)).unwrap_or(Queue::Queue)
    }

    fn may_be_purged(&self, offers: &Offers) -> bool {
        let for_namespace = self.namespace.is_some_and(|namespace| offers.me().may_in(Right::Purge, namespace));
        offers.action(Right::Purge, self.id) || (for_namespace && !offers.read_only)
    }

    fn allows(&self, action: Action, offers: &Offers) -> bool {
        offers.action(action.into(), self.id)
            && self.destination.is_some_and(|destination| !destination.refuses.contains(&action))
    }

    /// The actions for single messages in this queue, and their buttons' labels.
    fn actions_on_selected(&self, queue: Queue, offers: &Offers) -> Vec<(&'static str, &'static str)> {
        let actions = [
            (queue == Queue::Dead, Action::Replay, "replay", "Replay selected…"),
            (queue != Queue::Dead, Action::Cancel, "cancel", "Cancel selected…"),
            (queue == Queue::Retry, Action::Retry, "retry-some", "Retry selected…"),
        ];
        let offered = actions.into_iter().filter(|&(fits, action, ..)| fits && self.allows(action, offers));
        offered.map(|(.., kind, label)| (kind, label)).collect()
    }
}

pub(super) fn name_of(queue: Queue) -> &'static str {
    match queue {
        Queue::Queue => "Queue",
        Queue::Retry => "Retry queue",
        Queue::Dead => "Dead letters",
    }
}

pub(super) async fn show(
    console: &Console,
    holder: &Holder<'_>,
    selection: &Selection,
    here: &Link,
) -> Result<Markup, CallError> {
    let queue = selection.queue.unwrap_or(Queue::Queue);
    let here = here.with("queue", queue.label()).at("queues");
    let first_page = here.with("after", "");
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let page = match given(&selection.status).map(|status| status.parse()).transpose() {
        Ok(status) => {
            let Selection { order, after, .. } = *selection;
            let contains = given(&selection.contains);
            let query = PageQuery { queue: Some(queue), after, limit: Some(PAGE_SIZE), order, status, contains };
            console.admin.messages(holder.id, &query).await
        }
        Err(_) => Err(CallError::Invalid("the status must be a number, such as 500".into())),
    };
    let selectable = holder.actions_on_selected(queue, &console.offers);
    let orders = [
        ("Oldest first", first_page.with("order", ""), selection.order == Order::Oldest),
        ("Newest first", first_page.with("order", "newest"), selection.order == Order::Newest),
    ];
    let unfiltered = first_page.with("status", "").with("contains", "");
    Ok(html! {
        section.card #queues {
            (tabs(holder, queue, &unfiltered))
            div.toolbar #queue-tools {
                form.inline #queue-filter role="search" action="/destination#queues" autocomplete="off" {
                    (hidden(&unfiltered))
                    input type="search" name="contains" value=(selection.contains)
                        placeholder="Id, path or answer" aria-label="Text in the id, the path or the last answer";
                    input.short name="status" value=(selection.status) placeholder="Status"
                        inputmode="numeric" aria-label="Status of the last answer";
                    button { "Filter" }
                }
                (switch("Order", orders))
                @if holder.has_messages_in(queue) { (bulk_actions(console, holder, queue, selection)) }
            }
            // It comes just before the rows, so that the keyboard reaches it in one step.
            @if !selectable.is_empty() && page.as_ref().is_ok_and(|page| !page.messages.is_empty()) {
                form.toolbar #selected method="post" action="/actions" {
                    input type="hidden" name="destination" value=(holder.id);
                    @for (kind, label) in &selectable { button name="kind" value=(kind) { (label) } }
                    small { "Tick messages first. Enter presses the first button." }
                }
            }
            @match &page {
                Err(failure) => (complaint(&sentence(&failure.to_string()))),
                Ok(page) if page.messages.is_empty() => p.empty {
                    @match page.next {
                        Some(next) => (searching_on(&here.with("after", next))),
                        None => (why_empty(holder, queue, selection)),
                    }
                },
                Ok(page) => (table(holder.id, queue, &page.messages, !selectable.is_empty())),
            }
            @if let Ok(page) = &page {
                @if selection.after.is_some() || page.next.is_some() {
                    footer #queue-footer {
                        @if selection.after.is_some() { a.button href=(first_page) { "First page" } }
                        @if let Some(next) = page.next {
                            a.button rel="next" href=(here.with("after", next)) { "Next" }
                        }
                    }
                }
            }
        }
    })
}

fn tabs(holder: &Holder<'_>, current: Queue, link: &Link) -> Markup {
    html! {
        nav.tabs aria-label="Queues" {
            @for (queue, length) in &holder.lengths {
                a href=(link.with("queue", queue.label())) aria-current=[(*queue == current).then_some("true")] {
                    span { (name_of(*queue)) " " b { (length.map_or("?".into(), number)) } }
                    @if let Some(used) = holder.destination.and_then(|status| status.queues.get(queue)) {
                        // A queue grows from the pool, so its present size says little until it is nearly full.
                        small { (size(used.bytes)) @if is_nearly_full(used) { " of " (size(used.capacity_bytes)) } }
                    }
                }
            }
        }
    }
}

fn is_nearly_full(used: &QueueUse) -> bool {
    used.bytes > used.capacity_bytes / 4 * 3
}

/// These buttons send the filter's form, so that what has been typed applies even if the list does not show it yet.
fn bulk_actions(console: &Console, holder: &Holder<'_>, queue: Queue, selection: &Selection) -> Markup {
    let offers_replay =
        queue == Queue::Dead && holder.allows(Action::Replay, &console.offers) && !is_replaying(console, holder.id);
    let replay = if selection.is_filtered() { "Replay all that match…" } else { "Replay all…" };
    let button =
        |label, action: Link| html! { button form="queue-filter" formmethod="post" formaction=(action) { (label) } };
    html! {
        div.actions {
            @if offers_replay { (button(replay, action("replay", holder.id).with("all", true))) }
            @if !selection.is_filtered() && holder.may_be_purged(&console.offers) {
                (button("Purge…", action("purge", holder.id)))
            }
        }
    }
}

fn why_empty(holder: &Holder<'_>, queue: Queue, selection: &Selection) -> Markup {
    html! {
        @if selection.after.is_some() {
            @if selection.is_filtered() { "No further message matches the filter." } @else { "There are no more messages." }
        } @else if selection.is_filtered() {
            "No message in this queue matches the filter."
        } @else {
            @match queue {
                Queue::Queue => "No message is waiting to be sent. ",
                Queue::Retry => "No message is waiting for a retry. ",
                Queue::Dead => "There are no dead letters. ",
            }
            @if holder.destination.is_some() {
                a href=(Link::to("/messages").with("destination", holder.id)) { "See what it has been sent" }
            }
        }
    }
}

fn table(id: &str, queue: Queue, messages: &[MessageSummary], is_selectable: bool) -> Markup {
    html! {
        table.stacks.unsortable #queue-table {
            thead {
                tr {
                    th { "Message" } th { "Accepted (UTC)" } th { "Path" } th.number { "Attempts" }
                    @match queue {
                        Queue::Queue => {},
                        Queue::Retry => th { "Next retry" },
                        Queue::Dead => th { "Reason" },
                    }
                    th { "Last answer" }
                }
            }
            tbody {
                @for message in messages {
                    @let place = message.place();
                    @let answer = answer_words(message.last_status, message.excerpt.as_deref().unwrap_or_default());
                    // A retry gives a message a new place, and its row must keep its tick.
                    tr data-key=(message.address()) {
                        td.whole {
                            @if is_selectable {
                                // On the way back to this page, a browser would tick whichever rows had moved up.
                                input type="checkbox" form="selected" name="message" autocomplete="off"
                                    value={ (message.address()) " " (message.sequence) } aria-label={ "Select " (message.id) };
                            }
                            a.id href=(Link::message(message.address()).with("destination", id).with("at", &place)) {
                                (message.id)
                            }
                            @if message.blocks_key { div { (badge(Tone::Warning, "Blocks its key")) } }
                        }
                        td data-label="Accepted" { (clock(&message.accepted_at)) }
                        td.text.narrow.whole { (folded(&message.path)) }
                        td.number data-label="Attempts" { (message.attempts) }
                        @match queue {
                            Queue::Queue => {},
                            Queue::Retry => td data-label="Next retry" {
                                @match &message.next_retry_at {
                                    Some(time) => (relative(time)),
                                    None if message.first_error_at.is_none() => "behind its key",
                                    None => "unknown",
                                }
                            },
                            Queue::Dead => td data-label="Reason" {
                                (message.reason.as_deref().unwrap_or_default().replace('_', " "))
                            },
                        }
                        td.text.whole { (folded(&answer)) }
                    }
                }
            }
        }
    }
}

//! Finding messages in history.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use tokio::time::Instant;
use waystation_api::{self as api, HistoryPage, Search};
use waystation_crds::DestinationId;
use waystation_history::{Order, Reader, Slice, Walk};
use waystation_jetstream::Error;
use waystation_operator::Hub;

use super::cursor::{Cursor, without_hidden_ids};
use super::describe;
use super::group::Group;
use super::selector::Selector;
use super::view::View;
use crate::access::Caller;
use crate::audit;
use crate::error::ApiError;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE_LENGTH: usize = 1000;
/// A page ends once it has taken this long, or has this many destinations and steps in all its stories.
const TIME_BUDGET: Duration = Duration::from_secs(2);
const PARTS_BUDGET: usize = 20_000;
/// The time that a page has if the request is `brief`.
const BRIEF_BUDGET: Duration = Duration::from_secs(1);

pub(crate) async fn search(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<Search>,
) -> Result<Json<HistoryPage>, ApiError> {
    let limit = request.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE_LENGTH).contains(&limit) {
        return Err(ApiError::new(400, format!("limit: must be from 1 to {MAX_PAGE_LENGTH}")));
    }
    let mut view = View::open(&hub, &caller.reach).await?;
    let selector = Selector::new(&view, &request.select, request.after.as_deref(), view.reader.is_limited()).await?;
    let order = if request.oldest_first { Order::OldestFirst } else { Order::NewestFirst };
    let [walk, seen] = [(); 2].map(|()| Walk::new(selector.cursor.rest.clone(), order));
    let ends_at = Instant::now() + if request.brief { BRIEF_BUDGET } else { TIME_BUDGET };
    let messages = Vec::new();
    let mut page =
        Page { selector: &selector, walk, seen, limit, ends_at, messages, unsearched: 0, parts: 0, bodies: 0 };
    page.fill(&mut view.reader).await?;
    let destination = request.select.destination.as_deref().unwrap_or_default();
    audit::read(&caller.name, "history: bodies are searched", destination, None, page.bodies);

    let rest = if !view.reader.is_limited() {
        page.walk.rest()
    } else if page.messages.len() == limit && !page.walk.is_done() {
        // A full page has got on, so its cursor need not give even the time of a hidden message.
        page.seen.rest()
    } else {
        without_hidden_ids(&page.walk, &page.seen)
    };
    let next = Cursor { rest, ..selector.cursor }.text();
    let Page { messages, unsearched, .. } = page;
    // A destination that has been deleted can still be searched for, so an id is doubted only if nothing has it.
    if let Some(id) = request.select.destination.as_deref().filter(|_| messages.is_empty() && request.after.is_none()) {
        let mut known = caller.reach.ids_in(&view.snapshot);
        let queueless = view.snapshot.queueless.iter().filter(|other| caller.reach.covers(&other.namespace, None));
        known.extend(queueless.filter_map(|queueless| DestinationId::new(&queueless.id).ok()));
        if next.is_none() && !DestinationId::new(id).is_ok_and(|id| known.contains(&id)) {
            return Err(ApiError::unknown_id(id, known.iter().map(DestinationId::as_str)));
        }
    }
    let as_of = view.reader.now().to_string();
    Ok(Json(HistoryPage { messages, next, unsearched, as_of, history_starts_at: selector.history_starts_at }))
}

/// A page that is being filled.
struct Page<'a> {
    selector: &'a Selector<'a>,
    walk: Walk,
    /// The same walk, as far as the last message that is not hidden from the caller.
    seen: Walk,
    limit: usize,
    ends_at: Instant,
    messages: Vec<api::Story>,
    unsearched: u64,
    parts: usize,
    /// How many bodies the expression has read.
    bodies: u64,
}

impl Page<'_> {
    async fn fill(&mut self, reader: &mut Reader) -> Result<(), Error> {
        let selector = self.selector;
        while !self.walk.is_done() && self.has_budget() {
            // One message beyond the page shows that there is another page.
            let is_simple = selector.needs_only_arrivals() && !reader.is_limited();
            let most = if is_simple { self.limit + 1 - self.messages.len() } else { usize::MAX };
            let mut slice = reader.slice(&mut self.walk, most, |arrival| selector.wants_arrival(arrival)).await?;
            reader.add_unrecorded(&mut slice, selector.idempotency_window).await?;
            if !self.add_all(reader, &slice).await? {
                break;
            }
            self.walk.pass_slice(&slice);
        }
        Ok(())
    }

    fn has_budget(&self) -> bool {
        Instant::now() < self.ends_at && self.parts < PARTS_BUDGET
    }

    /// Adds the stories that are selected, and returns whether the page had room and time for the whole slice.
    async fn add_all(&mut self, reader: &Reader, slice: &Slice) -> Result<bool, Error> {
        let selector = self.selector;
        let mut rest = &slice.stories[..];
        while let Some(group) =
            Group::take(reader, &mut rest, |story| selector.cel.is_some() && selector.wants_story(story, None)).await?
        {
            for (key, story) in &group.stories {
                // It is unknown for a message that cannot be searched.
                let verdict = match (&selector.cel, group.body_of(story)) {
                    _ if !selector.wants_story(story, None) => Some(false),
                    _ if selector.lacks_a_field(story) => None,
                    (Some(cel), Some(message)) => {
                        self.bodies += 1;
                        cel.matches(message).await
                    }
                    (Some(_), None) => None,
                    (None, _) => Some(true),
                };
                self.unsearched += u64::from(verdict.is_none());
                let is_selected = verdict == Some(true);
                if is_selected && self.messages.len() == self.limit {
                    return Ok(false);
                }
                if is_selected {
                    self.parts += story.deliveries.iter().map(|copy| 1 + copy.steps.len()).sum::<usize>();
                    self.messages.push(describe::story(story));
                }
                self.walk.pass(*key);
                if !story.is_hidden {
                    self.seen.pass(*key);
                }
                if !self.has_budget() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

//! A story as JSON.

use std::time::Duration;

use waystation_api::{self as api, Address, AttemptStory, CopyEvent, CopyStory, Skipped};
use waystation_history::{Attempt, AttemptResult, Delivery, Reception, Step, Story};
use waystation_message::{CopyState, Timestamp};

pub(super) fn story(story: &Story<'_>) -> api::Story {
    let arrival = story.arrival.clone().unwrap_or_default();
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let skipped = |id: &str, reason: &str, detail| Skipped { id: id.into(), reason: reason.into(), detail };
    let duplicates = story.duplicates.iter().map(|id| skipped(id, "duplicate", None));
    let failures = story.failures.iter().map(|(id, cause)| skipped(id, "filter_failed", Some((*cause).into())));
    api::Story {
        id: story.key.id,
        address: Some(Address::of(story.key.id, story.key.accepted)).filter(|address| address.accepted.is_some()),
        other_uses: Vec::new(),
        accepted_at: story.key.accepted.to_string(),
        sender: unless_empty(arrival.sender),
        path: arrival.path.into(),
        result: result(story, arrival.reception).into(),
        idempotency_key: unless_empty(arrival.idempotency_key),
        size: arrival.size,
        fields: arrival.fields.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        has_body: story.body.is_some(),
        partial: story.arrival.is_none(),
        shortened: story.is_shortened,
        released_at: story.released.map(|time| time.to_string()),
        repeated_at: story.repeats.iter().map(Timestamp::to_string).collect(),
        destinations: story.deliveries.iter().map(copy).collect(),
        skipped: duplicates.chain(failures).collect(),
    }
}

fn result(story: &Story<'_>, reception: Reception) -> &'static str {
    match (reception, story.hold.as_ref().filter(|_| !story.was_routed).map(|hold| hold.state)) {
        (Reception::Duplicate, _) => "duplicate",
        (Reception::Empty, _) => "empty",
        (Reception::Loop, _) => "loop",
        (_, Some(CopyState::Queued)) => "held",
        (_, Some(CopyState::Dropped)) => "purged",
        (_, Some(_)) => "unknown",
        _ if story.deliveries.is_empty() && story.duplicates.is_empty() => "unmatched",
        _ => "accepted",
    }
}

fn copy(delivery: &Delivery<'_>) -> CopyStory {
    let mut attempts: Vec<AttemptStory> = Vec::new();
    let mut events = Vec::new();
    let mut is_in_outage = false;
    for &(at, step) in &delivery.steps {
        let follows_probe = std::mem::take(&mut is_in_outage);
        let (event, reason, new_id) = match step {
            Step::Attempted(attempt) => {
                is_in_outage = attempt.result == AttemptResult::Offline;
                let earlier = if is_in_outage && follows_probe { attempts.pop() } else { None };
                attempts.push(describe_attempt(at, attempt, earlier));
                continue;
            }
            // The attempt before it says all there is to say.
            Step::Rescheduled => continue,
            Step::Parked => ("parked", None, None),
            Step::Dead(reason) => ("dead", Some(reason), None),
            Step::Dropped(reason) => ("dropped", Some(reason), None),
            Step::Replayed => ("replayed", None, None),
            Step::Resent { new_id, .. } => ("resent", None, new_id),
        };
        let user = delivery.user_behind(at, step).map(String::from);
        events.push(CopyEvent {
            time: at.to_string(),
            event: event.into(),
            reason: reason.map(String::from),
            new_id,
            user,
        });
    }
    let reason = delivery.reason.map(String::from);
    CopyStory { id: delivery.destination.into(), state: delivery.state, reason, refuses: Vec::new(), attempts, events }
}

/// An attempt that `ended` then, with the `earlier` probes of the same outage folded in.
fn describe_attempt(ended: Timestamp, attempt: Attempt<'_>, earlier: Option<AttemptStory>) -> AttemptStory {
    let began = ended.before(Duration::from_millis(attempt.millis.saturating_add(attempt.earlier_millis)));
    let earlier_count = earlier.as_ref().map_or(0, |earlier| earlier.count.unwrap_or(1));
    let count = Some(earlier_count.saturating_add(attempt.earlier).saturating_add(1)).filter(|&count| count > 1);
    AttemptStory {
        time: earlier.map_or_else(|| began.to_string(), |earlier| earlier.time),
        result: attempt.result.label().into(),
        status: attempt.status,
        millis: attempt.millis,
        excerpt: attempt.excerpt.into(),
        count,
        until: count.map(|_| ended.to_string()),
    }
}

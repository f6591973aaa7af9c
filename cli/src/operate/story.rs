//! Stories from history, as text.

use waystation_api::{AttemptStory, CopyEvent, CopyStory, Story};
use waystation_crds::DestinationId;

use super::output::{brief, count, fields, or_dash, relative, table};

/// The copies to list: all, or only the one for `destination`.
fn copies<'a>(story: &'a Story, destination: Option<&str>) -> Vec<&'a CopyStory> {
    let is_listed =
        |copy: &&CopyStory| destination.is_none_or(|id| DestinationId::new(id) == DestinationId::new(&copy.id));
    story.destinations.iter().filter(is_listed).collect()
}

/// Why a message has no copy to list. A search for one destination finds such a message only as a duplicate there, or
/// after a release that was not recorded.
fn without_copy<'a>(story: &'a Story, destination: Option<&str>) -> &'a str {
    let Some(id) = destination else { return &story.result };
    let skipped = story.skipped.iter().find(|skipped| DestinationId::new(id) == DestinationId::new(&skipped.id));
    skipped.map_or("unknown", |skipped| &skipped.reason)
}

fn state(copy: &CopyStory) -> String {
    match &copy.reason {
        Some(reason) => format!("{} ({reason})", copy.state.label()),
        None => copy.state.label().into(),
    }
}

/// A table with a row for each copy, and one for each message that has none.
pub(super) fn list(stories: &[Story], destination: Option<&str>) -> String {
    let mut rows = Vec::new();
    for story in stories {
        let about = [
            story.accepted_at.clone(),
            story.address().to_string(),
            or_dash(story.sender.as_ref()),
            brief(&story.path, 30),
        ];
        let copies = copies(story, destination);
        if copies.is_empty() {
            rows.push(
                [
                    about.clone().into(),
                    ["-", without_copy(story, destination), "-", "-", "-"].map(String::from).to_vec(),
                ]
                .concat(),
            );
        }
        for copy in copies {
            let attempts: u64 = copy.attempts.iter().map(|attempt| attempt.count.unwrap_or(1)).sum();
            let last = copy.attempts.last();
            let status = or_dash(last.and_then(|attempt| attempt.status));
            let answer = or_dash(last.map(|attempt| brief(&attempt.excerpt, 60)).filter(|answer| !answer.is_empty()));
            rows.push(
                [about.clone().into(), vec![copy.id.clone(), state(copy), attempts.to_string(), status, answer]]
                    .concat(),
            );
        }
    }
    table(&["ACCEPTED", "MESSAGE", "SENDER", "PATH", "DESTINATION", "STATE", "ATTEMPTS", "STATUS", "RESPONSE"], rows)
}

/// One line for a message.
pub(super) fn line(story: &Story, destination: Option<&str>) -> String {
    let states: Vec<_> =
        copies(story, destination).iter().map(|copy| format!("{}: {}", copy.id, state(copy))).collect();
    let outcome = if states.is_empty() { without_copy(story, destination).into() } else { states.join(", ") };
    format!("{}  {}  {}  {}  {outcome}", story.accepted_at, story.address(), or_dash(story.sender.as_ref()), story.path)
}

/// The whole story of one message.
pub(super) fn tell(story: &Story) -> String {
    let time = |time: &String| format!("{time} ({})", relative(time));
    let kept = if story.has_body { "kept" } else { "not kept" };
    let is_whole = !story.partial;
    let mut about = vec![
        ("Message", Some(story.id.to_string())),
        ("Address", story.address.map(|address| address.to_string())),
        ("Accepted", Some(time(&story.accepted_at))),
        ("Result", Some(result(story))),
        ("Left out", story.shortened.then(|| "some older attempts or repeats, since there are too many".into())),
        ("Released", story.released_at.as_ref().map(time)),
        ("Sender", story.sender.clone()),
        ("Path", is_whole.then(|| story.path.clone())),
        ("Idempotency key", story.idempotency_key.clone()),
        ("Body", is_whole.then(|| format!("{}, {kept}", count(story.size, "byte")))),
    ];
    about.extend(story.fields.iter().map(|(name, value)| ("Field", Some(format!("{name}={value}")))));
    about.extend(story.repeated_at.iter().map(|repeat| ("Posted again", Some(time(repeat)))));
    about.extend(
        story.other_uses.iter().map(|address| ("Same id", Some(format!("{address}, which is another message")))),
    );
    for skipped in &story.skipped {
        let cause =
            skipped.detail.as_ref().map_or("it has had this key".into(), |error| format!("its filter failed: {error}"));
        about.push(("Not routed to", Some(format!("{}, because {cause}", skipped.id))));
    }
    let mut parts = vec![fields(about).trim_end().to_owned()];
    parts.extend(story.destinations.iter().map(timeline));
    parts.join("\n\n")
}

fn result(story: &Story) -> String {
    let meaning = match story.result.as_str() {
        _ if story.partial => "its arrival is not in history, so only what happened later is known",
        "unmatched" => "no destination's filter matched it",
        "duplicate" => "its idempotency key had been seen",
        "held" => "it waits in the endpoint queue",
        "purged" => "it was purged while it was held",
        "unknown" => "it was held, and its release was not recorded",
        "empty" => "it had no body, and was discarded",
        "loop" => "it had passed this hub too often, and was discarded",
        result => return result.into(),
    };
    format!("{}: {meaning}", story.result)
}

fn timeline(copy: &CopyStory) -> String {
    let mut rows: Vec<_> = copy.attempts.iter().map(attempt_row).chain(copy.events.iter().map(event_row)).collect();
    rows.sort_by(|one, other| one[0].cmp(&other[0]));
    let heading = format!("{}: {}", copy.id, state(copy));
    if rows.is_empty() {
        return format!("{heading}, with no attempt on record");
    }
    let rows = table(&["TIME", "WHAT", "STATUS", "TOOK", "DETAIL"], rows);
    rows.lines().fold(heading, |text, row| format!("{text}\n  {row}"))
}

fn attempt_row(attempt: &AttemptStory) -> Vec<String> {
    let what = match attempt.count.zip(attempt.until.as_ref()) {
        Some((count, until)) => format!("{}, {count} times until {until}", attempt.result),
        None => attempt.result.clone(),
    };
    vec![attempt.time.clone(), what, or_dash(attempt.status), format!("{}ms", attempt.millis), attempt.excerpt.clone()]
}

fn event_row(event: &CopyEvent) -> Vec<String> {
    let new_id = event.new_id.map(|id| format!("as {id}"));
    let parts = [event.reason.clone(), new_id, event.user.as_ref().map(|user| format!("by {user}"))];
    let detail = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    vec![event.time.clone(), event.event.clone(), "-".into(), "-".into(), detail]
}

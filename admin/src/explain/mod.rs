//! Working out what would become of a message. The command and the admin API both answer with this.

mod arrival;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use waystation_api::{Explanation, PlannedRequest, RouteVerdict};
use waystation_crds::config::{self, DestinationConfig, Settings, Verification, why_removed};
use waystation_crds::size;
use waystation_crds::text::{printable, shorten};
use waystation_dispatcher::{Preview, preview};
use waystation_message::{Envelope, Message, Timestamp};
use waystation_routing::budget::Allowance;
use waystation_routing::{Interrupted, Origin, Request, Verdict, is_binary_cloud_event};

use self::arrival::{Arrival, Refusal, refuse};
use self::rules::describe;

/// So many items of a request that is split are listed.
const MAX_ITEMS_LISTED: usize = 20;
/// The most failures that are given for one destination.
const MAX_FAILURES: usize = 5;

const FIRST_ID: u128 = 0x0000_0000_0000_7000_8000_0000_0000_0001;
/// The start of 2025, in UTC.
const ACCEPTED_AT: Timestamp = Timestamp(1_735_689_600_000_000);

/// A message, and the config to explain its route by.
pub struct Question<'a> {
    /// The hub's settings.
    pub settings: &'a Settings,
    /// The destinations that take new messages.
    pub destinations: &'a [Arc<DestinationConfig>],
    /// The method that the message is sent with.
    pub method: Method,
    /// The path and query that the message is posted to.
    pub path: &'a str,
    /// The name of its sender, which is empty if it has none.
    pub sender: &'a str,
    /// Its headers, as the sender wrote them.
    pub headers: HeaderMap,
    /// Its body, if one was given.
    pub body: Option<&'a [u8]>,
    /// The largest body that ingest takes.
    pub body_limit: u64,
    /// Why ingest refuses every message, if it does.
    pub closed: Option<&'a str>,
    /// The only senders that the answer may name, if it is limited to some.
    pub only_senders: Option<&'a BTreeSet<String>>,
    /// For how many of the matching destinations the request is made.
    pub max_requests: usize,
    /// How many items of a request that is split are tried.
    pub max_items: usize,
}

/// Explains a route.
pub fn explain(question: Question<'_>, allowance: &Allowance<'_>) -> Result<Explanation, Interrupted> {
    let Question { settings, destinations, ref method, body, max_requests, .. } = question;
    let arrival =
        Arrival::new(settings, method, question.path, question.sender, question.headers.clone(), question.only_senders);
    let Arrival { target: path, headers, .. } = &arrival;
    let sender = arrival.sender.map_or(question.sender, |sender| &sender.name);
    let mut notes = Vec::new();

    let router = config::router(settings, destinations);
    let removed =
        |name| Some(format!("ingest removes the header {name}: {}", why_removed(name, &settings.stored_headers)?));
    notes.extend(headers.keys().filter_map(removed));
    let headers = &waystation_ingest::end_to_end(headers.clone(), &settings.stored_headers);
    let posted = body.unwrap_or_default();
    let stored =
        arrival.sender.map(|sender| waystation_ingest::remove_proof(&sender.verification, posted.to_vec().into()));
    let body = stored.as_deref().unwrap_or(posted);
    let whole = Request { method: method.as_str(), headers, target: path, sender, body };
    let split = arrival.sender.and_then(|sender| sender.split.as_ref()).filter(|_| question.body.is_some());
    let items = split.map(|split| split.items(path, headers, &body.to_vec().into()));
    let messages: Vec<Request<'_>> = match &items {
        Some(Ok(items)) if !items.bodies.is_empty() => items
            .bodies
            .iter()
            .take(question.max_items)
            .map(|body| Request { headers: &items.headers, body, ..whole })
            .collect(),
        _ => vec![whole],
    };
    notes.extend(unreadable_json(messages[0].body));
    let fields = router.fields(messages[0]);
    match fields.idempotency_key() {
        Ok(key) => notes.extend(key.map(|key| format!("the idempotency key is {key:?}"))),
        Err(failure) => notes.push(format!("the message has no idempotency key: {failure}")),
    }
    let mut by_message = vec![router.explain(&fields, allowance)?];
    for &message in &messages[1..] {
        by_message.push(router.explain(&router.fields(message), allowance)?);
    }
    if let Some(Ok(items)) = &items {
        notes.extend(describe_items(&items.bodies, &by_message, destinations));
    }

    let envelopes =
        Vec::from_iter(messages.iter().zip(0..).map(|(message, number)| envelope_of(message, method, number)));
    let mut verdicts = Vec::new();
    let (mut matching, mut undecided) = (0, 0);
    for (position, destination) in destinations.iter().enumerate() {
        let of_each = || by_message.iter().map(|verdicts| &verdicts[position]);
        // Of a request's items, the first that matches stands for all.
        let telling = of_each()
            .find(|verdict| verdict.matches())
            .or_else(|| of_each().find(|verdict| verdict.undecided.is_some()));
        let telling = telling.unwrap_or(&by_message[0][position]);
        let mut verdict = describe(settings, destination, Origin::of(sender), telling);
        verdict.failures.extend(of_each().flat_map(|verdict| &verdict.failed).map(ToString::to_string));
        undecided += usize::from(telling.undecided.is_some());
        matching += usize::from(telling.matches());
        if matching <= max_requests {
            let matched = envelopes.iter().zip(of_each()).filter(|(_, verdict)| verdict.matches());
            let matched = Vec::from_iter(matched.map(|(envelope, _)| envelope));
            notes.extend(add_request(&mut verdict, destination, &matched, posted));
        }
        verdict.failures.dedup();
        verdict.failures.truncate(MAX_FAILURES);
        verdicts.push(verdict);
    }
    let item_count = items.as_ref().map(|items| {
        items.as_ref().map(|items| items.bodies.len()).map_err(|error| format!("it cannot be split: {error}"))
    });
    Ok(Explanation {
        company: fields.company().unwrap_or_default().map(String::from),
        application: fields.application().unwrap_or_default().map(String::from),
        notes,
        destinations: verdicts,
        ..outcome(&question, &arrival, item_count, matching, undecided)
    })
}

/// Adds the first request that a destination would get for the `matched` messages. Returns a note if a batch lacks some.
fn add_request(
    verdict: &mut RouteVerdict,
    destination: &DestinationConfig,
    matched: &[&Envelope],
    body: &[u8],
) -> Option<String> {
    let (first, others) = matched.split_first()?;
    let mut failures = Vec::new();
    match preview(destination, first, others.iter().copied()) {
        Ok(request) => {
            let withheld = withheld(destination, &first.headers());
            verdict.request = Some(PlannedRequest { withheld, ..planned(&request, body) });
            failures = request.failures;
        }
        Err(error) => verdict.request_error = Some(error.to_string()),
    }
    if destination.batch.is_none() {
        failures.extend(others.iter().filter_map(|other| preview(destination, other, std::iter::empty()).err()));
    }
    verdict.failures.extend(verdict.request_error.clone().into_iter().chain(failures.iter().map(ToString::to_string)));
    let (id, count, first) = (&destination.id, failures.len(), failures.first()?);
    Some(match destination.batch {
        Some(_) => format!("the batch for {id} leaves out {count} of the items, which would fail: {first}"),
        None => format!("{count} of the later items would fail for {id}: {first}"),
    })
}

/// The `number`th message of a request. Its id and its time are fixed, so that an explanation is the same each time.
fn envelope_of(
    &Request { headers, target, sender, body, .. }: &Request<'_>,
    method: &Method,
    number: u128,
) -> Envelope {
    let (id, accepted) = (uuid::Uuid::from_u128(FIRST_ID + number), ACCEPTED_AT);
    let mut envelope = Envelope::new(&Message { id, accepted, sender, idempotency_key: "", target, headers, body });
    envelope.method = method.clone();
    envelope
}

/// A line on the items of a request that is split, and one for each of the first.
fn describe_items(
    bodies: &[impl AsRef<[u8]>],
    verdicts: &[Vec<Verdict>],
    destinations: &[Arc<DestinationConfig>],
) -> Vec<String> {
    let count = bodies.len();
    let tried = verdicts.len();
    let tried = if count > tried { format!(", of which the first {tried} are tried here") } else { String::new() };
    let mut lines =
        vec![format!("the request is split into {count} message{}{tried}", if count == 1 { "" } else { "s" })];
    for (number, (body, verdicts)) in (1..=MAX_ITEMS_LISTED).zip(bodies.iter().zip(verdicts)) {
        let matching = destinations.iter().zip(verdicts).filter(|(_, verdict)| verdict.matches());
        let ids = Vec::from_iter(matching.map(|(destination, _)| destination.id.as_str())).join(", ");
        let text = String::from_utf8_lossy(body.as_ref());
        let ids = if ids.is_empty() { "no destination".into() } else { shorten(&ids, 200) };
        lines.push(format!("item {number} goes to {ids}: {}", printable(&shorten(&text, 100))));
    }
    lines
}

/// Each stored header that a destination does not get, and why.
fn withheld(destination: &DestinationConfig, headers: &HeaderMap) -> Vec<(String, String)> {
    let in_batch = |name: HeaderName| {
        destination.batch.as_ref().filter(|_| name != CONTENT_TYPE).map(|_| "a batch has none of the senders' headers")
    };
    let with_reason = |name: &HeaderName| {
        let reason = destination.forwarding.why_withheld(name).or(in_batch(name.clone()))?;
        Some((name.to_string(), reason.into()))
    };
    headers.keys().filter_map(with_reason).collect()
}

fn planned(request: &Preview, senders_body: &[u8]) -> PlannedRequest {
    let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut headers: Vec<_> =
        request.headers.iter().map(|(name, value)| (name.to_string(), as_text(value.as_bytes()))).collect();
    headers.sort_by(|(name, _), (other, _)| name.cmp(other));
    PlannedRequest {
        withheld: Vec::new(),
        method: request.method.to_string(),
        url: request.url.clone(),
        headers,
        size: request.body.len() as u64,
        body: (request.body != senders_body).then(|| as_text(&request.body)),
    }
}

fn unreadable_json(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok().filter(|text| text.trim_start().starts_with(['{', '[']))?;
    let error = serde_json::from_str::<serde::de::IgnoredAny>(text).err()?;
    Some(format!("the body is not valid JSON, so it has no fields: {error}"))
}

/// What would really happen, given how many filters match and how many cannot decide.
fn outcome(
    question: &Question<'_>,
    arrival: &Arrival<'_>,
    item_count: Option<Result<usize, String>>,
    matching: usize,
    undecided: usize,
) -> Explanation {
    let Question { settings, destinations, method, body, body_limit, .. } = question;
    let is_too_large = body.is_some_and(|body| body.len() as u64 > *body_limit);
    let too_large = || refuse(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {}", size::format(*body_limit)));
    let unsplit = item_count.clone().and_then(|count| refuse(StatusCode::BAD_REQUEST, count.err()?));
    let closed = question.closed.and_then(|cause| refuse(StatusCode::SERVICE_UNAVAILABLE, cause));
    if let Some(Refusal { status, cause }) =
        closed.or(arrival.refusal.clone()).or(too_large().filter(|_| is_too_large)).or(unsplit)
    {
        let outcome = format!("the request would be refused with {}: {cause}", status.as_u16());
        return Explanation { outcome, refused_with: Some(status.as_u16()), ..Explanation::default() };
    }

    let response = arrival.sender.map(|sender| &sender.response).or(settings.response.as_ref());
    let status = response.map_or(StatusCode::ACCEPTED, |response| response.status).as_u16();
    let answer = match arrival.sender {
        None if Origin::of(question.sender) == Origin::Hub => "it is an event of the hub's own".into(),
        None => format!("it would get {status}"),
        Some(sender) if matches!(sender.verification, Verification::None) => {
            format!("the sender is {}, and it would get {status}", sender.name)
        }
        Some(sender) => format!("the sender is {}, and with a valid proof it would get {status}", sender.name),
    };
    let is_empty =
        body.is_some_and(<[u8]>::is_empty) && method == Method::POST && !is_binary_cloud_event(&arrival.headers);
    let rounds = settings.hub_name.as_ref().map_or(0, |name| waystation_ingest::via::rounds(&arrival.headers, name));
    let is_discarded_as_empty = is_empty && settings.discard_empty_messages;
    let is_in_loop = rounds > settings.loop_limit as usize;
    let has_nowhere_to_go = destinations.iter().all(|destination| destination.origin == Origin::Hub);
    let is_event = Origin::of(question.sender) == Origin::Hub;
    let has_no_items = item_count == Some(Ok(0));
    let not_routed = if has_no_items {
        "the request has no items, so there would be no message"
    } else if is_discarded_as_empty {
        "the body is empty, so the message would be discarded (discardEmptyMessages)"
    } else if is_in_loop {
        "Via names this hub too often, so the message would be discarded (loopLimit)"
    } else if !is_event && (has_nowhere_to_go || !settings.dispatch_from_endpoint) {
        "the message would be held in the endpoint queue, and routed when it is released"
    } else {
        let plural = if destinations.len() == 1 { "" } else { "s" };
        let mut outcome = format!("{answer}; {matching} of {} destination{plural} would get it", destinations.len());
        if undecided > 0 {
            outcome += &format!(", and {undecided} cannot decide");
        }
        return Explanation { outcome, routed: true, ..Explanation::default() };
    };
    let discarded = has_no_items || is_discarded_as_empty || is_in_loop;
    Explanation { outcome: format!("{answer}, but {not_routed}"), discarded, ..Explanation::default() }
}

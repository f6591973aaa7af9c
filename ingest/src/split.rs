//! Storing a request as one message for each of its items.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, HeaderValue};
use waystation_cluster::{Config, Hold};
use waystation_routing::{Incoming, Items, Split};

use crate::answer::{Accepted, Refused, Taken};
use crate::body::Charge;
use crate::store::{Prepared, Storing};
use crate::{history, metrics};

/// The most copies that one request has under way, unless one item has more.
const WAVE: usize = 128;
/// The headers by which receivers commonly spot a repeat.
const ID_HEADERS: [&str; 5] = ["idempotency-key", "x-idempotency-key", "webhook-id", "svix-id", "ce-id"];

/// Answers only when every item is stored. After a refusal, the first items may have been.
pub(crate) async fn store(
    storing: &Storing<'_>,
    how: &Split,
    whole: Incoming<'_>,
    charge: &mut Charge<'_>,
) -> Result<Taken, Refused> {
    let Storing { config, member, .. } = *storing;
    let Items { headers, bodies } = waystation_routing::split(how, whole).await?;
    charge.raise_to(whole.body.len() + bodies.iter().map(Bytes::len).sum::<usize>())?;
    // An item of a compressed body can be larger than that body.
    let limit = Config::body_limit(&config.settings, member.nats());
    if bodies.iter().any(|body| body.len() as u64 > limit) {
        return Err(Refused::BodyTooLarge(limit));
    }
    let request = SplitRequest::new(storing, how, whole, &headers).await;

    // The request is admitted once, by its first wave, so that this limit never refuses it halfway.
    let mut items = bodies.iter().enumerate();
    let mut first_wave = Vec::new();
    let mut copies = 0;
    while copies < WAVE
        && let Some((position, body)) = items.next()
    {
        let message = request.prepare_item(position, body).await?;
        copies += message.routed.copies.len().max(1);
        first_wave.push(message);
    }
    let Some(id) = first_wave.first().map(|message| message.envelope.id) else {
        let id = history::discarded(member, whole, Accepted::Empty);
        return Ok(Taken { id, accepted: Accepted::Empty, messages: Some(0) });
    };
    let _admission = storing.admit(whole.sender, copies)?;

    let mut waves = Waves { storing, wave: Vec::new(), copies: 0, keys: HashSet::new(), outcome: None };
    for message in first_wave {
        waves.add(message).await?;
    }
    for (position, body) in items {
        waves.add(request.prepare_item(position, body).await?).await?;
    }
    waves.flush().await?;
    Ok(Taken { id, accepted: waves.outcome.unwrap_or(Accepted::Empty), messages: Some(bodies.len()) })
}

/// What the items of one request share.
struct SplitRequest<'a> {
    storing: &'a Storing<'a>,
    /// An item, but for its body.
    head: Incoming<'a>,
    /// The idempotency key that is found in every item, since it needs no body.
    key_in_head: Option<String>,
    /// The key of the request as it came. It stands in for an item that has none of its own.
    key_of_whole: Option<String>,
}

impl<'a> SplitRequest<'a> {
    async fn new(storing: &'a Storing<'a>, how: &Split, whole: Incoming<'a>, item_headers: &'a HeaderMap) -> Self {
        static NO_BODY: Bytes = Bytes::new();
        let head = Incoming { headers: item_headers, body: &NO_BODY, ..whole };
        // Lines have nothing around them that could hold a key.
        let around_items = if *how == Split::Lines { Incoming { body: &NO_BODY, ..whole } } else { whole };
        let key_in_head = storing.config.idempotency_key(head).await;
        let key_of_whole = storing.config.idempotency_key(around_items).await;
        Self { storing, head, key_in_head, key_of_whole }
    }

    async fn prepare_item(&self, position: usize, body: &Bytes) -> Result<Prepared, Refused> {
        let item = Incoming { body, ..self.head };
        let mut routed = self.storing.config.route(item).await.or(Err(Refused::Overloaded))?;
        let has_own_key = routed.idempotency_key.is_some() && routed.idempotency_key != self.key_in_head;
        if !has_own_key {
            routed.idempotency_key = self.key_of_whole.clone().or(routed.idempotency_key);
        }
        let headers = self.headers_of_item(position);
        self.storing.prepare(Incoming { headers: &headers, ..item }, routed, (!has_own_key).then_some(position))
    }

    /// Each header that names the whole request has the item's position added, or a receiver would take all items for
    /// repeats of the first.
    fn headers_of_item(&self, position: usize) -> Cow<'a, HeaderMap> {
        let Incoming { headers, sender, .. } = self.head;
        let key_sources = self.storing.config.settings.idempotency_key_of(sender);
        let mut own = Cow::Borrowed(headers);
        for (name, value) in headers {
            let holds_the_key = self.key_in_head.as_ref().is_some_and(|key| value == key)
                && key_sources.iter().any(|source| source.names_header(name));
            if holds_the_key || ID_HEADERS.contains(&name.as_str()) {
                let numbered = [value.as_bytes(), format!("-{position}").as_bytes()].concat();
                own.to_mut().insert(name, HeaderValue::from_bytes(&numbered).expect("digits are valid in a header"));
            }
        }
        own
    }
}

/// Stores items side by side, but one after another where their order matters.
struct Waves<'a> {
    storing: &'a Storing<'a>,
    wave: Vec<Prepared>,
    copies: usize,
    /// The wave's ordering keys, each with its destination's address in memory.
    keys: HashSet<(usize, u128)>,
    /// What has become of the items so far.
    outcome: Option<Accepted>,
}

impl Waves<'_> {
    async fn add(&mut self, message: Prepared) -> Result<(), Refused> {
        let copies = &message.routed.copies;
        let keys = Vec::from_iter(copies.iter().filter_map(|copy| Some((Arc::as_ptr(&copy.target).addr(), copy.key?))));
        // A held message has no keys until it is released.
        let must_follow = self.storing.config.hold == Hold::On || keys.iter().any(|key| self.keys.contains(key));
        if must_follow || self.copies + copies.len() >= WAVE {
            self.flush().await?;
        }
        self.copies += copies.len().max(1);
        self.keys.extend(keys);
        self.wave.push(message);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Refused> {
        let stored = join_all(self.wave.iter().map(|message| self.storing.store(message))).await;
        for &accepted in stored.iter().flatten() {
            metrics::count_message(accepted.result());
            self.outcome = Some(self.outcome.map_or(accepted, |earlier| earlier.and(accepted)));
        }
        self.wave.clear();
        self.keys.clear();
        self.copies = 0;
        // Items that match nothing never wait for NATS, and must not keep the thread.
        tokio::task::yield_now().await;
        stored.into_iter().try_for_each(|stored| stored.map(drop))
    }
}

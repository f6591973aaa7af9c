//! A message as it is stored. All numbers are big-endian.
//!
//! | Bytes | Version 1 |
//! |---|---|
//! | 1 | the version |
//! | 16, 8 | the message id, and when it was accepted |
//! | 4 + n, five times | sender, idempotency key, path and query, headers, body |
//! | 1 + 4 + n, any number | sections, each with a tag |
//!
//! The headers are names and values in turn, each with a length of 4 bytes before it.
//!
//! A section with an unknown tag below 128 is kept as it is, through every move. One with an unknown tag from 128 up
//! changes what the message means, so the envelope counts as unreadable. No pod may write such a section while
//! older ones are live.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use uuid::Uuid;

use crate::attempts::{AttemptLog, DeadReason};
use crate::story_key::StoryKey;
use crate::text::clip;
use crate::time::Timestamp;

const VERSION: u8 = 1;
const KEY_SECTION: u8 = 1;
const ATTEMPT_LOG_SECTION: u8 = 2;
const UNFILTERED_SECTION: u8 = 3;
const METHOD_SECTION: u8 = 4;
const RESENT_SECTION: u8 = 5;
const REQUEUED_SECTION: u8 = 6;
const FIRST_REQUIRED_SECTION: u8 = 128;
/// A section's tag and length.
const SECTION_HEAD: usize = 1 + 4;
/// The version, the id, the time and the five lengths.
const FIXED_SIZE: usize = 1 + 16 + 8 + 5 * 4;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 256;
/// At most what JetStream's record, subject and headers add to a message.
pub const RECORD_OVERHEAD: u64 = 256;

/// What a sender posted.
pub struct Message<'a> {
    /// The id that the sender is told, and that every destination gets.
    pub id: Uuid,
    /// When ingest took it.
    pub accepted: Timestamp,
    /// The sender's name, which is empty when ingest is open to all.
    pub sender: &'a str,
    /// The sender's own key for it, which is empty if there is none.
    pub idempotency_key: &'a str,
    /// The path and query that it was posted to.
    pub target: &'a str,
    /// The headers to pass on.
    pub headers: &'a HeaderMap,
    /// The body, as it arrived.
    pub body: &'a [u8],
}

/// One destination's copy of a message. A clone shares the bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    /// The message's id.
    pub id: Uuid,
    /// When ingest took it.
    pub accepted: Timestamp,
    /// The method that the sender used. Only one that is not `POST` is stored.
    pub method: Method,
    /// The hash of its ordering key.
    pub key: Option<u128>,
    /// What has been tried, if anything.
    pub attempt_log: Option<AttemptLog>,
    /// The destination's filter has not matched this copy yet, and has to be run before delivery.
    pub unfiltered: bool,
    /// The id that the sender was told, if this copy was queued by `resend`.
    pub resent: Option<Uuid>,
    /// When a replay or a resend last queued this copy.
    pub requeued: Option<Timestamp>,
    /// All but the sections. Every copy shares these bytes.
    base: Bytes,
    /// Where each [`Field`] is in `base`.
    parts: [Range<usize>; 5],
    /// The sections that a later version wrote, as they were stored.
    unknown_sections: Vec<u8>,
}

/// What tells a copy from a destination's other copies, wherever it moves. The id is not enough, since an idempotency
/// key gives the same id again, and so does a resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CopyIdentity {
    id: Uuid,
    accepted: Timestamp,
    /// Release 0.2 marked a resent copy, and gave it no time.
    is_resent: bool,
    requeued: Option<Timestamp>,
}

impl From<&Envelope> for CopyIdentity {
    fn from(envelope: &Envelope) -> Self {
        let Envelope { id, accepted, resent, requeued, .. } = *envelope;
        Self { id, accepted, is_resent: resent.is_some(), requeued }
    }
}

/// The parts of a message, in the order in which they are stored.
#[derive(Clone, Copy)]
enum Field {
    Sender,
    IdempotencyKey,
    Target,
    Headers,
    Body,
}

impl Envelope {
    /// Room for all of a stored message but its body: the request's head, what the hub adds, and NATS's headers.
    pub const OVERHEAD: u64 = 128 << 10;

    /// Writes a new message.
    pub fn new(message: &Message<'_>) -> Self {
        let Message { id, accepted, sender, target, headers, body, .. } = *message;
        let key = clip(message.idempotency_key, MAX_IDEMPOTENCY_KEY_BYTES);
        let headers_size: usize = headers.iter().map(|(name, value)| 4 + name.as_str().len() + 4 + value.len()).sum();
        let size = FIXED_SIZE + sender.len() + key.len() + target.len() + headers_size + body.len();
        let mut out = Vec::with_capacity(size);
        out.put_u8(VERSION);
        out.put_slice(id.as_bytes());
        out.put_u64(accepted.0);
        let sender_at = put(&mut out, sender.as_bytes());
        let key_at = put(&mut out, key.as_bytes());
        let target_at = put(&mut out, target.as_bytes());
        out.put_u32(headers_size as u32);
        let headers_at = out.len()..out.len() + headers_size;
        for (name, value) in headers {
            put(&mut out, name.as_ref());
            put(&mut out, value.as_bytes());
        }
        let body_at = put(&mut out, body);
        Self::without_sections(id, accepted, out.into(), [sender_at, key_at, target_at, headers_at, body_at])
    }

    fn without_sections(id: Uuid, accepted: Timestamp, base: Bytes, parts: [Range<usize>; 5]) -> Self {
        Self {
            id,
            accepted,
            method: Method::POST,
            key: None,
            attempt_log: None,
            unfiltered: false,
            resent: None,
            requeued: None,
            base,
            parts,
            unknown_sections: Vec::new(),
        }
    }

    /// Reads stored bytes. If they are no envelope they are wrapped in one, so that they can be kept as a dead letter.
    pub fn decode(stored: Bytes, stored_at: Timestamp) -> Self {
        Self::read(&stored).map(Self::unwrapped).unwrap_or_else(|| {
            let message = Message {
                id: Uuid::new_v4(),
                accepted: stored_at,
                sender: "",
                idempotency_key: "",
                target: "",
                headers: &HeaderMap::new(),
                body: &stored,
            };
            let excerpt = "the stored bytes are not a message that this version can read".into();
            Self {
                attempt_log: Some(AttemptLog { dead_reason: DeadReason::Unreadable, excerpt, ..AttemptLog::default() }),
                ..Self::new(&message)
            }
        })
    }

    /// Release 0.2 wraps a copy whose filter has failed, since it cannot read one. This returns that copy.
    fn unwrapped(self) -> Self {
        let inner = (self.dead_reason() == DeadReason::Unreadable).then(|| Self::read(&self.body())).flatten();
        inner.filter(|inner| inner.dead_reason() == DeadReason::FilterFailed).unwrap_or(self)
    }

    fn read(stored: &Bytes) -> Option<Self> {
        let mut rest = stored.strip_prefix(&[VERSION])?;
        let id = Uuid::from_u128(rest.try_get_u128().ok()?);
        let accepted = Timestamp(rest.try_get_u64().ok()?);
        let mut parts: [Range<usize>; 5] = Default::default();
        for part in &mut parts {
            let length = take(&mut rest)?.len();
            let end = stored.len() - rest.len();
            *part = end - length..end;
        }
        let base = stored.slice(..stored.len() - rest.len());
        let mut envelope = Self::without_sections(id, accepted, base, parts);
        while let Ok(tag) = rest.try_get_u8() {
            let mut section = take(&mut rest)?;
            match tag {
                KEY_SECTION => envelope.key = Some(section.try_get_u128().ok()?),
                ATTEMPT_LOG_SECTION => envelope.attempt_log = Some(AttemptLog::read(section)?),
                UNFILTERED_SECTION => envelope.unfiltered = true,
                METHOD_SECTION => envelope.method = Method::from_bytes(section).ok()?,
                RESENT_SECTION => envelope.resent = Some(Uuid::from_u128(section.try_get_u128().ok()?)),
                REQUEUED_SECTION => envelope.requeued = Some(Timestamp(section.try_get_u64().ok()?)),
                FIRST_REQUIRED_SECTION.. => return None,
                _ => put_section(&mut envelope.unknown_sections, tag, section),
            }
        }
        // A copy that has been sent and rejected has matched, although release 0.2 left it `unfiltered`.
        if envelope.attempt_log.as_ref().is_some_and(|attempt_log| attempt_log.attempts > 0 && attempt_log.errors > 0) {
            envelope.unfiltered = false;
        }
        Some(envelope)
    }

    /// How many of an encoded envelope's last bytes are its sections.
    pub fn section_bytes(stored: &Bytes) -> usize {
        Self::read(stored).map_or(0, |envelope| stored.len() - envelope.base.len())
    }

    /// The bytes to store.
    pub fn encode(&self) -> Bytes {
        if self.size() == self.base.len() {
            return self.base.clone();
        }
        let mut out = Vec::with_capacity(self.size());
        out.put_slice(&self.base);
        if let Some(key) = self.key {
            put_section(&mut out, KEY_SECTION, &key.to_be_bytes());
        }
        if let Some(attempt_log) = &self.attempt_log {
            out.put_u8(ATTEMPT_LOG_SECTION);
            out.put_u32(AttemptLog::SIZE as u32);
            attempt_log.write(&mut out);
        }
        if self.unfiltered {
            put_section(&mut out, UNFILTERED_SECTION, &[]);
        }
        if self.method != Method::POST {
            put_section(&mut out, METHOD_SECTION, self.method.as_str().as_bytes());
        }
        if let Some(original) = self.resent {
            put_section(&mut out, RESENT_SECTION, original.as_bytes());
        }
        if let Some(requeued) = self.requeued {
            put_section(&mut out, REQUEUED_SECTION, &requeued.0.to_be_bytes());
        }
        out.put_slice(&self.unknown_sections);
        out.into()
    }

    /// The length of [`Self::encode`]'s result.
    pub fn size(&self) -> usize {
        let key = self.key.map_or(0, |_| SECTION_HEAD + size_of::<u128>());
        let attempt_log = self.attempt_log.as_ref().map_or(0, |_| SECTION_HEAD + AttemptLog::SIZE);
        let unfiltered = if self.unfiltered { SECTION_HEAD } else { 0 };
        let method = if self.method == Method::POST { 0 } else { SECTION_HEAD + self.method.as_str().len() };
        let resent = self.resent.map_or(0, |_| SECTION_HEAD + size_of::<Uuid>());
        let requeued = self.requeued.map_or(0, |_| SECTION_HEAD + size_of::<u64>());
        self.base.len() + method + resent + requeued + key + attempt_log + unfiltered + self.unknown_sections.len()
    }

    /// At most what it takes in a stream.
    pub fn stored_size(&self) -> u64 {
        self.size() as u64 + RECORD_OVERHEAD
    }

    /// The time from which `maxAge` counts.
    pub fn age_counts_from(&self) -> Timestamp {
        self.requeued.unwrap_or(self.accepted)
    }

    /// What history files this copy's entries under.
    pub fn story_key(&self) -> StoryKey {
        StoryKey { accepted: self.accepted, id: self.resent.unwrap_or(self.id) }
    }

    /// A copy for `resend` to queue, under `new_id` if there is one.
    #[must_use]
    pub fn resent_as(&self, new_id: Option<Uuid>) -> Self {
        let mut copy = Self { resent: Some(self.id), ..self.clone() };
        if let Some(id) = new_id {
            let (version, rest) = self.base.split_at(1);
            copy.base = [version, id.as_bytes(), &rest[size_of::<Uuid>()..]].concat().into();
            copy.id = id;
        }
        copy
    }

    /// Whether it is a dead letter, and why.
    pub fn dead_reason(&self) -> DeadReason {
        self.attempt_log.as_ref().map_or(DeadReason::Waiting, |log| log.dead_reason)
    }

    fn range(&self, part: Field) -> Range<usize> {
        self.parts[part as usize].clone()
    }

    fn text(&self, part: Field) -> &str {
        str::from_utf8(&self.base[self.range(part)]).unwrap_or_default()
    }

    /// The sender's name, which is empty if ingest was open to all.
    pub fn sender(&self) -> &str {
        self.text(Field::Sender)
    }

    /// The start of the idempotency key, which is empty if the message had none.
    pub fn idempotency_key(&self) -> &str {
        self.text(Field::IdempotencyKey)
    }

    /// The path and query that it was posted to.
    pub fn target(&self) -> &str {
        self.text(Field::Target)
    }

    /// The headers to pass on.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(12);
        let mut rest = &self.base[self.range(Field::Headers)];
        while let Some((name, value)) = take(&mut rest).zip(take(&mut rest)) {
            let value = HeaderValue::from_maybe_shared(self.base.slice_ref(value));
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), value) {
                _ = headers.try_append(name, value);
            }
        }
        headers
    }

    /// How many bytes the body has.
    pub fn body_len(&self) -> usize {
        self.range(Field::Body).len()
    }

    /// The body, as it arrived.
    pub fn body(&self) -> Bytes {
        self.base.slice(self.range(Field::Body))
    }
}

/// Writes a length and that many bytes, and returns where the bytes are.
pub(crate) fn put(out: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
    out.len() - bytes.len()..out.len()
}

fn put_section(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.put_u8(tag);
    put(out, bytes);
}

/// Reads what [`put`] wrote.
pub(crate) fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sample(body: &[u8]) -> Envelope {
        let mut headers = HeaderMap::new();
        headers.append("x-a", HeaderValue::from_static("1"));
        headers.append("x-a", HeaderValue::from_bytes(b"\xff").unwrap());
        Envelope::new(&Message {
            id: Uuid::from_u128(7),
            accepted: Timestamp(9),
            sender: "s",
            idempotency_key: "k",
            target: "/p",
            headers: &headers,
            body,
        })
    }

    /// These bytes are what releases have stored. They must stay readable, so never edit them.
    #[test]
    fn version_1_opens_whole() {
        let stored = format!(
            "01 00000000000000000000000000000007 0000000000000009 0000000173 000000016b 000000022f70 \
             00000018 00000003782d61 0000000131 00000003782d61 00000001ff 0000000200ff \
             01 00000010 00000000000000000000000000000005 \
             02 0000011b 00000003 00000002 000000000000000a 000000000000000b 01f4 01 6e6f{}",
            "00".repeat(254)
        );
        let stored = Bytes::from(hex::decode(stored.replace(' ', "")).unwrap());
        let envelope = Envelope::decode(stored.clone(), Timestamp(0));
        let attempt_log = AttemptLog {
            attempts: 3,
            errors: 2,
            first_error: Timestamp(10),
            last_attempt: Timestamp(11),
            status: Some(500),
            dead_reason: DeadReason::GaveUp,
            excerpt: "no".into(),
        };
        assert_eq!(envelope, Envelope { key: Some(5), attempt_log: Some(attempt_log), ..sample(b"\x00\xff") });
        assert_eq!((envelope.sender(), envelope.idempotency_key(), envelope.target()), ("s", "k", "/p"));
        assert_eq!(
            envelope.headers().get_all("x-a").iter().map(HeaderValue::as_bytes).collect::<Vec<_>>(),
            [b"1", b"\xff"]
        );
        assert_eq!((envelope.size(), envelope.encode()), (stored.len(), stored));
    }

    #[test]
    fn an_unknown_section_survives_a_move() {
        let section = [99, 0, 0, 0, 1, 7];
        let stored = [&sample(b"b").encode()[..], &section].concat();
        let mut envelope = Envelope::decode(stored.into(), Timestamp(0));
        assert_eq!(envelope.body(), "b");
        envelope.attempt_log = Some(AttemptLog::default());
        assert!(envelope.encode().ends_with(&section));
        assert_eq!(envelope.encode().len(), envelope.size());
    }

    #[test]
    fn an_unknown_section_that_is_required_makes_the_message_unreadable() {
        let stored = Bytes::from([&sample(b"b").encode()[..], &[200, 0, 0, 0, 0]].concat());
        let envelope = Envelope::decode(stored.clone(), Timestamp(0));
        assert_eq!(envelope.dead_reason(), DeadReason::Unreadable);
        assert_eq!(envelope.body(), stored);
    }

    #[test]
    fn a_rejected_copy_is_not_filtered_again_unless_it_was_never_sent() {
        for (attempts, unfiltered) in [(1, false), (0, true)] {
            let attempt_log = Some(AttemptLog { attempts, errors: 1, ..AttemptLog::default() });
            let stored = Envelope { attempt_log, unfiltered: true, ..sample(b"b") }.encode();
            assert_eq!(Envelope::decode(stored, Timestamp(0)).unfiltered, unfiltered);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_stored_is_read_back(body: Vec<u8>, key: Option<u128>, unfiltered: bool, excerpt in "\\PC{0,60}") {
            let attempt_log = Some(AttemptLog { excerpt, ..AttemptLog::default() });
            let envelope = Envelope { key, attempt_log, unfiltered, ..sample(&body) };
            prop_assert_eq!(Envelope::decode(envelope.encode(), Timestamp(0)), envelope);
        }

        #[test]
        fn a_resent_copy_keeps_its_story(body: Vec<u8>, new_id: Option<u128>) {
            let copy = sample(&body).resent_as(new_id.map(Uuid::from_u128));
            let read = Envelope::decode(copy.encode(), Timestamp(0));
            prop_assert_eq!((read.story_key(), read.id.as_u128()), (sample(&body).story_key(), new_id.unwrap_or(7)));
            prop_assert_eq!(read, copy);
        }

        #[test]
        fn an_envelope_cut_short_is_kept_as_unreadable(body: Vec<u8>, cut: prop::sample::Index) {
            let whole = sample(&body).encode();
            let part = whole.slice(..cut.index(whole.len()));
            let envelope = Envelope::decode(part.clone(), Timestamp(0));
            prop_assert_eq!((envelope.dead_reason(), envelope.body()), (DeadReason::Unreadable, part));
        }
    }
}

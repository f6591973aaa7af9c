//! A message as it is stored. All numbers are big-endian.
//!
//! | Bytes | Version 1 |
//! |---|---|
//! | 1 | the version |
//! | 16, 8 | the message id, and when it was accepted |
//! | 4 + n, five times | sender, idempotency key, path and query, headers, body |
//! | 1 + 4 + n, any number | sections, each with a tag. A reader passes over tags that it does not know |
//!
//! The headers are names and values in turn, each with a length of 4 bytes before it.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;
use waystation_crds::text::clip;

use crate::Timestamp;

const VERSION: u8 = 1;
const KEY_SECTION: u8 = 1;
const HISTORY_SECTION: u8 = 2;
const LONGEST_IDEMPOTENCY_KEY: usize = 256;

/// What a sender posted.
pub struct Message<'a> {
    pub id: Uuid,
    pub accepted: Timestamp,
    pub sender: &'a str,
    pub idempotency_key: &'a str,
    pub target: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub id: Uuid,
    pub accepted: Timestamp,
    /// The hash of its ordering key.
    pub key: Option<u128>,
    pub history: Option<History>,
    /// All but the sections, which every copy shares.
    base: Bytes,
    parts: [Range<usize>; 5],
}

/// What has been tried.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub attempts: u32,
    pub errors: u32,
    pub first_error: Timestamp,
    pub last_attempt: Timestamp,
    pub status: Option<u16>,
    pub dead_reason: DeadReason,
    pub excerpt: String,
}

/// Why a message is a dead letter, if it is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeadReason {
    #[default]
    Waiting = 0,
    GaveUp = 1,
    Cancelled = 2,
    /// The stored bytes were not an envelope that this version reads. They are this one's body.
    Unreadable = 3,
}

impl DeadReason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::GaveUp => "gave_up",
            Self::Cancelled => "cancelled",
            Self::Unreadable => "unreadable",
        }
    }
}

impl History {
    /// The excerpt is padded to this, so that rescheduling a message never makes it larger.
    pub const EXCERPT: usize = 256;
    const SIZE: usize = 27 + Self::EXCERPT;

    fn write(&self, out: &mut Vec<u8>) {
        let excerpt = clip(&self.excerpt, Self::EXCERPT);
        out.put_u32(self.attempts);
        out.put_u32(self.errors);
        out.put_u64(self.first_error.0);
        out.put_u64(self.last_attempt.0);
        out.put_u16(self.status.unwrap_or(0));
        out.put_u8(self.dead_reason as u8);
        out.put_slice(excerpt.as_bytes());
        out.put_bytes(0, Self::EXCERPT - excerpt.len());
    }

    fn read(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            attempts: bytes.try_get_u32().ok()?,
            errors: bytes.try_get_u32().ok()?,
            first_error: Timestamp(bytes.try_get_u64().ok()?),
            last_attempt: Timestamp(bytes.try_get_u64().ok()?),
            status: Some(bytes.try_get_u16().ok()?).filter(|&status| status != 0),
            dead_reason: *[DeadReason::Waiting, DeadReason::GaveUp, DeadReason::Cancelled, DeadReason::Unreadable]
                .get(bytes.try_get_u8().ok()? as usize)?,
            excerpt: str::from_utf8(bytes.get(..Self::EXCERPT)?).ok()?.trim_end_matches('\0').into(),
        })
    }
}

impl Envelope {
    /// Room for all of a stored message but its body: the request's head, what the hub adds, and NATS's headers.
    pub const OVERHEAD: u64 = 128 << 10;

    pub fn new(message: &Message<'_>) -> Self {
        let Message { id, accepted, sender, target, headers, body, .. } = *message;
        let key = clip(message.idempotency_key, LONGEST_IDEMPOTENCY_KEY);
        let headers_size: usize = headers.iter().map(|(name, value)| 8 + name.as_str().len() + value.len()).sum();
        let mut out = Vec::with_capacity(45 + sender.len() + key.len() + target.len() + headers_size + body.len());
        out.put_u8(VERSION);
        out.put_slice(id.as_bytes());
        out.put_u64(accepted.0);
        let [sender, key, target] = [sender, key, target].map(|text| put(&mut out, text.as_bytes()));
        out.put_u32(headers_size as u32);
        let headers_at = out.len()..out.len() + headers_size;
        for (name, value) in headers {
            put(&mut out, name.as_ref());
            put(&mut out, value.as_bytes());
        }
        let parts = [sender, key, target, headers_at, put(&mut out, body)];
        Self { id, accepted, key: None, history: None, base: out.into(), parts }
    }

    /// Never fails: bytes that are no envelope are wrapped in one, so that they can be kept as a dead letter.
    pub fn decode(stored: Bytes, stored_at: Timestamp) -> Self {
        Self::read(&stored).unwrap_or_else(|| {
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
                history: Some(History { dead_reason: DeadReason::Unreadable, excerpt, ..History::default() }),
                ..Self::new(&message)
            }
        })
    }

    fn read(stored: &Bytes) -> Option<Self> {
        let mut rest = stored.strip_prefix(&[VERSION])?;
        let (id, accepted) = (Uuid::from_u128(rest.try_get_u128().ok()?), Timestamp(rest.try_get_u64().ok()?));
        let mut parts: [Range<usize>; 5] = Default::default();
        for part in &mut parts {
            let length = take(&mut rest)?.len();
            *part = stored.len() - rest.len() - length..stored.len() - rest.len();
        }
        let mut envelope = Self { id, accepted, key: None, history: None, base: stored.slice(..parts[4].end), parts };
        while let Ok(tag) = rest.try_get_u8() {
            let mut section = take(&mut rest)?;
            match tag {
                KEY_SECTION => envelope.key = Some(section.try_get_u128().ok()?),
                HISTORY_SECTION => envelope.history = Some(History::read(section)?),
                _ => {}
            }
        }
        Some(envelope)
    }

    pub fn encode(&self) -> Bytes {
        if self.key.is_none() && self.history.is_none() {
            return self.base.clone();
        }
        let mut out = Vec::with_capacity(self.size());
        out.put_slice(&self.base);
        if let Some(key) = self.key {
            out.put_u8(KEY_SECTION);
            put(&mut out, &key.to_be_bytes());
        }
        if let Some(history) = &self.history {
            out.put_u8(HISTORY_SECTION);
            out.put_u32(History::SIZE as u32);
            history.write(&mut out);
        }
        out.into()
    }

    /// The length of [`Self::encode`]'s result.
    pub fn size(&self) -> usize {
        self.base.len() + self.key.map_or(0, |_| 21) + self.history.as_ref().map_or(0, |_| 5 + History::SIZE)
    }

    /// At most what it takes in a stream, with JetStream's record, subject and headers.
    pub fn stored_size(&self) -> u64 {
        self.size() as u64 + 256
    }

    pub fn dead_reason(&self) -> DeadReason {
        self.history.as_ref().map_or(DeadReason::Waiting, |history| history.dead_reason)
    }

    fn text(&self, part: usize) -> &str {
        str::from_utf8(&self.base[self.parts[part].clone()]).unwrap_or_default()
    }

    pub fn sender(&self) -> &str {
        self.text(0)
    }

    /// The start of the key, or nothing if the message had none.
    pub fn idempotency_key(&self) -> &str {
        self.text(1)
    }

    /// The path and query that it was posted to.
    pub fn target(&self) -> &str {
        self.text(2)
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(12);
        let mut rest = &self.base[self.parts[3].clone()];
        while let Some((name, value)) = take(&mut rest).zip(take(&mut rest)) {
            let value = HeaderValue::from_maybe_shared(self.base.slice_ref(value));
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), value) {
                _ = headers.try_append(name, value);
            }
        }
        headers
    }

    pub fn body(&self) -> Bytes {
        self.base.slice(self.parts[4].clone())
    }
}

fn put(out: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
    out.len() - bytes.len()..out.len()
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn sample(body: &[u8]) -> Envelope {
        let mut headers = HeaderMap::new();
        headers.append("x-a", HeaderValue::from_static("1"));
        headers.append("x-a", HeaderValue::from_bytes(b"\xff").unwrap());
        let (id, accepted) = (Uuid::from_u128(7), Timestamp(9));
        Envelope::new(&Message {
            id,
            accepted,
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
        let (first_error, last_attempt, excerpt) = (Timestamp(10), Timestamp(11), "no".into());
        let history = History {
            attempts: 3,
            errors: 2,
            first_error,
            last_attempt,
            status: Some(500),
            dead_reason: DeadReason::GaveUp,
            excerpt,
        };
        assert_eq!(envelope, Envelope { key: Some(5), history: Some(history), ..sample(b"\x00\xff") });
        assert_eq!((envelope.sender(), envelope.idempotency_key(), envelope.target()), ("s", "k", "/p"));
        assert_eq!(
            envelope.headers().get_all("x-a").iter().map(HeaderValue::as_bytes).collect::<Vec<_>>(),
            [b"1", b"\xff"]
        );
        assert_eq!((envelope.size(), envelope.encode()), (stored.len(), stored));
    }

    #[test]
    fn an_unknown_section_is_passed_over() {
        let stored = [&sample(b"b").encode()[..], &[99, 0, 0, 0, 1, 0]].concat();
        assert_eq!(Envelope::decode(stored.into(), Timestamp(0)), sample(b"b"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_stored_is_read_back(body: Vec<u8>, key: Option<u128>, excerpt in "\\PC{0,60}") {
            let envelope = Envelope { key, history: Some(History { excerpt, ..History::default() }), ..sample(&body) };
            prop_assert_eq!(Envelope::decode(envelope.encode(), Timestamp(0)), envelope);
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

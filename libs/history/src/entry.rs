//! History's entries as they are stored.
//!
//! History stores each message's arrival, and then each step of each of its copies, such as an attempt or a replay.
//! It also stores releases, purges, and who asked for each action.
//! A body is kept only with `history.bodies`, in a record of its own.
//!
//! A record is a version byte and then any number of *frames*. A frame is a length of 4 bytes, big-endian, and that
//! many bytes: here an [`Entry`] in the postcard format. Postcard stores no names, so the order of the fields and
//! variants in this file must never change. A reader passes over a frame that it cannot decode, so a later version may
//! add variants at the end of an enum.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use waystation_message::{Queue, StoryKey, Timestamp, clip};

pub(crate) const VERSION: u8 = 1;
const LENGTH_BYTES: usize = size_of::<u32>();

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// The message that it happened to.
    pub key: StoryKey,
    /// What happened.
    #[serde(borrow)]
    pub fact: Fact<'a>,
}

/// What an entry says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact<'a> {
    /// Ingest took the message.
    Arrived(#[serde(borrow)] Arrival<'a>),
    /// The message had been held, and was routed at this time. It has no more copies to store.
    Released(Timestamp, Routing<'a>),
    /// Something happened to one destination's copy.
    Copy {
        /// The destination's id.
        destination: &'a str,
        /// When it had happened, by NATS's clock.
        at: Timestamp,
        /// What happened.
        step: Step<'a>,
    },
    /// Queues were purged of all that had entered them by the time in the entry's key, which names no message.
    Purged {
        /// The destination's id, or [`waystation_message::ENDPOINT`].
        destination: &'a str,
        /// Which of its queues, each with the time at which its oldest message had been stored.
        queues: Vec<(Queue, Timestamp)>,
    },
    /// Some copies of a held message were stored at this time. It stays held for the others.
    PartlyReleased(Timestamp, Routing<'a>),
    /// Someone asked for a step of one destination's copy. With the key of a [`Self::Purged`], they asked for that.
    Asked {
        /// The destination's id.
        destination: &'a str,
        /// When they did, by NATS's clock.
        at: Timestamp,
        /// What they asked for.
        action: UserAction,
        /// Their name.
        user: &'a str,
    },
}

/// What a user can have done to a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UserAction {
    /// Queueing a dead letter again.
    Replay,
    /// Queueing it from history.
    Resend,
    /// Making it a dead letter.
    Cancel,
    /// Deleting it.
    Purge,
}

/// A message as ingest took it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrival<'a> {
    /// What ingest did with it.
    pub reception: Reception,
    /// The sender's name, which is empty when ingest is open to all.
    pub sender: &'a str,
    /// The start of the path. The query is left out, since it may hold a credential.
    pub path: &'a str,
    /// The start of the idempotency key, which is empty if there is none.
    pub idempotency_key: &'a str,
    /// The size of the body.
    pub size: u64,
    /// The name of each of `history.fields` that has a value, and the start of that value.
    pub fields: Vec<(&'a str, &'a str)>,
    /// Where it went.
    pub routing: Routing<'a>,
    /// Where its headers and body are, if they were kept. It must stay the last field.
    pub body: Option<BodyPlace>,
}

/// What ingest did with a message that it accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reception {
    /// It ran the filters, and stored a copy for each destination that matched.
    #[default]
    Routed,
    /// It stored nothing, since the idempotency key had been seen.
    Duplicate,
    /// It stored the message in the endpoint queue.
    Held,
    /// It discarded the message, which had no content.
    Empty,
    /// It discarded the message, which had passed this hub too often.
    Loop,
}

/// What the filters made of a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing<'a> {
    /// The id of each destination that matched, and what became of its copy.
    #[serde(borrow)]
    pub copies: Vec<(&'a str, Placement<'a>)>,
    /// The id of each destination that did not match because its filter failed, and the error.
    pub failures: Vec<(&'a str, &'a str)>,
}

/// What became of a new copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement<'a> {
    /// It was stored in the queue.
    Queued,
    /// The queue had had this idempotency key.
    Duplicate,
    /// It was dropped, for this reason.
    Dropped(&'a str),
}

/// The record that holds a message's headers and body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BodyPlace {
    /// The record's sequence.
    pub sequence: u64,
    /// The size of the whole record.
    pub record_bytes: u64,
}

/// Something that happened to a copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step<'a> {
    /// A request ended.
    Attempted(#[serde(borrow)] Attempt<'a>),
    /// It was stored in the retry queue, to be tried again.
    Rescheduled,
    /// It was stored in the retry queue, to wait behind its key's rejected message.
    Parked,
    /// It became a dead letter, for this reason.
    Dead(&'a str),
    /// It was removed undelivered, for this reason.
    Dropped(&'a str),
    /// It was a dead letter, and was queued again.
    Replayed,
    /// It was queued from history.
    Resent {
        /// When the `resend` began, which tells one from another.
        run: Timestamp,
        /// The id that it was sent under, if that is not its own.
        new_id: Option<Uuid>,
    },
}

/// A request, or several probes that ended alike.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt<'a> {
    /// How it ended.
    pub result: AttemptResult,
    /// The status of the answer, if one came.
    pub status: Option<u16>,
    /// How long the last request took.
    pub millis: u64,
    /// The start of the answer, or why none came. Credentials have been taken out.
    pub excerpt: &'a str,
    /// How many requests came before the last.
    pub earlier: u64,
    /// The time from the start of the first request to the start of the last.
    pub earlier_millis: u64,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptResult {
    /// The destination took the message.
    Success,
    /// The destination gave no answer, or said that it cannot take messages now.
    Offline,
    /// The destination rejected the message, or no request could be made of it.
    Error,
}

impl AttemptResult {
    /// The result's name in JSON.
    pub fn label(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Offline => "offline",
            Self::Error => "error",
        }
    }
}

impl<'a> Arrival<'a> {
    /// How much is kept of a path, and of a field's value.
    pub const MAX_TEXT_BYTES: usize = 256;

    /// The arrival of a message that has not been routed. `target` is the path and query that it was posted to.
    pub fn new(sender: &'a str, target: &'a str, size: usize) -> Self {
        let path = target.split_once('?').map_or(target, |(path, _query)| path);
        Self { sender, path: clip(path, Self::MAX_TEXT_BYTES), size: size as u64, ..Self::default() }
    }
}

impl<'a> Entry<'a> {
    /// Adds this entry's frame to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u32(0);
        *out = postcard::to_extend(self, std::mem::take(out)).expect("postcard can write every part of an entry");
        let length = (out.len() - start - LENGTH_BYTES) as u32;
        out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    pub(crate) fn read(frame: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(frame).ok()
    }

    pub(crate) fn arrival(&self) -> Option<&Arrival<'a>> {
        let Fact::Arrived(arrival) = &self.fact else { return None };
        Some(arrival)
    }
}

impl BodyPlace {
    /// The end of the frame of an arrival whose body is here.
    pub(crate) fn frame_end(self) -> Vec<u8> {
        postcard::to_extend(&Some(self), Vec::new()).expect("postcard can write two numbers")
    }
}

/// Adds an arrival's frame to `out`, with a [`BodyPlace::frame_end`] in place of its own. `written` is what
/// [`Entry::write`] made of the arrival while it had no body, so its last byte says that there is none.
pub(crate) fn put_with_body(out: &mut Vec<u8>, written: &[u8], end: &[u8]) {
    let start = &written[LENGTH_BYTES..written.len() - 1];
    out.put_u32((start.len() + end.len()) as u32);
    out.put_slice(start);
    out.put_slice(end);
}

pub(crate) fn put_frame(out: &mut Vec<u8>, frame: &[u8]) {
    out.put_u32(frame.len() as u32);
    out.put_slice(frame);
}

/// Reads the key of an entry, which is much cheaper than reading the rest.
pub(crate) fn key_of_frame(frame: &[u8]) -> Option<StoryKey> {
    postcard::from_bytes(frame).ok()
}

/// The frames that follow one another in `bytes`, up to the first that is cut short.
pub(crate) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = bytes.try_get_u32().ok()?;
        bytes.split_off(..length as usize)
    })
}

/// The frames of a stored record. One from a later version has none.
pub(crate) fn frames_of_record(record: &[u8]) -> impl Iterator<Item = &[u8]> {
    frames(record.strip_prefix(&[VERSION]).unwrap_or_default())
}

/// The entries of a stored record that this version can read.
pub fn entries(record: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    frames_of_record(record).filter_map(Entry::read)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::raw_story::RawStory;

    /// One entry of every kind, made of these values.
    fn samples(text: &str, number: u64) -> Vec<Entry<'_>> {
        let at = Timestamp(number);
        let placements = [Placement::Queued, Placement::Duplicate, Placement::Dropped(text)];
        let routing =
            Routing { copies: placements.map(|placement| (text, placement)).into(), failures: vec![(text, text)] };
        let arrival = Arrival {
            reception: Reception::Held,
            sender: text,
            path: "/p",
            idempotency_key: "k",
            size: number,
            fields: vec![("f", text)],
            routing: routing.clone(),
            body: Some(BodyPlace { sequence: number, record_bytes: 7 }),
        };
        let result = AttemptResult::Error;
        let attempt =
            Attempt { result, status: Some(500), millis: number, excerpt: text, earlier: 2, earlier_millis: 3 };
        let steps = [
            Step::Attempted(attempt),
            Step::Rescheduled,
            Step::Parked,
            Step::Dead(text),
            Step::Dropped(text),
            Step::Replayed,
            Step::Resent { run: at, new_id: Some(Uuid::max()) },
        ];
        let purged = Fact::Purged { destination: text, queues: Queue::ALL.map(|queue| (queue, at)).into() };
        let mut facts = vec![Fact::Arrived(arrival), Fact::Released(at, routing), purged];
        facts.push(Fact::PartlyReleased(at, Routing::default()));
        facts.extend(steps.map(|step| Fact::Copy { destination: text, at, step }));
        let key = StoryKey { accepted: at, id: Uuid::from_u128(number.into()) };
        facts.into_iter().map(|fact| Entry { key, fact }).collect()
    }

    fn record_of(entries: &[Entry<'_>]) -> Vec<u8> {
        let mut record = vec![VERSION];
        for entry in entries {
            entry.write(&mut record);
        }
        record
    }

    /// These bytes are what releases have stored. They must stay readable, so never edit them.
    #[test]
    fn version_1_opens_whole() {
        let facts = [
            "00 02 0161 022f70 016b 09 01 0166 0161 03 016100 016101 0161020161 01 0161 0161 01 09 07",
            "01 09 03 016100 016101 0161020161 01 0161 0161",
            "03 0161 03 0009 0109 0209",
            "04 09 00 00",
            "02 0161 09 00 02 01f403 09 0161 02 03",
            "02 0161 09 01",
            "02 0161 09 02",
            "02 0161 09 03 0161",
            "02 0161 09 04 0161",
            "02 0161 09 05",
            "02 0161 09 06 09 01 10ffffffffffffffffffffffffffffffff",
        ];
        let mut stored = vec![1];
        for fact in facts {
            let frame = format!("09 1000000000000000000000000000000009 {fact}");
            put_frame(&mut stored, &hex::decode(frame.replace(' ', "")).unwrap());
        }
        assert_eq!(entries(&stored).collect::<Vec<_>>(), samples("a", 9));
        assert_eq!(record_of(&samples("a", 9)), stored);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_stored_is_read_back(text: String, number: u64) {
            let written = samples(&text, number);
            let record = record_of(&written);
            prop_assert_eq!(entries(&record).collect::<Vec<_>>(), written);
        }

        #[test]
        fn a_body_can_be_added_to_a_written_arrival(text: String, number: u64) {
            let whole = samples(&text, number).remove(0);
            let mut arrival = whole.arrival().unwrap().clone();
            let place = arrival.body.take().unwrap();
            let without_body = record_of(&[Entry { key: whole.key, fact: Fact::Arrived(arrival) }]);
            let mut record = vec![VERSION];
            put_with_body(&mut record, &without_body[1..], &place.frame_end());
            prop_assert_eq!(record, record_of(&[whole]));
        }

        #[test]
        fn a_record_cut_short_gives_its_whole_entries(text: String, number: u64, cut: prop::sample::Index) {
            let written = samples(&text, number);
            let record = record_of(&written);
            let read: Vec<_> = entries(&record[..cut.index(record.len())]).collect();
            prop_assert!(read.len() < written.len() && written.starts_with(&read));
        }

        #[test]
        fn an_unknown_entry_hides_no_other(unknown: Vec<u8>, number: u64) {
            let written = samples("a", number);
            let mut record = vec![VERSION];
            put_frame(&mut record, &unknown);
            record.extend(&record_of(&written)[1..]);
            prop_assert!(entries(&record).collect::<Vec<_>>().ends_with(&written));
            let raw = RawStory::from_record(&record);
            prop_assert!(raw.read().arrival.is_some());
        }
    }
}

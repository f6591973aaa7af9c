//! What one stream holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use serde_json::{Value, json};

use super::consumer::Consumer;
use super::record::Record;
use super::wire::{ApiError, header, header_bytes, overlaps, rfc3339};

const DEFAULT_DUPLICATE_WINDOW: Duration = Duration::from_mins(2);
/// Why a record has left its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// A consumer of a work queue has acknowledged it.
    Acknowledged,
    /// It was deleted by its sequence.
    Deleted,
    /// A purge has covered it.
    Purged,
    /// The stream had reached a limit on size or age, or its subject has a later value.
    Limit,
    /// The whole stream was deleted.
    StreamDeleted,
}

/// A record has entered a stream, or has left it.
#[derive(Clone, Debug)]
pub struct Change {
    /// The stream's name.
    pub stream: Arc<str>,
    /// The record.
    pub record: Record,
    /// Why it has left. It is empty if the record has entered.
    pub removal: Option<Removal>,
}

/// The part of a stream's config that the fake acts on.
#[derive(Default)]
pub(super) struct Rules {
    pub subjects: Vec<String>,
    pub is_work_queue: bool,
    discards_new: bool,
    max_bytes: Option<u64>,
    max_per_subject: Option<u64>,
    max_age: Option<Duration>,
    duplicate_window: Duration,
}

impl Rules {
    pub(super) fn of(config: &Value) -> Self {
        let limit = |name: &str| config[name].as_u64().filter(|&limit| limit > 0);
        let max_age = limit("max_age").map(Duration::from_nanos);
        let default_window = DEFAULT_DUPLICATE_WINDOW.min(max_age.unwrap_or(Duration::MAX));
        Self {
            subjects: serde_json::from_value(config["subjects"].clone()).expect("a stream has subjects"),
            is_work_queue: config["retention"] == "workqueue",
            discards_new: config["discard"] == "new",
            max_bytes: limit("max_bytes"),
            max_per_subject: limit("max_msgs_per_subject"),
            max_age,
            duplicate_window: limit("duplicate_window").map_or(default_window, Duration::from_nanos),
        }
    }
}

/// A stream, with its consumers.
#[derive(Default)]
pub struct Stream {
    name: Arc<str>,
    /// The config as it was given, which each info repeats.
    config: String,
    pub(super) rules: Rules,
    pub(super) records: BTreeMap<u64, Record>,
    by_subject: BTreeMap<String, BTreeSet<u64>>,
    bytes: u64,
    last_sequence: u64,
    last_stored: Option<Duration>,
    /// The sequence and the time of each message id. An id outlasts its message.
    ids: BTreeMap<String, (u64, Duration)>,
    pub(super) consumers: BTreeMap<String, Consumer>,
    created: Duration,
    /// The stream has no leader until this time.
    pub(super) leader_since: Duration,
    /// The changes that the server has not collected yet.
    pub(super) changes: Vec<Change>,
}

impl Stream {
    pub(super) fn new(name: &str, config: &Value, now: Duration) -> Self {
        let mut stream = Self { name: name.into(), created: now, leader_since: now, ..Self::default() };
        stream.configure(config, now);
        stream
    }

    /// The stream's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size, or 0 if it has no limit.
    pub fn max_bytes(&self) -> u64 {
        self.rules.max_bytes.unwrap_or(0)
    }

    /// Its records, the oldest first.
    pub fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.values()
    }

    /// How many consumers it has.
    pub fn consumers(&self) -> usize {
        self.consumers.len()
    }

    /// The last record on a subject, with its sequence.
    pub fn last_on(&self, subject: &str) -> Option<(u64, &Record)> {
        let sequence = *self.by_subject.get(subject)?.last()?;
        Some((sequence, &self.records[&sequence]))
    }

    /// The records at or after `sequence` whose subjects match `filter`.
    pub(super) fn matching(&self, sequence: u64, filter: &str) -> impl Iterator<Item = (u64, &Record)> {
        let records = self.records.range(sequence..).filter(move |(_, record)| overlaps(filter, &record.subject));
        records.map(|(&sequence, record)| (sequence, record))
    }

    pub(super) fn takes(&self, filter: &str) -> bool {
        self.rules.subjects.iter().any(|subject| overlaps(subject, filter))
    }

    pub(super) fn has_config(&self, config: &Value) -> bool {
        self.config == with_defaults(config)
    }

    pub(super) fn configure(&mut self, config: &Value, now: Duration) {
        self.rules = Rules::of(config);
        self.config = with_defaults(config);
        self.enforce_limits(now);
    }

    /// Stores a message unless its id is known, and returns the answer to its publish.
    pub(super) fn store(&mut self, message: &Message, now: Duration) -> Result<Value, ApiError> {
        let id = header(message, "Nats-Msg-Id");
        if let Some(&(sequence, stored)) = id.and_then(|id| self.ids.get(id))
            && now < stored + self.rules.duplicate_window
        {
            return Ok(json!({"seq": sequence, "duplicate": true}));
        }
        self.check_expectations(message)?;
        // No two records of a stream have the same time.
        let stored = self.last_stored.map_or(now, |last| now.max(last + Duration::from_micros(1)));
        let subject = message.subject.to_string();
        let record = Record { subject, payload: message.payload.clone(), stored, header_bytes: header_bytes(message) };
        if self.rules.discards_new && self.rules.max_bytes.is_some_and(|max| self.bytes + record.size() > max) {
            return Err(ApiError::FULL);
        }

        self.last_sequence += 1;
        self.last_stored = Some(stored);
        self.bytes += record.size();
        self.ids.extend(id.map(|id| (id.to_owned(), (self.last_sequence, stored))));
        self.records.insert(self.last_sequence, record.clone());
        let on_subject = self.by_subject.entry(record.subject.clone()).or_default();
        on_subject.insert(self.last_sequence);
        let has_too_many = self.rules.max_per_subject.is_some_and(|max| on_subject.len() as u64 > max);
        let replaced = on_subject.first().copied().filter(|_| has_too_many);
        self.changes.push(Change { stream: self.name.clone(), record, removal: None });
        if let Some(replaced) = replaced {
            self.remove(replaced, Removal::Limit);
        }
        self.enforce_limits(now);
        Ok(json!({"seq": self.last_sequence}))
    }

    fn check_expectations(&self, message: &Message) -> Result<(), ApiError> {
        let last_on_subject = self.last_on(&message.subject).map_or(0, |(sequence, _)| sequence);
        let holds = |name, actual: u64| header(message, name).is_none_or(|expected| expected.parse() == Ok(actual));
        let all_hold = holds("Nats-Expected-Last-Sequence", self.last_sequence)
            && holds("Nats-Expected-Last-Subject-Sequence", last_on_subject);
        if all_hold { Ok(()) } else { Err(ApiError::WRONG_LAST_SEQUENCE) }
    }

    /// Removes what is too old, and what is too much. A stream that discards new messages keeps all that is too much.
    pub(super) fn enforce_limits(&mut self, now: Duration) {
        while let Some((&sequence, first)) = self.records.first_key_value() {
            let is_too_old = self.rules.max_age.is_some_and(|age| now >= first.stored + age);
            let is_too_much = !self.rules.discards_new && self.rules.max_bytes.is_some_and(|max| self.bytes > max);
            if !is_too_old && !is_too_much {
                return;
            }
            self.remove(sequence, Removal::Limit);
        }
    }

    /// Removes a record, and says whether it was there.
    pub(super) fn remove(&mut self, sequence: u64, removal: Removal) -> bool {
        let Some(record) = self.records.remove(&sequence) else { return false };
        self.bytes -= record.size();
        let on_subject = self.by_subject.get_mut(&record.subject).expect("each record is filed by its subject");
        on_subject.remove(&sequence);
        if on_subject.is_empty() {
            self.by_subject.remove(&record.subject);
        }
        for consumer in self.consumers.values_mut() {
            consumer.forget(sequence);
        }
        self.changes.push(Change { stream: self.name.clone(), record, removal: Some(removal) });
        true
    }

    /// Removes the records before `first_kept` whose subjects match `filter`, and says how many there were.
    pub(super) fn remove_before(&mut self, first_kept: u64, filter: &str, removal: Removal) -> usize {
        let sequences = self.matching(0, filter).map(|(sequence, _)| sequence);
        let doomed: Vec<u64> = sequences.take_while(|&sequence| sequence < first_kept).collect();
        for &sequence in &doomed {
            self.remove(sequence, removal);
        }
        doomed.len()
    }

    /// The answer to a request for the stream's info, in JSON. It is written as text, since every pod asks for it often.
    pub(super) fn info(&self, request: &Value, now: Duration) -> String {
        let first = self.records.first_key_value();
        let first_if_empty = if self.last_sequence == 0 { 0 } else { self.last_sequence + 1 };
        let first_sequence = first.map_or(first_if_empty, |(&sequence, _)| sequence);
        let messages = self.records.len() as u64;
        let gaps = first.map_or(0, |_| self.last_sequence + 1 - first_sequence - messages);
        let mut deleted = Vec::new();
        if gaps > 0 && request["deleted_details"] == true {
            deleted.extend((first_sequence..=self.last_sequence).filter(|gap| !self.records.contains_key(gap)));
        }
        let mut subjects = BTreeMap::new();
        if let Some(filter) = request["subjects_filter"].as_str() {
            let matching = self.by_subject.iter().filter(|(subject, _)| overlaps(filter, subject));
            subjects.extend(matching.map(|(subject, sequences)| (subject, sequences.len())));
        }
        let Self { config, bytes, last_sequence, .. } = self;
        let first_stored = rfc3339(first.map(|(_, record)| record.stored));
        let last_stored = rfc3339(self.last_stored);
        let total = subjects.len();
        let subjects = json!(subjects);
        let leader = if now < self.leader_since { "" } else { "fake" };
        let [created, elected, now] = [self.created, self.leader_since, now].map(|time| rfc3339(Some(time)));
        format!(
            r#"{{"config":{config},"created":"{created}","ts":"{now}","total":{total},
            "cluster":{{"leader":"{leader}","leader_since":"{elected}"}},
            "state":{{"messages":{messages},"bytes":{bytes},"first_seq":{first_sequence},"first_ts":"{first_stored}",
            "last_seq":{last_sequence},"last_ts":"{last_stored}","num_deleted":{gaps},"deleted":{deleted:?},
            "subjects":{subjects}}}}}"#
        )
    }
}

/// A config as the server repeats it, in JSON.
fn with_defaults(config: &Value) -> String {
    let mut filled = config.clone();
    filled["duplicate_window"] = json!(Rules::of(config).duplicate_window.as_nanos() as u64);
    filled.to_string()
}

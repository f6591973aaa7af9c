//! A pull consumer with explicit acknowledgements.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_nats::Message;
use serde_json::{Value, json};

use super::record::Record;
use super::subscribers::Subscribers;
use super::wire::{message, nanos, overlaps, status};

pub(super) struct Consumer {
    /// `<stream>.<consumer>`.
    path: String,
    config: Value,
    filters: Vec<String>,
    ack_wait: Duration,
    /// The first sequence that has not been looked at.
    next: u64,
    deliveries: u64,
    unacknowledged: BTreeMap<u64, Delivery>,
    pulls: VecDeque<Pull>,
}

struct Delivery {
    count: u64,
    again_at: Duration,
}

/// What is left of a request for messages.
struct Pull {
    reply: String,
    messages: u64,
    bytes: u64,
    expires: Duration,
}

impl Pull {
    fn end(self, code: u16, description: &str, subscribers: &mut Subscribers) {
        let left = [("Nats-Pending-Messages", self.messages), ("Nats-Pending-Bytes", self.bytes)];
        subscribers.send(&self.reply, &status(&self.reply, code, description, &left));
    }
}

impl Consumer {
    pub(super) fn new(path: String, config: &Value) -> Self {
        Self {
            path,
            config: config.clone(),
            filters: serde_json::from_value(config["filter_subjects"].clone()).expect("a consumer has filters"),
            ack_wait: Duration::from_nanos(config["ack_wait"].as_u64().expect("a consumer has an ack_wait")),
            next: 0,
            deliveries: 0,
            unacknowledged: BTreeMap::new(),
            pulls: VecDeque::new(),
        }
    }

    pub(super) fn shares_subjects_with(&self, other: &Self) -> bool {
        other.filters.iter().any(|filter| self.takes(filter))
    }

    fn takes(&self, subject: &str) -> bool {
        self.filters.iter().any(|filter| overlaps(filter, subject))
    }

    pub(super) fn info(&self) -> Value {
        let delivered = json!({"consumer_seq": self.deliveries});
        json!({"config": self.config, "delivered": delivered, "num_ack_pending": self.unacknowledged.len()})
    }

    pub(super) fn pull(&mut self, reply: &str, request: &Value, now: Duration) {
        let number = |name: &str| request[name].as_u64().expect("a pull has every limit");
        let expires = now + Duration::from_nanos(number("expires"));
        self.pulls.push_back(Pull {
            reply: reply.into(),
            messages: number("batch"),
            bytes: number("max_bytes"),
            expires,
        });
    }

    /// A record has left the stream, so it needs no acknowledgement.
    pub(super) fn forget(&mut self, sequence: u64) {
        self.unacknowledged.remove(&sequence);
    }

    /// Ends every pull with this reason.
    pub(super) fn end_pulls(&mut self, reason: &str, subscribers: &mut Subscribers) {
        for pull in self.pulls.drain(..) {
            subscribers.send(&pull.reply, &status(&pull.reply, 409, reason, &[]));
        }
    }

    /// Sends what the waiting pulls ask for, and ends those that are done.
    pub(super) fn serve(&mut self, records: &BTreeMap<u64, Record>, now: Duration, subscribers: &mut Subscribers) {
        while let Some(mut pull) = self.pulls.pop_front() {
            if now >= pull.expires {
                pull.end(408, "Request Timeout", subscribers);
                continue;
            }
            let Some(sequence) = self.next_due(records, now) else { return self.pulls.push_front(pull) };
            if !subscribers.has_any(&pull.reply) {
                continue;
            }
            let count = self.unacknowledged.get(&sequence).map_or(0, |delivery| delivery.count) + 1;
            let delivery = self.delivery(sequence, &records[&sequence], count);
            let Some(bytes_left) = pull.bytes.checked_sub(delivery.length as u64) else {
                pull.end(409, "Message Size Exceeds MaxBytes", subscribers);
                continue;
            };
            subscribers.send(&pull.reply, &delivery);
            self.deliveries += 1;
            self.next = self.next.max(sequence + 1);
            self.unacknowledged.insert(sequence, Delivery { count, again_at: now + self.ack_wait });
            pull.messages -= 1;
            pull.bytes = bytes_left;
            match (pull.messages, pull.bytes) {
                (_, 0) => {}
                (0, _) => pull.end(409, "Batch Completed", subscribers),
                _ => self.pulls.push_front(pull),
            }
        }
    }

    /// The first record whose acknowledgement is overdue, or else the first that has not been delivered.
    fn next_due(&self, records: &BTreeMap<u64, Record>, now: Duration) -> Option<u64> {
        let overdue = self.unacknowledged.iter().find(|(_, delivery)| now >= delivery.again_at);
        let new = || records.range(self.next..).find(|(_, record)| self.takes(&record.subject));
        overdue.map(|(&sequence, _)| sequence).or_else(|| new().map(|(&sequence, _)| sequence))
    }

    fn delivery(&self, sequence: u64, record: &Record, count: u64) -> Message {
        // The last number is that of the messages that remain, which the hub does not read.
        let receipt =
            format!("$JS.ACK.{}.{count}.{sequence}.{}.{}.0", self.path, self.deliveries + 1, nanos(record.stored));
        let mut delivery = message(&record.subject, record.payload.clone());
        delivery.length += receipt.len() + record.header_bytes;
        delivery.reply = Some(receipt.into());
        delivery
    }
}

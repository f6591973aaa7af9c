//! Gathering the new messages of one queue into packs.
//!
//! A message that finds no write under way is written as soon as the process has read the other requests that have
//! already arrived. Those that come during the write wait for it to end, or until they fill a pack, and then go together.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use waystation_jetstream::Error;
use waystation_message::pack::{LENGTH_BYTES, Part, pack};
use waystation_message::{Lane, Queue};

use crate::error::QueueError;
use crate::queues::Queues;
use crate::write::{RecordWriter, Write};

/// No pack is larger than this, before it is compressed.
const MAX_PACK_BYTES: usize = 512 << 10;

type Reply = oneshot::Sender<Result<(), QueueError>>;

/// How large a pack may be.
#[derive(Clone, Copy)]
pub(crate) struct PackLimits {
    messages: usize,
    bytes: usize,
}

impl PackLimits {
    /// The limits of a pack of at most `messages`, on a server with this `max_payload`.
    pub(crate) fn new(messages: usize, max_payload: usize) -> Self {
        Self { messages: messages.min(Part::MAX_PER_PACK), bytes: MAX_PACK_BYTES.min(max_payload / 2) }
    }

    /// A message that is larger than this gains little from sharing a record.
    fn largest_message(self) -> usize {
        self.bytes / 4
    }

    /// How many of the first of these messages, going by their sizes, fit in one pack.
    pub(crate) fn how_many_fit(self, sizes: impl Iterator<Item = usize>) -> usize {
        let mut bytes = 0;
        let fits = |size: &usize| {
            bytes += LENGTH_BYTES + size;
            *size <= self.largest_message() && bytes < self.bytes
        };
        sizes.take(self.messages).take_while(fits).count()
    }
}

/// Gathers one process's writes to one queue.
#[derive(Default)]
pub(crate) struct Packer(Mutex<State>);

#[derive(Default)]
struct State {
    writes: usize,
    waiting: PendingPack,
}

/// The messages of one pack, each with the way to tell its sender how the write went.
#[derive(Default)]
struct PendingPack {
    messages: Vec<(Bytes, Reply)>,
    bytes: usize,
}

impl State {
    /// Counts a write of the messages that wait, and returns them.
    fn start_write(&mut self) -> PendingPack {
        self.writes += 1;
        mem::take(&mut self.waiting)
    }

    /// Adds a message, and returns the batch that should be written now, if any should.
    fn add(&mut self, envelope: Bytes, stored: Reply, limits: PackLimits) -> Option<PendingPack> {
        self.waiting.bytes += LENGTH_BYTES + envelope.len();
        self.waiting.messages.push((envelope, stored));
        let may_not_fit_another = self.waiting.bytes + LENGTH_BYTES + limits.largest_message() > limits.bytes;
        if self.waiting.messages.len() >= limits.messages || may_not_fit_another {
            return Some(self.start_write());
        }
        // An empty write ends as soon as its task has a turn, and all that waits by then takes its place.
        (self.writes == 0).then(|| {
            self.writes += 1;
            PendingPack::default()
        })
    }

    /// A write has ended. Returns the batch that takes its place, if any does.
    fn end_write(&mut self) -> Option<PendingPack> {
        self.writes -= 1;
        (self.writes == 0 && !self.waiting.messages.is_empty()).then(|| self.start_write())
    }
}

/// The write that stores these durable messages in one record.
pub(crate) fn record_of<'a>(queues: &Queues, envelopes: &[Bytes], id: Option<&'a str>) -> Write<'a> {
    let (subject, payload) = match envelopes {
        [only] => (queues.lane(Lane::Durable).clone(), only.clone()),
        several => (queues.pack_subject(several.len()), pack(several)),
    };
    Write::new(Queue::Queue, subject, id, payload)
}

impl Packer {
    /// Stores a durable message, with at most `most` in its record. Returns false if the caller must store it alone,
    /// as it must when the pack finds no room. So each message gets its own verdict from a queue that is filling up.
    pub(crate) async fn store(
        self: &Arc<Self>,
        writer: &RecordWriter,
        envelope: Bytes,
        most: usize,
    ) -> Result<bool, QueueError> {
        let limits = PackLimits::new(most, writer.room.queues().nats().max_payload());
        if most < 2
            || envelope.len() > limits.largest_message()
            || !writer.room.takes_packs()
            || writer.room.is_nearly_full()
        {
            return Ok(false);
        }
        let (stored, outcome) = oneshot::channel();
        let batch = self.0.lock().add(envelope, stored, limits);
        if let Some(batch) = batch {
            // The write has a task of its own, so that a sender who hangs up does not take its neighbours along.
            tokio::spawn(self.clone().write_while_any_wait(writer.clone(), batch));
        }
        match outcome.await.unwrap_or(Err(Error::Unanswered.into())) {
            Err(error) if error.is_no_room() => Ok(false),
            stored => stored.map(|()| true),
        }
    }

    async fn write_while_any_wait(self: Arc<Self>, writer: RecordWriter, first: PendingPack) {
        let mut next = Some(first);
        while let Some(batch) = next {
            write_batch(&writer, batch).await;
            next = self.0.lock().end_write();
        }
    }
}

async fn write_batch(writer: &RecordWriter, batch: PendingPack) {
    let still_wanted = batch.messages.into_iter().filter(|(_, stored)| !stored.is_closed());
    let (envelopes, mut senders): (Vec<_>, Vec<_>) = still_wanted.unzip();
    if envelopes.is_empty() {
        return;
    }
    let outcome = tokio::select! {
        biased;
        stored = writer.write(record_of(writer.room.queues(), &envelopes, None)) => stored.map(drop),
        // A write that nobody waits for must not be tried again, since the pod may have lost the right to.
        () = all_have_left(&mut senders) => return,
    };
    for sender in senders {
        _ = sender.send(outcome.clone());
    }
}

async fn all_have_left(senders: &mut [Reply]) {
    for sender in senders {
        sender.closed().await;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MAX_PAYLOAD: usize = 256 << 10;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A step is a new message of some size, or else the end of a write.
        #[test]
        fn every_message_is_written_once_within_the_limits_and_a_lone_one_at_once(
            steps in prop::collection::vec(prop::option::weighted(0.9, prop_oneof![0..99usize, 0..=MAX_PAYLOAD / 8]), 0..300),
            most in 2..100usize,
        ) {
            let mut state = State::default();
            let mut batches = Vec::new();
            for &step in &steps {
                let was_idle = state.writes == 0;
                let batch = match step {
                    Some(size) => state.add(vec![0; size].into(), oneshot::channel().0, PackLimits::new(most, MAX_PAYLOAD)),
                    None if was_idle => continue,
                    None => state.end_write(),
                };
                prop_assert!(!was_idle || batch.is_some());
                batches.extend(batch);
            }
            while state.writes > 0 {
                batches.extend(state.end_write());
            }
            for batch in &batches {
                prop_assert!(batch.messages.len() <= most.min(Part::MAX_PER_PACK) && batch.bytes <= MAX_PAYLOAD / 2);
            }
            let written: Vec<_> = batches.iter().flat_map(|batch| &batch.messages).map(|(bytes, _)| bytes.len()).collect();
            prop_assert_eq!(written, steps.into_iter().flatten().collect::<Vec<_>>());
        }
    }
}

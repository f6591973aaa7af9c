//! Storing one record in one of a destination's streams. Every write to a queue goes through here.
//!
//! A write is sent again only when NATS has certainly not stored it, or when its answer can no longer come. A write
//! that is only slow is waited for, so a slow NATS never gets more to do.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};
use waystation_jetstream::{Conditions, Error, Published, RETRY_PAUSE};
use waystation_message::timing::{WRITE_ANSWER_TIMEOUT, WRITE_RETRY_FOR};
use waystation_message::{Envelope, Queue, RECORD_OVERHEAD};

use crate::compression::compress_if_allowed;
use crate::error::QueueError;
use crate::pool::room::Room;
use crate::queues::Queues;
use crate::wake::LastNudges;

/// How often the stream is checked for a new leader, while a write has no answer.
const LEADER_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a former leader may go on getting writes after an election.
const ELECTION_OVERLAP: Duration = Duration::from_millis(250);
/// How often a write is tried at its stream's limit, while other writes take the room that seemed to be there.
const MAX_TRIES_AT_LIMIT: usize = 32;

/// What a second copy of a record would do.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    /// Nothing that matters, or else the record's id lets NATS drop it.
    Harmless,
    /// It would break an order if the first copy arrived after later records.
    Reorders,
    /// It would be a second attempt, where only one is promised.
    Forbidden,
}

/// One record that is to be stored.
pub(crate) struct Write<'a> {
    pub queue: Queue,
    pub subject: Subject,
    pub conditions: Conditions<'a>,
    pub repeat: Repeat,
    pub payload: Bytes,
}

/// How one try has failed.
enum TryError {
    /// The stream or its leader has been replaced, so the answer will never come.
    LeaderLost,
    /// The connection has ended before the answer came.
    ConnectionLost,
    Other(Error),
}

impl<'a> Write<'a> {
    /// A record whose repeat is harmless.
    pub(crate) fn new(queue: Queue, subject: Subject, id: Option<&'a str>, payload: Bytes) -> Self {
        Self {
            queue,
            subject,
            conditions: Conditions { id, ..Conditions::default() },
            repeat: Repeat::Harmless,
            payload,
        }
    }

    fn stored_size(&self) -> u64 {
        self.payload.len() as u64 + RECORD_OVERHEAD
    }
}

/// What the failed tries of one write have shown.
#[derive(Default)]
struct Tries {
    first_failure: Option<Instant>,
    at_limit: usize,
    /// An earlier try may have been stored.
    may_have_landed: bool,
}

/// Stores records in one destination's streams.
#[derive(Clone)]
pub(crate) struct RecordWriter {
    pub room: Room,
    pub nudges: Arc<LastNudges>,
}

impl RecordWriter {
    fn queues(&self) -> &Queues {
        self.room.queues()
    }

    /// Stores a record, grows or creates its stream if need be, and wakes the owner. It fails with [`QueueError::Full`]
    /// only if the stream has no room and cannot grow.
    pub(crate) async fn write(&self, mut write: Write<'_>) -> Result<Published, QueueError> {
        // Rescheduling changes only a copy's sections. They stay uncompressed, so that it never needs more room.
        let tail_bytes = if write.queue == Queue::Retry { Envelope::section_bytes(&write.payload) } else { 0 };
        write.payload = compress_if_allowed(self.queues().nats(), write.payload, tail_bytes);
        let pending = self.room.begin_write(write.queue, write.stored_size()).await;
        let mut tries = Tries::default();
        let mut published = loop {
            let seen = self.room.seen(write.queue);
            let size = seen.map_or(0, |seen| seen.space.size);
            // A stream for which the pool has no room does not exist, and NATS may not say so.
            if seen.is_some() && size == 0 {
                Box::pin(self.room.wait_for_room(write.queue, write.stored_size(), None)).await?;
            }
            match self.try_once(&write).await {
                Ok(published) => break published,
                // Boxing the rare paths keeps every write small.
                Err(failure) => Box::pin(self.prepare_another_try(&write, failure, size, &mut tries)).await?,
            }
        };
        self.room.note_stored(write.queue, &pending);
        if write.queue == Queue::Queue {
            self.nudges.nudge(self.queues(), self.queues().lane_of(&write.subject));
            if published.duplicate && tries.may_have_landed {
                // The earlier record is this write's own, unless it is still there and differs.
                let earlier =
                    Box::pin(self.queues().stream(Queue::Queue).peek(published.sequence)).await.ok().flatten();
                published.duplicate = earlier.is_some_and(|earlier| earlier.payload != write.payload);
            }
        }
        Ok(published)
    }

    async fn try_once(&self, write: &Write<'_>) -> Result<Published, TryError> {
        let stream = self.queues().stream(write.queue);
        let sent_at = Instant::now();
        let headers = write.conditions.headers();
        let answer = stream.publish_within(WRITE_ANSWER_TIMEOUT, write.subject.clone(), headers, write.payload.clone());
        let mut answer = std::pin::pin!(answer);
        let answer = match timeout(LEADER_CHECK_INTERVAL, &mut answer).await {
            Ok(answer) => answer,
            Err(_slow) => tokio::select! {
                biased;
                answer = answer => answer,
                () = Box::pin(self.leader_replaced(write.queue, sent_at)) => return Err(TryError::LeaderLost),
            },
        };
        answer.map_err(|error| match error {
            Error::Unanswered if sent_at.elapsed() < WRITE_ANSWER_TIMEOUT => TryError::ConnectionLost,
            error => TryError::Other(error),
        })
    }

    /// Returns once the stream is known to have been created, or to have got a new leader, since a write was sent.
    async fn leader_replaced(&self, queue: Queue, sent_at: Instant) {
        loop {
            // A check also creates a stream that is missing. NATS says so at once only if nobody else has subscribed.
            let seen = self.room.seen_since(queue, Instant::now() - LEADER_CHECK_INTERVAL / 2).await;
            if seen.is_ok_and(|seen| seen.tenure < seen.at.duration_since(sent_at) + ELECTION_OVERLAP) {
                // The answer of a leader that was elected just before the write may still be on its way.
                return sleep(LEADER_CHECK_INTERVAL).await;
            }
            self.queues().stream(queue).note_silence();
            sleep(LEADER_CHECK_INTERVAL).await;
        }
    }

    /// Acts on the failure of a try that was made while the stream had `size`. Fails unless another should follow.
    async fn prepare_another_try(
        &self,
        write: &Write<'_>,
        failure: TryError,
        size: u64,
        tries: &mut Tries,
    ) -> Result<(), QueueError> {
        let has_time = tries.first_failure.get_or_insert_with(Instant::now).elapsed() < WRITE_RETRY_FOR;
        let error = match failure {
            TryError::Other(error) => error,
            lost => {
                // What a broken connection still holds can arrive at any time. A server that closes it says so first.
                let may_come_late =
                    matches!(lost, TryError::ConnectionLost) && !self.queues().nats().was_closed_by_server();
                let may_repeat =
                    write.repeat == Repeat::Harmless || (write.repeat == Repeat::Reorders && !may_come_late);
                tries.may_have_landed = true;
                return if may_repeat && has_time { Ok(()) } else { Err(Error::Unanswered.into()) };
            }
        };
        match error {
            Error::Full => {
                let seen = self.room.wait_for_room(write.queue, write.stored_size(), Some(size)).await?;
                tries.at_limit += usize::from(seen.bound.is_some());
                match seen.bound {
                    Some(_) if tries.at_limit > MAX_TRIES_AT_LIMIT || !has_time => Err(QueueError::Full),
                    None if !has_time => Err(QueueError::StillGrowing),
                    _ => Ok(()),
                }
            }
            error if error.is_passing() && has_time => {
                // A retry queue or dead letters may be missing, and are then created.
                if error == Error::NoResponders && write.queue != Queue::Queue {
                    self.room.make_room(write.queue, write.stored_size()).await?;
                }
                sleep(RETRY_PAUSE).await;
                Ok(())
            }
            error => Err(error.into()),
        }
    }
}

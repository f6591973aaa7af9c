//! Reading one destination's queues while their messages move, so that none is missed.
//!
//! A move stores its copy at the end of a stream before it removes the original. So a message that has gone when the
//! walk comes to it is either finished, or at the end of a stream that can still be read.
//!
//! A *round* reads one stream from where the last round ended to where the stream ends now. A *lap* is:
//!
//! 1. A round of the queue. What leaves it goes to the retry queue or the dead letters.
//! 2. Rounds of the retry queue, until one finds all that it expected. A retry moves a message to that queue's end.
//! 3. A round of the dead letters. A replay moves one to the queue, so another lap follows if any has gone missing since
//!    this lap began.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waystation_jetstream::{Census, Error, RawMessage};
use waystation_message::backup::{Cut, Frame, Saved};
use waystation_message::pack::{SettledParts, unpack};
use waystation_message::timing::MAX_MOVE_TIME;
use waystation_message::{Queue, Timestamp};

use crate::browse::Browser;
use crate::closing::closed_subject;
use crate::error::QueueError;
use crate::queues::Queues;

/// A step ends once it has taken this long, or has this many bytes.
const STEP_TIME: Duration = Duration::from_millis(500);
const STEP_BYTES: usize = 2 << 20;

/// A walk that needs more rounds than this is not catching up with the moves.
const MAX_ROUNDS: u32 = 300;

/// A lap that has read more messages than this is followed by another, whose cuts take out those that have been
/// delivered or moved meanwhile. That is done for the first few laps only, since new messages may keep coming.
const SHORT_LAP: u64 = 16;
const TIDYING_LAPS: u32 = 3;

/// How far the reading of one destination's queues has got. The caller keeps it between steps, so any operator can
/// take the next one, and a step that fails can be taken again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Walk {
    began: Option<Timestamp>,
    stage: Stage,
    /// How much of each stream the finished rounds have read.
    covered: [Covered; 3],
    lap: Lap,
    laps: u32,
    rounds: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Stage {
    /// No lap is under way.
    #[default]
    Idle,
    BeforeLap,
    BeforeRound(Queue),
    Reading(Round),
}

/// A stream's last sequence at one time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Covered {
    last: u64,
    at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Lap {
    /// How many dead letters had not been read when the lap began, and their stream's last sequence then.
    unread_dead_letters: u64,
    last_dead_letter: u64,
    messages: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Round {
    queue: Queue,
    /// The last sequence that has been read.
    after: u64,
    until: Covered,
    /// If it finds this many messages, none has escaped it.
    expected: u64,
    found: u64,
    /// For a round of a whole stream: that stream's messages, and how many had ever left it, when the round began.
    whole_stream: Option<(u64, u64)>,
}

impl Walk {
    /// Whether every message has been read. A further step starts another lap, which reads what has come since.
    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    /// Reads for a moment, and returns the bytes of the frames to add to the file. After an error, go on from a copy
    /// of the walk as it was before.
    pub async fn step(&mut self, queues: &Queues) -> Result<Vec<u8>, QueueError> {
        let deadline = Instant::now() + STEP_TIME;
        let mut out = Vec::new();
        loop {
            self.stage = match self.stage {
                Stage::Idle | Stage::BeforeLap => self.begin_lap(queues, &mut out).await?,
                Stage::BeforeRound(queue) => self.begin_round(queues, queue, &mut out).await?,
                Stage::Reading(round) => self.read(queues, round, deadline, &mut out).await?,
            };
            if self.is_finished() || is_step_over(deadline, &out) {
                return Ok(out);
            }
        }
    }

    /// The dead letters are cut before the queue is read, because that is where a replayed one is.
    async fn begin_lap(&mut self, queues: &Queues, out: &mut Vec<u8>) -> Result<Stage, Error> {
        let census = self.cut(queues, Queue::Dead, out).await?;
        self.began.get_or_insert(census.at);
        self.laps = self.laps.saturating_add(1);
        let unread_dead_letters = census.messages_after(self.covered[Queue::Dead as usize].last);
        self.lap = Lap { unread_dead_letters, last_dead_letter: census.last, messages: 0 };
        Ok(Stage::BeforeRound(Queue::Queue))
    }

    async fn begin_round(&mut self, queues: &Queues, queue: Queue, out: &mut Vec<u8>) -> Result<Stage, QueueError> {
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds > MAX_ROUNDS {
            return Err(QueueError::MovingTooFast);
        }
        let census = match queue {
            Queue::Dead => queues.stream(queue).census().await?,
            _ => self.cut(queues, queue, out).await?,
        };
        if self.is_new_stream(queue, &census) {
            return Ok(Stage::BeforeLap);
        }
        let after = self.covered[queue as usize].last;
        let expected = match queue {
            Queue::Dead => {
                self.lap.unread_dead_letters.saturating_add(census.last.saturating_sub(self.lap.last_dead_letter))
            }
            _ => census.messages_after(after),
        };
        let round = Round {
            queue,
            after,
            until: Covered { last: census.last, at: census.at },
            expected,
            found: 0,
            whole_stream: (after == 0).then(|| (census.messages, census.removed())),
        };
        if census.messages_after(after) == 0 { Ok(self.end_round(round)) } else { Ok(Stage::Reading(round)) }
    }

    /// Takes a stream's census, and writes down which of the messages that have been read from it are gone.
    async fn cut(&mut self, queues: &Queues, queue: Queue, out: &mut Vec<u8>) -> Result<Census, Error> {
        if self.covered[queue as usize].last == 0 {
            return queues.stream(queue).census().await;
        }
        let census = queues.stream(queue).census_with_gaps().await?;
        let is_new_stream = self.is_new_stream(queue, &census);
        if is_new_stream {
            self.covered[queue as usize] = Covered::default();
        }
        Frame::Cut(Cut { queue, is_new_stream, first: census.first, gaps: census.gaps.clone() }).write(out);
        Ok(census)
    }

    /// Whether the stream has been deleted and made again, so that it uses sequences that have been read before.
    fn is_new_stream(&self, queue: Queue, census: &Census) -> bool {
        let Covered { last, at } = self.covered[queue as usize];
        census.last < last || (census.first <= last && census.first_stored.is_some_and(|stored| stored > at))
    }

    async fn read(
        &mut self,
        queues: &Queues,
        mut round: Round,
        deadline: Instant,
        out: &mut Vec<u8>,
    ) -> Result<Stage, Error> {
        let mut browser = Browser::open(queues.stream(round.queue).clone(), round.after).await?.until(round.until.last);
        loop {
            let batch = browser.raw_batch().await?;
            let Some(last) = batch.last() else { break };
            round.after = last.position.sequence;
            round.found = round.found.saturating_add(batch.len() as u64);
            for message in batch {
                let settled = browser.settled(message.position);
                self.save(queues, round.queue, message, settled, out);
            }
            if is_step_over(deadline, out) {
                return Ok(Stage::Reading(round));
            }
        }
        check_nothing_is_unreadable(queues, &round).await?;
        Ok(self.end_round(round))
    }

    fn save(&self, queues: &Queues, queue: Queue, message: RawMessage, settled: SettledParts, out: &mut Vec<u8>) {
        let RawMessage { subject, position, payload, .. } = message;
        let is_fence = queue == Queue::Retry && payload.is_empty();
        if is_fence || (payload.is_empty() && subject == closed_subject(queues.stream(queue))) {
            return;
        }
        let lane = queues.lane_of(&subject);
        let has_moved = queue != Queue::Queue && Some(position.stored + MAX_MOVE_TIME) >= self.began;
        for (_, payload) in unpack(payload).into_iter().filter(|(part, _)| !settled.has(*part)) {
            Frame::Message(Saved { queue, lane, has_moved, position, payload }).write(out);
        }
    }

    fn end_round(&mut self, round: Round) -> Stage {
        self.covered[round.queue as usize] = round.until;
        self.lap.messages = self.lap.messages.saturating_add(round.found);
        let is_complete = round.found == round.expected;
        let is_worth_tidying = self.lap.messages > SHORT_LAP && self.laps < TIDYING_LAPS;
        match round.queue {
            Queue::Queue => Stage::BeforeRound(Queue::Retry),
            Queue::Retry if is_complete => Stage::BeforeRound(Queue::Dead),
            Queue::Retry => Stage::BeforeRound(Queue::Retry),
            Queue::Dead if is_complete && !is_worth_tidying => Stage::Idle,
            Queue::Dead => Stage::BeforeLap,
        }
    }
}

fn is_step_over(deadline: Instant, out: &[u8]) -> bool {
    out.len() >= STEP_BYTES || Instant::now() >= deadline
}

/// NATS answers "no message" when it fails to read its disk. So each message that was not found must have left.
async fn check_nothing_is_unreadable(queues: &Queues, round: &Round) -> Result<(), Error> {
    let Some((messages, removed)) = round.whole_stream.filter(|(messages, _)| round.found < *messages) else {
        return Ok(());
    };
    let stream = queues.stream(round.queue);
    let census = stream.census().await?;
    let is_same_stream = census.last >= round.until.last;
    if is_same_stream && census.removed().saturating_sub(removed) < messages - round.found {
        return Err(Error::Unreadable(stream.name().into()));
    }
    Ok(())
}

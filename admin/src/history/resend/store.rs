//! Storing a step's copies, and counting what became of each message.

use std::collections::HashSet;

use futures::future::join_all;
use waystation_api::Resend;
use waystation_history as history;
use waystation_history::{Batch, Entry, Fact, UserAction};
use waystation_message::{StoryKey, Timestamp};
use waystation_queue::{QueueError, Stored};

use super::step::{ResendStep, Resending, Verdict};
use crate::history::choice::Goal;
use crate::history::cursor::Cursor;

/// How many copies are stored at once.
const WAVE: usize = 128;

impl ResendStep<'_> {
    /// Stores the copies in order, counts each verdict, and moves the walk up to the first that fails.
    pub(super) async fn carry_out(
        &mut self,
        mut verdicts: &[(StoryKey, Verdict)],
        batch: &mut Batch,
    ) -> Result<(), QueueError> {
        let has_copies = verdicts.iter().any(|(_, verdict)| matches!(verdict, Verdict::Send(..)));
        let mut room = if has_copies { self.room().await? } else { 0 };
        if let Some(record) = self.record.as_mut().filter(|_| room > 0) {
            let after = Cursor { rest: self.walk.rest(), ..self.selector.cursor }.text();
            let request = Resend { after, ..self.request.clone() };
            record.save(&Resending { request, ..self.action.clone() }).await?;
        }
        while !verdicts.is_empty() {
            let (wave, rest) = verdicts.split_at(wave_length(verdicts, &mut room));
            if wave.is_empty() {
                return Err(QueueError::Full);
            }
            verdicts = rest;
            let at = self.hub.nats.now();
            let mut failure = None;
            for ((key, verdict), stored) in
                wave.iter().zip(join_all(wave.iter().map(|(_, verdict)| self.store(verdict))).await)
            {
                match stored {
                    Ok(Some(stored)) => self.note_stored(verdict, stored, at, batch),
                    Ok(None) if failure.is_none() => self.note_left_out(verdict),
                    Ok(None) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
                if failure.is_none() {
                    self.walk.pass(*key);
                }
                if failure.is_none() && !matches!(verdict, Verdict::Skip) {
                    self.seen.pass(*key);
                    self.first_time.get_or_insert(key.accepted);
                }
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn store(&self, verdict: &Verdict) -> Result<Option<Stored>, QueueError> {
        match verdict {
            Verdict::Send(..) if self.request.dry_run => Ok(Some(Stored::New)),
            Verdict::Send(copy, destined, occasion) => destined.resend((**copy).clone(), *occasion).await.map(Some),
            _ => Ok(None),
        }
    }

    fn note_stored(&mut self, verdict: &Verdict, stored: Stored, at: Timestamp, batch: &mut Batch) {
        let Verdict::Send(copy, ..) = verdict else { return };
        let Goal { destination, run, .. } = self.goal;
        let step = history::Step::Resent { run, new_id: self.request.new_ids.then_some(copy.id) };
        // A duplicate was stored by a step that could not record it, and may have been delivered since.
        let at = if stored == Stored::New { at } else { run };
        self.done.resent += 1;
        if !self.request.dry_run {
            let (key, user) = (copy.story_key(), &self.action.user);
            batch.add(&Entry { key, fact: Fact::Copy { destination, at, step } });
            batch.add(&Entry { key, fact: Fact::Asked { destination, at, action: UserAction::Resend, user } });
        }
    }

    fn note_left_out(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Unknown => self.done.unknown += 1,
            Verdict::Filtered => self.done.filtered += 1,
            Verdict::WithoutBody => self.done.without_body += 1,
            Verdict::Unsearched => self.done.unsearched += 1,
            Verdict::Send(..) | Verdict::Skip => {}
        }
    }

    /// Whether this is the step of an operator that has died. It then goes only as far as that can have got.
    pub(super) fn is_taken_again(&self) -> bool {
        self.record.is_none() && !self.request.dry_run
    }

    /// The bytes that may be added to the queue. What a dead operator has stored may have used them up.
    pub(super) async fn room(&self) -> Result<u64, QueueError> {
        match self.record {
            _ if self.request.dry_run => Ok(u64::MAX),
            Some(_) => self.subject.writer.room().spare_room().await,
            None => self.subject.writer.room().capacity().await.map(|space| space.size / 2),
        }
    }
}

/// How many of the first verdicts can be carried out at once. A wave has no ordering key twice, so a copy that fails
/// is never overtaken. It takes its size from `room`, which its last copy may overdraw.
fn wave_length(verdicts: &[(StoryKey, Verdict)], room: &mut u64) -> usize {
    let mut keys = HashSet::new();
    let mut copies = 0;
    for (length, (_, verdict)) in verdicts.iter().enumerate() {
        let Verdict::Send(copy, destined, _) = verdict else { continue };
        if copies == WAVE || *room == 0 || destined.key.is_some_and(|key| !keys.insert(key)) {
            return length;
        }
        copies += 1;
        *room = room.saturating_sub(copy.stored_size());
    }
    verdicts.len()
}

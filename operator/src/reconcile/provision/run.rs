//! Creating and repairing one resource's streams.

use std::collections::HashSet;

use tracing::warn;
use waystation_jetstream::{Error, Nats, StreamInfo};
use waystation_queue::{HubStream, Pool, StreamSpec};

use super::job::{Job, WantedStream};
use super::losses::stream_lost;
use crate::error::OperatorError;
use crate::finding::Notice;
use crate::reconcile::inventory::Inventory;
use crate::reconcile::store_check::CountedLoss;

/// What came of a job.
#[derive(Default)]
pub(super) struct Done {
    /// The new state of each stream that was looked at. `None` means that it has been deleted.
    pub streams: Vec<(String, Option<StreamInfo>)>,
    created: Vec<String>,
    pub still_missing: Vec<String>,
    pub notices: Vec<Notice>,
    pub losses: Vec<CountedLoss>,
    pub failure: Option<OperatorError>,
}

/// Runs jobs.
pub(super) struct Runner<'a> {
    pub nats: &'a Nats,
    /// The streams whose loss has been reported, and that could not be made again yet.
    pub still_missing: &'a HashSet<String>,
}

impl Runner<'_> {
    pub(super) async fn run(&self, job: &Job, inventory: &Inventory) -> Done {
        let mut done = Done::default();
        for stream in &job.streams {
            if let Err(error) = self.ensure(job, stream, inventory, &mut done).await {
                done.failure = Some(error);
                break;
            }
        }
        // Nobody writes to a new destination's streams yet, and a part of them would only take space from others.
        if job.is_new && done.failure == Some(Error::NoSpace.into()) {
            for stream in job.streams.iter().map(|wanted| &wanted.spec.stream) {
                if done.created.iter().any(|name| name == stream.name()) && stream.delete().await.is_ok() {
                    done.streams.push((stream.name().into(), None));
                }
            }
        }
        done
    }

    async fn ensure(
        &self,
        job: &Job,
        wanted: &WantedStream,
        inventory: &Inventory,
        done: &mut Done,
    ) -> Result<(), OperatorError> {
        let spec = &wanted.spec;
        let name = spec.stream.name();
        let is_right =
            |info: &StreamInfo| wanted.is_create_only || info.awaits_deletion() || spec.drift(info).is_empty();
        if inventory.listed(name).is_some_and(is_right) {
            return Ok(());
        }
        let may_have_vanished = wanted.should_exist || inventory.last_known(name).is_some();
        if wanted.is_on_need && !may_have_vanished {
            return Ok(());
        }
        let info = match spec.stream.info().await {
            Ok(found) if is_right(&found) => found,
            Ok(found) => self.repair(job, spec, &found, done).await?,
            Err(Error::NoStream) if wanted.is_on_need => {
                self.note_absence(job, wanted, inventory, done);
                return Ok(());
            }
            Err(Error::NoStream) => self.create(job, wanted, inventory, done).await?,
            // It is electing a leader, and there is nothing to fix.
            Err(_) if inventory.last_known(name).is_some_and(is_right) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        done.streams.push((name.into(), Some(info)));
        Ok(())
    }

    /// Notes that a stream which a pod creates on need is not there, and reports a loss unless the operator deleted it.
    fn note_absence(&self, job: &Job, wanted: &WantedStream, inventory: &Inventory, done: &mut Done) {
        let name = wanted.spec.stream.name();
        let messages = inventory.last_known(name).map(StreamInfo::length).or(wanted.last_length);
        if !job.is_new && !self.still_missing.contains(name) && !inventory.expects_deletion(name) {
            done.losses.push(stream_lost(&job.id, name, messages, self.nats.now()));
        }
        done.streams.push((name.into(), None));
        done.still_missing.push(name.into());
    }

    /// Creates a stream, and reports a loss if it should have been there.
    async fn create(
        &self,
        job: &Job,
        wanted: &WantedStream,
        inventory: &Inventory,
        done: &mut Done,
    ) -> Result<StreamInfo, Error> {
        let name = wanted.spec.stream.name();
        let created = wanted.spec.create().await;
        let last_seen = inventory.last_known(name).map(StreamInfo::length);
        let was_there = !job.is_new && (wanted.should_exist || last_seen.is_some_and(|messages| messages > 0));
        let is_lost = match &created {
            // A cluster that is catching up can deny a stream that it has. Creating it then returns it as it is.
            Ok(info) => info.last().sequence == 0,
            // The stream may have been made all the same, and would look sound in the next pass.
            Err(error) => *error == Error::Unanswered || last_seen.is_some(),
        };
        if was_there && is_lost {
            if !self.still_missing.contains(name) {
                done.losses.push(stream_lost(&job.id, name, last_seen.or(wanted.last_length), self.nats.now()));
            }
            done.still_missing.extend(created.is_err().then(|| name.into()));
        }
        done.created.extend(created.is_ok().then(|| name.into()));
        created
    }

    async fn repair(
        &self,
        job: &Job,
        spec: &StreamSpec,
        found: &StreamInfo,
        done: &mut Done,
    ) -> Result<StreamInfo, OperatorError> {
        // The plan did not know of this stream if it had no leader when the streams were listed.
        if let Some(holder) = found.holder().filter(|holder| job.is_new && holder.namespace != job.namespace) {
            return Err(OperatorError::ForeignQueues(holder.namespace));
        }
        let drift = spec.drift(found);
        let updated = spec.update(found).await?;
        if updated.reserved() < found.reserved() {
            // If this fails, a later pass gives the space back.
            _ = Pool::of(self.nats).give_back(found.name(), found.reserved(), updated.reserved()).await;
        }
        let is_own_change =
            !spec.has_same_sizing(found) || found.is_closed() || (drift == ["max_bytes"] && found.is_shrinking());
        if job.is_unchanged && !is_own_change {
            let message =
                format!("the stream {} had been changed, and was repaired: {}", found.name(), drift.join(", "));
            warn!(destination = job.id, "{message}");
            done.notices.push(Notice::warning("StreamRepaired", message));
        }
        Ok(updated)
    }
}

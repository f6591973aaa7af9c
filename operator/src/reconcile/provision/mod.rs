//! Providing every resource's streams, as far as the pool has room.
//!
//! | File | Job |
//! |---|---|
//! | `wanted` | What a pass asks for |
//! | `job` | Which streams each resource should have |
//! | `run` | Creating and repairing one resource's streams |
//! | `losses` | Telling of a stream that has vanished |

mod job;
mod losses;
mod run;
mod wanted;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::Instant;
use tracing::warn;
use waystation_jetstream::{Error, Nats, StreamInfo};
use waystation_queue::{Demand, HubStream, Layout, Ledger, Pool, Request, StoredLedger, StreamSpec};

use self::job::{Job, Jobs};
use self::losses::{FirstSight, stream_lost};
use self::run::{Done, Runner};
pub(super) use self::wanted::Wanted;
use super::budget;
use super::inventory::Inventory;
use super::store_check::CountedLoss;
use crate::error::OperatorError;
use crate::finding::{Finding, Notice, Owner, Reason};

/// How long a failure stands before the same sizes are tried again.
const FAILURE_AGE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;

pub(super) struct Provisioner {
    nats: Nats,
    layout: Layout,
    failures: HashMap<Owner, FailedJob>,
    /// The resources that did not fit in the pool in the last pass.
    refused: HashSet<Owner>,
    first_sight: FirstSight,
    /// The streams whose loss has been reported, and that could not be made again yet.
    still_missing: HashSet<String>,
    /// The repairs that have been made. The caller takes them.
    pub notices: Vec<(Owner, Notice)>,
    /// The streams that had vanished. The caller takes them.
    pub losses: Vec<CountedLoss>,
}

/// What has come of providing the streams.
pub(super) struct Provided {
    /// What has gone wrong.
    pub findings: HashMap<Owner, Finding>,
    pub ledger: Arc<Ledger>,
    pub history_fits: bool,
}

struct FailedJob {
    /// The sizes that were asked for. Asking for others ends the wait.
    sizes: Vec<u64>,
    at: Instant,
    finding: Finding,
}

impl Provisioner {
    pub(super) fn new(nats: Nats, layout: Layout) -> Self {
        Self {
            nats,
            layout,
            failures: HashMap::new(),
            refused: HashSet::new(),
            first_sight: FirstSight::default(),
            still_missing: HashSet::new(),
            notices: Vec::new(),
            losses: Vec::new(),
        }
    }

    /// Brings every stream in line, as far as the pool has room. It fails only if the ledger cannot be written.
    pub(super) async fn provide(
        &mut self,
        wanted: &Wanted<'_>,
        inventory: &mut Inventory,
    ) -> Result<Provided, OperatorError> {
        let lengths: HashMap<_, _> =
            wanted.resources.destinations.iter().map(|resource| (&resource.uid, &resource.last_lengths)).collect();
        self.still_missing.retain(|name| inventory.listed(name).is_none());
        for replaced in inventory.take_replaced() {
            let id = replaced.holder().map(|holder| holder.id.to_string()).unwrap_or_default();
            self.losses.push(stream_lost(&id, replaced.name(), Some(replaced.length()), self.nats.now()));
        }
        let held_up = self.failures.keys().chain(&self.refused).collect();
        let maker = Jobs { nats: &self.nats, layout: &self.layout, held_up };
        let mut jobs = vec![maker.endpoint_job(wanted)];
        for planned in &wanted.plan.destinations {
            jobs.push(maker.job(planned, lengths.get(&planned.entry.uid).copied(), wanted, inventory).await);
        }
        // Those that are in use get their room before the new ones.
        jobs.sort_by_key(|job| job.is_new);
        let mut provided = self.allocate(&mut jobs, wanted, inventory).await?;
        self.refused = provided.findings.keys().cloned().collect();

        let by_owner: HashMap<_, _> = jobs.iter().map(|job| (&job.owner, job)).collect();
        self.failures.retain(|owner, failure| by_owner.get(owner).is_some_and(|job| job.sizes() == failure.sizes));
        // The endpoint queue goes first, or new destinations could take the space that it needs.
        let (endpoint, destinations) = jobs.split_at(1);
        self.run_all(endpoint, inventory).await;
        self.run_all(destinations, inventory).await;
        self.losses.extend(self.first_sight.losses(destinations, inventory, self.nats.now()));
        for (owner, failure) in &self.failures {
            provided.findings.entry(owner.clone()).or_insert_with(|| failure.finding.clone());
        }
        Ok(provided)
    }

    /// Enters the jobs in the pool's ledger before any stream changes, and trims those that do not fit.
    async fn allocate(
        &self,
        jobs: &mut [Job],
        wanted: &Wanted<'_>,
        inventory: &Inventory,
    ) -> Result<Provided, OperatorError> {
        let mut requests: Vec<_> = jobs.iter().map(|job| job.request(wanted.settings, inventory)).collect();
        requests.push(Request { streams: wanted.history.clone(), ..Request::default() });
        let buckets =
            self.layout.buckets().map(|spec| Demand { is_promised: true, ..budget::demand(&spec, true, inventory) });
        requests.push(Request { streams: buckets.into(), ..Request::default() });
        requests.extend(budget::leftovers(&requests, wanted.settings, inventory));

        let empty = Ledger::default();
        let allocate = |stored: &StoredLedger| {
            let ledger = match stored {
                StoredLedger::Found(ledger) => ledger,
                StoredLedger::Absent => &empty,
                // No queue can grow until it is replaced. The new one has a grant for each stream's present size.
                StoredLedger::Unreadable(cause) => {
                    warn!(%cause, "the pool's ledger cannot be read, and is made again from the streams");
                    &empty
                }
            };
            Ok(ledger.allocate(wanted.terms, &requests))
        };
        let (ledger, shortfalls) = Pool::of(&self.nats).rewrite(allocate).await?;
        let mut findings = HashMap::new();
        for (job, shortfall) in jobs.iter_mut().zip(&shortfalls) {
            if let Some(shortfall) = shortfall {
                findings.insert(job.owner.clone(), budget::explain_shortfall(&job.owner, *shortfall));
                job.keep_what_fits(inventory);
            }
        }
        Ok(Provided { findings, ledger, history_fits: shortfalls[jobs.len()].is_none() })
    }

    fn runner(&self) -> Runner<'_> {
        Runner { nats: &self.nats, still_missing: &self.still_missing }
    }

    async fn run_all(&mut self, jobs: &[Job], inventory: &mut Inventory) {
        let is_due =
            |job: &&Job| self.failures.get(&job.owner).is_none_or(|failure| failure.at.elapsed() > FAILURE_AGE);
        let jobs: Vec<&Job> = jobs.iter().filter(is_due).collect();
        let runner = self.runner();
        let runs = futures::stream::iter(0..jobs.len()).map(|index| runner.run(jobs[index], inventory));
        let outcomes: Vec<Done> = runs.buffered(AT_ONCE).collect().await;
        let mut may_have_raced = outcomes.iter().filter(|done| done.failure == Some(Error::NoSpace.into())).count() > 1;
        for (job, mut done) in jobs.into_iter().zip(outcomes) {
            // Several that raced for the last space may all have lost, where one alone fits.
            if may_have_raced && job.is_new && done.failure == Some(Error::NoSpace.into()) {
                done = self.runner().run(job, inventory).await;
                may_have_raced = done.failure.is_none();
            }
            for (name, info) in done.streams {
                self.still_missing.remove(&name);
                inventory.record(&name, info);
            }
            self.still_missing.extend(done.still_missing);
            self.notices.extend(done.notices.into_iter().map(|notice| (job.owner.clone(), notice)));
            self.losses.extend(done.losses);
            self.failures.remove(&job.owner);
            if let Some(error) = done.failure {
                let finding = explain(job, &error, inventory);
                self.failures.insert(job.owner.clone(), FailedJob { sizes: job.sizes(), at: Instant::now(), finding });
            }
        }
    }
}

fn explain(job: &Job, error: &OperatorError, inventory: &Inventory) -> Finding {
    if matches!(error, OperatorError::Nats(error) if error.is_duplicate_window_limit()) {
        return Reason::StorageError.because(format!(
            "ingest.idempotencyWindow is longer than this NATS allows: shorten it in the settings, or raise \
             the server's duplicate_window limit ({error})"
        ));
    }
    if *error != OperatorError::Nats(Error::NoSpace) {
        return Reason::StorageError.because(format!("cannot set up the queues: {error}"));
    }
    let reserved = |spec: &StreamSpec| inventory.last_known(spec.stream.name()).map_or(0, StreamInfo::max_bytes);
    let created_now = job.streams.iter().filter(|wanted| !wanted.is_on_need);
    let needed = created_now.map(|wanted| wanted.spec.max_bytes().saturating_sub(reserved(&wanted.spec))).sum();
    budget::explain_refusal(&job.owner, needed)
}

//! Creating and repairing streams.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tracing::warn;
use waystation_crds::config::Settings;
use waystation_crds::size;
use waystation_queue::{ENDPOINT, Error, Lane, Layout, Loss, Nats, Queue, Queues, StreamInfo, StreamSpec};

use super::inventory::Inventory;
use super::plan::{Plan, Planned};
use super::store_check::CountedLoss;
use crate::finding::{Finding, Notice, Owner, Reason};
use crate::resources::Resources;

/// How long a failure stands before the same sizes are tried again.
const FAILURE_AGE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;

pub(super) struct Provisioner {
    nats: Nats,
    layout: Layout,
    failures: HashMap<Owner, Failure>,
    /// The space that NATS has left, and when that was measured.
    space_left: Option<(Instant, u64)>,
    /// The repairs that have been made. The caller takes them.
    pub notices: Vec<(Owner, Notice)>,
    /// The streams that had vanished. The caller takes them.
    pub losses: Vec<CountedLoss>,
}

/// What a pass wants of the streams.
pub(super) struct Wanted<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub resources: &'a Resources,
    /// A config has been published before, so the endpoint queue should be there already.
    pub has_config: bool,
    pub has_same_settings: bool,
}

struct Failure {
    /// The sizes that were asked for. Asking for others ends the wait.
    sizes: Vec<u64>,
    at: Instant,
    finding: Finding,
}

/// The streams of one resource.
struct Job {
    owner: Owner,
    id: String,
    streams: Vec<WantedStream>,
    /// The resource's namespace, if it is new to the config.
    new_in: Option<String>,
    /// The resource is as it was, so any difference is someone else's doing.
    is_unchanged: bool,
}

struct WantedStream {
    spec: StreamSpec,
    should_exist: bool,
    /// Its length in the resource's status.
    last_length: Option<u64>,
}

/// What came of a job.
#[derive(Default)]
struct Done {
    /// The new state of each stream that was looked at. `None` means that it has been deleted.
    streams: Vec<(String, Option<StreamInfo>)>,
    created: Vec<String>,
    notices: Vec<Notice>,
    losses: Vec<CountedLoss>,
    failure: Option<Error>,
}

impl Job {
    fn sizes(&self) -> Vec<u64> {
        self.streams.iter().map(|stream| stream.spec.max_bytes()).collect()
    }
}

impl Provisioner {
    pub(super) fn new(nats: Nats, layout: Layout) -> Self {
        Self { nats, layout, failures: HashMap::new(), space_left: None, notices: Vec::new(), losses: Vec::new() }
    }

    /// Brings every stream in line, and returns what went wrong.
    pub(super) async fn provide(&mut self, wanted: &Wanted<'_>, inventory: &mut Inventory) -> HashMap<Owner, Finding> {
        let endpoint = self.endpoint_job(wanted);
        let lengths: HashMap<_, _> =
            wanted.resources.destinations.iter().map(|resource| (&resource.uid, &resource.last_lengths)).collect();
        let mut jobs = Vec::new();
        for planned in &wanted.plan.destinations {
            jobs.push(self.job(planned, lengths.get(&planned.entry.uid).copied(), wanted, inventory).await);
        }
        self.failures.retain(|owner, failure| {
            jobs.iter().chain([&endpoint]).any(|job| job.owner == *owner && job.sizes() == failure.sizes)
        });
        // The endpoint queue goes first, or new destinations could take the space that it needs.
        self.run_all(vec![endpoint], inventory).await;
        self.run_all(jobs, inventory).await;
        self.failures.iter().map(|(owner, failure)| (owner.clone(), failure.finding.clone())).collect()
    }

    fn endpoint_job(&self, wanted: &Wanted<'_>) -> Job {
        let settings = wanted.resources.settings.as_ref();
        let stream = WantedStream {
            spec: self.layout.endpoint(wanted.settings),
            should_exist: wanted.has_config && !self.failures.contains_key(&Owner::Settings),
            last_length: settings.and_then(|settings| settings.last_lengths.get(&Queue::Queue).copied()),
        };
        let is_unchanged = wanted.has_same_settings;
        Job { owner: Owner::Settings, id: ENDPOINT.into(), streams: vec![stream], new_in: None, is_unchanged }
    }

    async fn job(
        &self,
        planned: &Planned,
        last_lengths: Option<&BTreeMap<Queue, u64>>,
        wanted: &Wanted<'_>,
        inventory: &Inventory,
    ) -> Job {
        let Planned { entry, config, previous } = planned;
        let owner = Owner::Destination(entry.uid.clone());
        let queues = Queues::of(&self.nats, &config.id);
        let was_durable = previous.as_ref().is_some_and(|previous| previous.spec.durable != Some(false));
        // Durable messages in the queue of a destination that no longer is still need somewhere to go.
        let has_queued =
            inventory.last_known(queues.stream(Queue::Queue).name()).is_some_and(|info| info.messages() > 0);
        let needs_all = config.durable
            || inventory.has(&queues, Queue::Retry)
            || (has_queued && queues.lanes_in_use().await.is_ok_and(|lanes| lanes.contains(&Lane::Durable)));
        let mut streams = Vec::new();
        for queue in Queue::ALL {
            // The sizes of a stand-in are guesses, so its streams are left as they are.
            let is_left_alone = entry.not_understood.is_some() && inventory.has(&queues, queue);
            if !is_left_alone && (needs_all || queue == Queue::Queue || inventory.has(&queues, queue)) {
                streams.push(WantedStream {
                    spec: self.layout.queue(queue, config, (&entry.namespace, &entry.name), wanted.settings),
                    should_exist: if queue == Queue::Queue { previous.is_some() } else { was_durable },
                    last_length: last_lengths.and_then(|lengths| lengths.get(&queue).copied()),
                });
            }
        }
        Job {
            id: config.id.to_string(),
            streams,
            new_in: previous.is_none().then(|| entry.namespace.clone()),
            is_unchanged: wanted.has_same_settings && planned.is_unchanged() && !self.failures.contains_key(&owner),
            owner,
        }
    }

    async fn run_all(&mut self, mut jobs: Vec<Job>, inventory: &mut Inventory) {
        jobs.retain(|job| self.failures.get(&job.owner).is_none_or(|failure| failure.at.elapsed() > FAILURE_AGE));
        let runs: Vec<_> = jobs.iter().map(|job| self.run(job, inventory)).collect();
        let outcomes: Vec<Done> = futures::stream::iter(runs).buffered(AT_ONCE).collect().await;
        let mut may_have_raced = outcomes.iter().filter(|done| done.failure == Some(Error::NoSpace)).count() > 1;
        for (job, mut done) in jobs.iter().zip(outcomes) {
            // Several that raced for the last space may all have lost, where one alone fits.
            if may_have_raced && job.new_in.is_some() && done.failure == Some(Error::NoSpace) {
                done = self.run(job, inventory).await;
                may_have_raced = done.failure.is_none();
            }
            for (name, info) in done.streams {
                inventory.record(&name, info);
            }
            self.notices.extend(done.notices.into_iter().map(|notice| (job.owner.clone(), notice)));
            self.losses.extend(done.losses);
            self.failures.remove(&job.owner);
            if let Some(error) = done.failure {
                let finding = self.explain(job, error, inventory).await;
                self.failures.insert(job.owner.clone(), Failure { sizes: job.sizes(), at: Instant::now(), finding });
            }
        }
    }

    async fn run(&self, job: &Job, inventory: &Inventory) -> Done {
        let mut done = Done::default();
        for stream in &job.streams {
            if let Err(error) = self.ensure(job, stream, inventory, &mut done).await {
                done.failure = Some(error);
                break;
            }
        }
        // Nobody writes to a new destination's streams yet, and a part of them would only take space from others.
        if job.new_in.is_some() && done.failure == Some(Error::NoSpace) {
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
    ) -> Result<(), Error> {
        let spec = &wanted.spec;
        let name = spec.stream.name();
        let is_right = |info: &StreamInfo| spec.drift(info).is_empty();
        if inventory.listed(name).is_some_and(is_right) {
            return Ok(());
        }
        let info = match spec.stream.info().await {
            Ok(found) if is_right(&found) => found,
            Ok(found) => repair(job, spec, &found, done).await?,
            Err(Error::NoStream) => {
                let created = spec.create().await?;
                done.created.push(name.into());
                let last_known = inventory.last_known(name);
                if (wanted.should_exist || last_known.is_some()) && job.new_in.is_none() && created.last().sequence == 0
                {
                    done.losses.push(self.loss(job, name, last_known.map(StreamInfo::messages).or(wanted.last_length)));
                }
                created
            }
            // It is electing a leader, and there is nothing to mend.
            Err(_) if inventory.last_known(name).is_some_and(is_right) => return Ok(()),
            Err(error) => return Err(error),
        };
        done.streams.push((name.into(), Some(info)));
        Ok(())
    }

    fn loss(&self, job: &Job, stream: &str, messages: Option<u64>) -> CountedLoss {
        let at = self.nats.now();
        let what = match messages {
            Some(messages) => format!("the {messages} messages last seen in it, and any newer, are lost"),
            None => "whatever it held is lost".into(),
        };
        let message = format!("the stream {stream} had been deleted and was made again, at {at}: {what}");
        CountedLoss { loss: Loss { at, destination: Some(job.id.clone()), message }, messages: messages.unwrap_or(0) }
    }

    async fn explain(&mut self, job: &Job, error: Error, inventory: &Inventory) -> Finding {
        if error.is_duplicate_window_limit() {
            return Reason::StorageError.because(format!(
                "ingest.idempotencyWindow is longer than this NATS allows: shorten it in the settings, or raise \
                 the server's duplicate_window limit ({error})"
            ));
        }
        if error != Error::NoSpace {
            return Reason::StorageError.because(format!("cannot set up the queues: {error}"));
        }
        let reserved = |spec: &StreamSpec| inventory.last_known(spec.stream.name()).map_or(0, StreamInfo::max_bytes);
        let needed: u64 =
            job.streams.iter().map(|wanted| wanted.spec.max_bytes().saturating_sub(reserved(&wanted.spec))).sum();
        if self.space_left.is_none_or(|(measured_at, _)| measured_at.elapsed() > FAILURE_AGE) {
            self.space_left = self.layout.space_left(needed).await.ok().map(|left| (Instant::now(), left));
        }
        let left = self.space_left.map_or("less".into(), |(_, left)| format!("about {}", size::format(left)));
        let field = if job.owner == Owner::Settings { "endpointQueueSize" } else { "storage" };
        Reason::InsufficientStorage.because(format!(
            "needs {} more on each NATS server that holds a replica, and {left} is left: lower {field}, or give NATS more disk",
            size::format(needed)
        ))
    }
}

async fn repair(job: &Job, spec: &StreamSpec, found: &StreamInfo, done: &mut Done) -> Result<StreamInfo, Error> {
    // The plan did not know of this stream if it had no leader when the streams were listed.
    if let Some((namespace, holder)) = job.new_in.as_ref().zip(found.holder())
        && holder.namespace != *namespace
    {
        return Err(Error::failed("adopt the queues", format!("they belong to the namespace {}", holder.namespace)));
    }
    let drift = spec.drift(found);
    let updated = spec.update(found).await?;
    let is_shrinking = drift == ["max_bytes"] && found.is_shrinking();
    if job.is_unchanged && !is_shrinking {
        let message = format!("the stream {} had been changed, and was repaired: {}", found.name(), drift.join(", "));
        warn!(destination = job.id, "{message}");
        done.notices.push(Notice::warning("StreamRepaired", message));
    }
    Ok(updated)
}

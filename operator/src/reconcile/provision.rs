//! Creating, repairing and removing streams.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tracing::{info, warn};
use waystation_crds::config::Settings;
use waystation_crds::size;
use waystation_queue::metrics::{Dropped, dropped};
use waystation_queue::{ENDPOINT, Error, Lane, Layout, Nats, Queue, Queues, StreamInfo, StreamSpec};

use crate::reconcile::plan::{Plan, Planned};
use crate::resources::{Finding, Notice, Reason};

/// How old the list of streams may be.
const LIST_AGE: Duration = Duration::from_secs(2);
/// How long a failure stands before the same sizes are tried again.
const FAILURE_AGE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;
/// Stands for the destination in the count of what was purged with it, since its own series go away.
pub(crate) const DELETED: &str = "_deleted";

pub(crate) type Streams = HashMap<String, StreamInfo>;

pub(crate) struct Provisioner {
    nats: Nats,
    layout: Layout,
    /// By name. One that NATS could not list keeps its last known state.
    pub streams: Streams,
    unlisted: HashSet<String>,
    listed: Option<Instant>,
    /// By uid, with the sizes that were asked for.
    failures: HashMap<String, (Vec<u64>, Instant, Finding)>,
    space_left: Option<(Instant, u64)>,
    pub notices: Vec<Notice>,
}

/// The streams of one resource.
struct Job {
    uid: String,
    id: String,
    /// Each with whether it should be there already.
    specs: Vec<(StreamSpec, bool)>,
    is_new: bool,
    /// The resource is as it was, so any difference is someone else's doing.
    unchanged: bool,
}

#[derive(Default)]
struct Done {
    infos: Vec<(String, Option<StreamInfo>)>,
    notices: Vec<Notice>,
    failure: Option<Error>,
}

impl Provisioner {
    pub(crate) fn new(nats: &Nats, layout: &Layout) -> Self {
        Self {
            nats: nats.clone(),
            layout: layout.clone(),
            streams: Streams::new(),
            unlisted: HashSet::new(),
            listed: None,
            failures: HashMap::new(),
            space_left: None,
            notices: Vec::new(),
        }
    }

    /// Lists the streams if that is due, and makes sure of the buckets.
    pub(crate) async fn survey(&mut self) -> Result<(), Error> {
        if self.listed.is_some_and(|listed| listed.elapsed() < LIST_AGE) {
            return Ok(());
        }
        for spec in self.layout.buckets() {
            match spec.stream.info().await {
                Err(Error::NoStream) => spec.create().await.map(drop)?,
                Ok(found) if !spec.drift(&found).is_empty() => spec.update(&found).await.map(drop)?,
                other => other.map(drop)?,
            }
        }
        let listed = self.layout.list().await?;
        self.unlisted = self.streams.keys().filter(|name| !listed.contains_key(*name)).cloned().collect();
        self.streams.extend(listed);
        self.listed = Some(Instant::now());
        Ok(())
    }

    pub(crate) fn forget_survey(&mut self) {
        self.listed = None;
    }

    pub(crate) fn has(&self, queues: &Queues, queue: Queue) -> bool {
        self.streams.contains_key(queues.stream(queue).name())
    }

    /// Brings every stream in line. Returns what went wrong, by uid. The endpoint queue's is empty.
    pub(crate) async fn provide(
        &mut self,
        plan: &Plan,
        first_config: bool,
        same_settings: bool,
    ) -> HashMap<String, Finding> {
        let specs = vec![(self.layout.endpoint(&plan.settings), !first_config)];
        let mut jobs =
            vec![Job { uid: String::new(), id: ENDPOINT.into(), specs, is_new: false, unchanged: same_settings }];
        for planned in &plan.destinations {
            jobs.push(self.job(planned, &plan.settings, same_settings).await);
        }
        let sizes = |job: &Job| job.specs.iter().map(|(spec, _)| spec.max_bytes()).collect::<Vec<_>>();
        self.failures.retain(|uid, (asked, ..)| jobs.iter().any(|job| job.uid == *uid && sizes(job) == *asked));
        jobs.retain(|job| self.failures.get(&job.uid).is_none_or(|(_, at, _)| at.elapsed() > FAILURE_AGE));
        // The endpoint queue goes first, or new destinations could take the space that it needs.
        let rest = jobs.split_off(usize::from(jobs.first().is_some_and(|job| job.uid.is_empty())));
        for jobs in [jobs, rest] {
            let runs: Vec<_> = jobs.iter().map(|job| self.run(job)).collect();
            let outcomes: Vec<Done> = futures::stream::iter(runs).buffered(AT_ONCE).collect().await;
            let mut crowded = outcomes.iter().filter(|done| done.failure == Some(Error::NoSpace)).count() > 1;
            for (job, mut done) in jobs.iter().zip(outcomes) {
                // Several that raced for the last space may all have lost, where one alone fits.
                if crowded && job.is_new && done.failure == Some(Error::NoSpace) {
                    done = self.run(job).await;
                    crowded = done.failure.is_none();
                }
                let failure = self.record(done);
                self.failures.remove(&job.uid);
                if let Some(error) = failure {
                    let finding = self.explain(job, error).await;
                    self.failures.insert(job.uid.clone(), (sizes(job), Instant::now(), finding));
                }
            }
        }
        self.failures.iter().map(|(uid, (_, _, finding))| (uid.clone(), finding.clone())).collect()
    }

    fn record(&mut self, done: Done) -> Option<Error> {
        for (name, info) in done.infos {
            self.unlisted.remove(&name);
            _ = match info {
                Some(info) => self.streams.insert(name, info),
                None => self.streams.remove(&name),
            };
        }
        self.notices.extend(done.notices);
        done.failure
    }

    async fn job(&self, planned: &Planned, settings: &Settings, same_settings: bool) -> Job {
        let Planned { entry, config, previous } = planned;
        let queues = Queues::of(&self.nats, &config.id);
        let was_durable = previous.as_ref().is_some_and(|previous| previous.spec.durable != Some(false));
        // Durable messages in the queue of a destination that no longer is still need somewhere to go.
        let has_queued = self.streams.get(queues.stream(Queue::Queue).name()).is_some_and(|info| info.messages() > 0);
        let needs_all = config.durable
            || self.has(&queues, Queue::Retry)
            || (has_queued && queues.lanes_in_use().await.is_ok_and(|lanes| lanes[Lane::Durable as usize]));
        let wanted =
            Queue::ALL.into_iter().filter(|&queue| needs_all || queue == Queue::Queue || self.has(&queues, queue));
        let spec = |queue| {
            let expected = if queue == Queue::Queue { previous.is_some() } else { was_durable };
            (self.layout.queue(queue, config, (&entry.namespace, &entry.name), settings), expected)
        };
        Job {
            uid: entry.uid.clone(),
            id: config.id.to_string(),
            specs: wanted.map(spec).collect(),
            is_new: previous.is_none(),
            unchanged: same_settings && previous.as_ref() == Some(entry) && !self.failures.contains_key(&entry.uid),
        }
    }

    async fn run(&self, job: &Job) -> Done {
        let (mut done, mut created) = (Done::default(), Vec::new());
        for (spec, expected) in &job.specs {
            match self.ensure(job, spec, *expected, &mut done).await {
                Ok(was_created) => created.extend(was_created.then_some(&spec.stream)),
                Err(error) => {
                    done.failure = Some(error);
                    break;
                }
            }
        }
        // Nobody writes to a new destination's streams yet, and a part of them would only take space from others.
        if job.is_new && done.failure == Some(Error::NoSpace) {
            for stream in created {
                if stream.delete().await.is_ok() {
                    done.infos.push((stream.name().into(), None));
                }
            }
        }
        done
    }

    /// Returns whether the stream had to be created.
    async fn ensure(&self, job: &Job, spec: &StreamSpec, expected: bool, done: &mut Done) -> Result<bool, Error> {
        let (name, destination) = (spec.stream.name(), job.id.as_str());
        let known = self.streams.get(name);
        if known.is_some_and(|known| !self.unlisted.contains(name) && spec.drift(known).is_empty()) {
            return Ok(false);
        }
        let mut notice = |reason, is_warning, message: String| {
            if is_warning {
                warn!(destination, "{message}")
            } else {
                info!(destination, "{message}")
            }
            done.notices.push(Notice { uid: job.uid.clone(), reason, message, is_warning });
        };
        let (info, was_created) = match spec.stream.info().await {
            Ok(found) if spec.drift(&found).is_empty() => (found, false),
            Ok(found) => {
                let (updated, drift) = (spec.update(&found).await?, spec.drift(&found));
                let is_shrinking = drift == ["max_bytes"] && found.is_shrinking();
                if job.unchanged && !is_shrinking {
                    notice(
                        "StreamRepaired",
                        true,
                        format!("the stream {name} had been changed, and was repaired: {}", drift.join(", ")),
                    );
                }
                (updated, false)
            }
            Err(Error::NoStream) => {
                let created = spec.create().await?;
                if expected && created.last().sequence == 0 {
                    let lost = known.map(StreamInfo::messages);
                    dropped(destination, Dropped::StreamLost, lost.unwrap_or(0));
                    let held = lost.map_or("whatever it held".into(), |lost| {
                        format!("the {lost} messages last seen in it, and any newer,")
                    });
                    notice(
                        "MessagesLost",
                        true,
                        format!("the stream {name} had been deleted and was made again: {held} are lost"),
                    );
                }
                (created, true)
            }
            // It is electing a leader, and there is nothing to mend.
            Err(_) if known.is_some_and(|known| spec.drift(known).is_empty()) => return Ok(false),
            Err(error) => return Err(error),
        };
        done.infos.push((name.into(), Some(info)));
        Ok(was_created)
    }

    async fn explain(&mut self, job: &Job, error: Error) -> Finding {
        if error != Error::NoSpace {
            return Reason::StorageError.because(format!("cannot set up the queues: {error}"));
        }
        let reserved = |spec: &StreamSpec| self.streams.get(spec.stream.name()).map_or(0, StreamInfo::max_bytes);
        let needed: u64 = job.specs.iter().map(|(spec, _)| spec.max_bytes().saturating_sub(reserved(spec))).sum();
        if self.space_left.is_none_or(|(measured, _)| measured.elapsed() > FAILURE_AGE) {
            self.space_left = self.layout.space_left(needed).await.ok().map(|left| (Instant::now(), left));
        }
        let left = self.space_left.map_or("less".into(), |(_, left)| format!("about {}", size::format(left)));
        let field = if job.uid.is_empty() { "endpointQueueSize" } else { "storage" };
        Reason::InsufficientStorage.because(format!(
            "needs {} more on each NATS server that holds a replica, and {left} is left: lower {field}, or give NATS more disk",
            size::format(needed)
        ))
    }

    /// Whether a stream is empty or missing, as of now.
    async fn is_empty(&mut self, queues: &Queues, queue: Queue) -> Result<bool, Error> {
        let stream = queues.stream(queue);
        let info = match stream.info().await {
            Err(Error::NoStream) => None,
            other => Some(other?),
        };
        let is_empty = info.as_ref().is_none_or(|info| info.messages() == 0);
        self.record(Done { infos: vec![(stream.name().into(), info)], ..Done::default() });
        Ok(is_empty)
    }

    /// Whether nothing is left to deliver. Once nobody adds to the queue, this stays true.
    pub(crate) async fn is_drained(&mut self, queues: &Queues) -> Result<bool, Error> {
        Ok(self.is_empty(queues, Queue::Queue).await? && self.is_empty(queues, Queue::Retry).await?)
    }

    async fn delete_if_empty(&mut self, queues: &Queues, which: &[Queue]) -> Result<(), Error> {
        for &queue in which {
            if self.has(queues, queue) && self.is_empty(queues, queue).await? {
                queues.stream(queue).delete().await?;
                self.streams.remove(queues.stream(queue).name());
                self.space_left = None;
            }
        }
        Ok(())
    }

    /// Gives back the space of a destination that is no longer durable, once its backlog has gone.
    pub(crate) async fn trim(&mut self, queues: &Queues) -> Result<(), Error> {
        let is_empty = |queue| self.streams.get(queues.stream(queue).name()).map(|info| info.messages() == 0);
        let may_go = is_empty(Queue::Retry).or(is_empty(Queue::Dead)) == Some(true);
        if may_go
            && !queues.lanes_in_use().await?[Lane::Durable as usize]
            && self.is_empty(queues, Queue::Retry).await?
        {
            self.delete_if_empty(queues, &[Queue::Retry, Queue::Dead]).await?;
        }
        Ok(())
    }

    /// Deletes the streams that have no destination and nothing left in them.
    pub(crate) async fn sweep(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let mut orphans = HashMap::new();
        for (info, holder) in self.streams.values().filter_map(|info| Some((info, info.holder()?))) {
            if !is_wanted(holder.id.folded()) {
                let (_, may_go) = orphans.entry(holder.id.folded().to_owned()).or_insert((holder.id, false));
                *may_go |= info.messages() == 0 || self.unlisted.contains(info.name());
            }
        }
        for (id, _) in orphans.into_values().filter(|(_, may_go)| *may_go) {
            let queues = Queues::of(&self.nats, &id);
            // Trouble with one must not fail the pass, and the next tries again.
            if self.is_drained(&queues).await == Ok(true) {
                _ = self.delete_if_empty(&queues, &Queue::ALL).await;
            }
        }
    }
}

/// Deletes all of a destination's messages along with it.
pub(crate) async fn purge_deleted(queues: &Queues, destination: &str) -> Result<(), Error> {
    let messages = queues.purge(&Queue::ALL).await?;
    if messages > 0 {
        dropped(DELETED, Dropped::Purged, messages);
        warn!(destination, messages, "purged the messages of a deleted destination");
    }
    Ok(())
}

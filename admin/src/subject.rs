//! The queues that an id in a request stands for.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;
use waystation_api::Address;
use waystation_cluster::control::{self, Command};
use waystation_cluster::{Entry, Snapshot};
use waystation_crds::DestinationId;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_jetstream::Error;
use waystation_message::{ENDPOINT, Queue};
use waystation_operator::{DELETED, Hub};
use waystation_queue::{Browser, HubStream, Queues, Record, Writer};

use crate::error::ApiError;

/// How long a command waits for a worker that is starting or stopping.
const WORKER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long queues may be without a worker while their owner hands them over.
const HANDOVER: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The most messages that one request may name.
const MAX_NAMED: usize = 1000;

pub(crate) fn check_named(messages: &[Address]) -> Result<(), ApiError> {
    if (1..=MAX_NAMED).contains(&messages.len()) {
        return Ok(());
    }
    Err(ApiError::new(400, format!("messages: name from 1 to {MAX_NAMED}")))
}

/// A destination, orphaned queues, or the endpoint queue.
pub(crate) struct Subject {
    pub id: String,
    pub queues: Queues,
    pub writer: Writer,
    /// It is missing for orphaned queues and the endpoint queue.
    pub entry: Option<Entry>,
    /// The settings in force, if this version can read them.
    pub settings: Option<Settings>,
    /// The namespace that orphaned queues were left by.
    orphaned_in: Option<String>,
}

impl Subject {
    fn new(id: String, queues: Queues, entry: Option<Entry>, settings: Option<Settings>) -> Self {
        Self { id, writer: Writer::new(&queues), queues, entry, settings, orphaned_in: None }
    }

    pub(crate) async fn find(hub: &Hub, id: &str) -> Result<Self, ApiError> {
        let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
        let settings = snapshot.compile_settings().ok().filter(|_| snapshot.not_understood.is_none());
        if id == ENDPOINT {
            return Ok(Self::new(id.into(), Queues::endpoint(&hub.nats), None, settings));
        }
        let wanted = DestinationId::new(id).ok();
        let mut known: Vec<(DestinationId, Option<Entry>)> =
            snapshot.destinations.into_iter().filter_map(|entry| Some((entry.id()?, Some(entry)))).collect();
        let place_in = |known: &[(DestinationId, _)]| known.iter().position(|(id, _)| Some(id) == wanted.as_ref());
        let mut orphaned_in = None;
        if place_in(&known).is_none() {
            for holder in hub.layout().list().await?.streams.values().filter_map(|info| info.holder()) {
                if Some(&holder.id) == wanted.as_ref() {
                    orphaned_in = Some(holder.namespace);
                }
                if !known.iter().any(|(id, _)| *id == holder.id) {
                    known.push((holder.id, None));
                }
            }
        }
        let place =
            place_in(&known).ok_or_else(|| ApiError::unknown_id(id, known.iter().map(|(id, _)| id.as_str())))?;
        let (id, entry) = known.swap_remove(place);
        Ok(Self { orphaned_in, ..Self::new(id.to_string(), Queues::of(&hub.nats, &id), entry, settings) })
    }

    /// The namespace that the queues belong to, and the Destination's name unless they are orphaned.
    pub(crate) fn resource(&self) -> Option<(&str, Option<&str>)> {
        match &self.entry {
            Some(entry) => Some((&entry.namespace, Some(&entry.name))),
            None => Some((self.orphaned_in.as_deref()?, None)),
        }
    }

    /// A destination that has left the hub with its streams.
    pub(crate) fn gone(hub: &Hub, id: &str) -> Result<Self, ApiError> {
        let id = DestinationId::new(id).map_err(|cause| ApiError::new(400, format!("the id {cause}")))?;
        Ok(Self::new(id.to_string(), Queues::of(&hub.nats, &id), None, None))
    }

    pub(crate) fn require_destination(&self) -> Result<&Entry, ApiError> {
        self.entry.as_ref().ok_or_else(|| match self.id.as_str() {
            ENDPOINT => ApiError::new(409, "held messages can only be listed, shown and purged"),
            id => ApiError::new(
                409,
                format!("the queues of {id:?} are orphaned: apply a Destination with that id to adopt them"),
            ),
        })
    }

    /// The destination's config, if it has one that this version can read.
    pub(crate) fn config(&self) -> Option<DestinationConfig> {
        self.entry.clone()?.compile(self.settings.as_ref()?).ok()
    }

    /// Whether a worker or the releaser should be running for these queues.
    fn should_have_owner(&self) -> bool {
        self.entry.is_some() || self.id == ENDPOINT
    }

    /// Orphaned queues have no series of their own.
    pub(crate) fn metric_label(&self) -> &str {
        if self.should_have_owner() { &self.id } else { DELETED }
    }

    /// The owner's answer to a command, or nothing if there is no owner.
    pub(crate) async fn command(&self, hub: &Hub, command: &Command) -> Result<Option<control::Answer>, ApiError> {
        let started = Instant::now();
        loop {
            let answer = tokio::select! {
                answer = control::send(&self.queues, command) => answer,
                () = self.has_lost_its_owner(hub) => return Ok(None),
            };
            match answer {
                Err(Error::NoResponders) if !self.should_have_owner() || started.elapsed() > HANDOVER => {
                    return Ok(None);
                }
                Ok(control::Answer::Busy) if started.elapsed() > WORKER_TIMEOUT => {
                    return Err(ApiError::new(503, "the worker is busy, starting or stopping"));
                }
                Err(Error::NoResponders) | Ok(control::Answer::Busy) => sleep(POLL_INTERVAL).await,
                Ok(control::Answer::Failed(cause)) => return Err(ApiError::new(409, cause)),
                answer => return Ok(Some(answer?)),
            }
        }
    }

    /// The answer of an owner that the command cannot do without.
    pub(crate) async fn ask_owner(&self, hub: &Hub, command: &Command) -> Result<control::Answer, ApiError> {
        self.command(hub, command).await?.ok_or_else(|| ApiError::new(503, format!("no dispatcher owns {:?}", self.id)))
    }

    /// Returns once no pod holds a lease for the queues. NATS says that nobody listens only if nobody else has
    /// subscribed, and not at all of a pod that is frozen.
    async fn has_lost_its_owner(&self, hub: &Hub) {
        loop {
            sleep(HANDOVER).await;
            let Ok(cluster) = hub.cluster().await else { continue };
            if cluster.owner(self.queues.hash()).and_then(|pod| cluster.pod(pod)).is_none() {
                return;
            }
        }
    }

    /// Passes the first message with each address to `keep`, and returns what that makes of them. There is no index,
    /// so this reads the queues until it has found them all.
    pub(crate) async fn search<T>(
        &self,
        queues: &[Queue],
        addresses: &[Address],
        keep: impl Fn(Address, Queue, Record) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut missing = Named::new(addresses);
        let mut found = Vec::new();
        // The queues take turns, so that a long one does not delay a find in a short one.
        let mut turns = VecDeque::new();
        for &queue in queues {
            turns.push_back((queue, Browser::open(self.queues.stream(queue).clone(), 0).await?));
        }
        while !missing.is_empty()
            && let Some((queue, mut browser)) = turns.pop_front()
        {
            let batch = browser.batch().await?;
            if !batch.is_empty() {
                turns.push_back((queue, browser));
            }
            for record in batch {
                found.extend(missing.take(&record).map(|address| keep(address, queue, record)));
            }
        }
        Ok(found)
    }
}

/// The messages that a request names.
pub(crate) struct Named(HashMap<Uuid, Vec<Address>>);

impl Named {
    pub(crate) fn new(addresses: &[Address]) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for address in addresses.iter().collect::<HashSet<_>>() {
            by_id.entry(address.id).or_default().push(*address);
        }
        Self(by_id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The address by which this message is named, if it is.
    pub(crate) fn find(&self, Record { envelope, .. }: &Record) -> Option<Address> {
        self.0.get(&envelope.id)?.iter().copied().find(|address| address.names(envelope.id, envelope.accepted))
    }

    /// Like [`Self::find`], but the address then names no other message.
    fn take(&mut self, record: &Record) -> Option<Address> {
        let address = self.find(record)?;
        let others = self.0.get_mut(&address.id)?;
        others.retain(|other| *other != address);
        if others.is_empty() {
            self.0.remove(&address.id);
        }
        Some(address)
    }
}

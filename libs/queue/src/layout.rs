//! Which streams a hub has and how each is set up. The operator creates them, but for those that a pod makes on need.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use waystation_crds::config::{DestinationConfig, Settings, Storage};
use waystation_crds::size::MI;
use waystation_jetstream::{
    Bucket, EVERY_SUBJECT, Error, LONG_TIMEOUT, MIN_AGE, Nats, REQUEST_TIMEOUT, Stream, StreamInfo,
};
use waystation_message::Queue;

use crate::metadata::{ELASTIC, HubStream, ID, MADE, NAMESPACE, ON_NEED, PACKS, QUEUE, RESOURCE};
use crate::pack::length::counted_info;
use crate::pool::ledger::Terms;
use crate::queues::Queues;
use crate::stream_kind::BUCKET;
use crate::stream_spec::{Keeps, StreamSpec};

const COUNTS_AT_ONCE: usize = 64;

/// Describes and lists the hub's streams.
#[derive(Clone)]
pub struct Layout {
    nats: Nats,
    replicas: u8,
}

/// How the queues whose size is not set are sized.
#[derive(Clone, Copy)]
pub struct Sizing {
    /// The pool that they grow from.
    pub terms: Terms,
    /// The limit of their tenant, if that has one.
    pub tenant_size: Option<u64>,
    /// Whether the bucket for the notes of packs exists. Until it does, nothing is packed.
    pub has_packs_bucket: bool,
}

/// The hub's streams, but for its buckets. A stream that is in neither list may still exist.
#[derive(Default)]
pub struct Listing {
    /// The streams whose leaders answered, by name.
    pub streams: HashMap<String, StreamInfo>,
    /// The names of the streams that exist, and of which nothing else is known.
    pub leaderless: BTreeSet<String>,
}

impl Layout {
    /// The layout of a hub whose streams are each held by `replicas` servers.
    pub fn new(nats: Nats, replicas: u8) -> Self {
        Self { nats, replicas }
    }

    /// The connection that it lists through.
    pub fn nats(&self) -> &Nats {
        &self.nats
    }

    /// A work queue that never removes a message by itself. It remembers the id of a move for the server's default
    /// window, which is two minutes unless the server has a lower limit.
    fn work_queue(&self, stream: &Stream, subjects: Vec<String>, max_bytes: u64) -> StreamSpec {
        StreamSpec {
            stream: stream.clone(),
            headroom: 0,
            subjects,
            replicas: self.replicas.into(),
            max_bytes,
            keeps: Keeps::Unacknowledged,
            duplicate_window: Duration::ZERO,
            metadata: Vec::new(),
        }
    }

    /// The key-value buckets: for the config, for the pods' state, and for the notes of packs.
    pub fn buckets(&self) -> [StreamSpec; 3] {
        [("config", 64 * MI), ("state", 32 * MI), ("packs", 8 * MI)].map(|(purpose, size)| {
            let bucket = Bucket::new(&self.nats, purpose);
            let mut spec = self.work_queue(&bucket.stream, vec![bucket.subject(EVERY_SUBJECT)], size);
            spec.keeps = Keeps::LastOfSubject;
            spec.set_metadata(BUCKET, purpose);
            spec
        })
    }

    /// The endpoint queue.
    pub fn endpoint(&self, settings: &Settings, sizing: Sizing) -> StreamSpec {
        self.sized(&Queues::endpoint(&self.nats), Queue::Queue, settings.endpoint_queue_size, settings, sizing)
    }

    /// The three streams of the Destination with this namespace and name, in the order of [`Queue::ALL`].
    pub fn queues(
        &self,
        config: &DestinationConfig,
        (namespace, name): (&str, &str),
        settings: &Settings,
        sizing: Sizing,
    ) -> [StreamSpec; 3] {
        let queues = Queues::of(&self.nats, &config.id);
        let Storage { queue, retry, dead_letters, .. } = config.storage;
        let mut specs =
            [(Queue::Queue, queue), (Queue::Retry, retry), (Queue::Dead, dead_letters)].map(|(queue, size)| {
                let mut spec = self.sized(&queues, queue, size, settings, sizing);
                spec.set_metadata(QUEUE, queue.label());
                for (key, value) in [(ID, config.id.as_str()), (NAMESPACE, namespace), (RESOURCE, name)] {
                    spec.set_metadata(key, value.to_owned());
                }
                spec
            });
        if specs[1..].iter().any(StreamSpec::is_elastic) {
            specs[0].set_metadata(ON_NEED, "true");
        }
        if sizing.has_packs_bucket {
            specs[0].set_metadata(PACKS, "true");
        }
        specs
    }

    fn sized(
        &self,
        queues: &Queues,
        queue: Queue,
        given: Option<u64>,
        settings: &Settings,
        sizing: Sizing,
    ) -> StreamSpec {
        let terms = Terms::new(None, None, settings);
        let is_elastic = given.is_none();
        let size = given.unwrap_or_else(|| sizing.terms.allotment(queue, sizing.tenant_size));
        // Rescheduling stores the new copy before it removes the old, so a retry queue has room for one more message.
        let headroom = if queue == Queue::Retry && !is_elastic { size.min(terms.largest_message) } else { 0 };
        let mut spec = self.without_metadata(queues, queue, size + headroom, terms.dead_letter_millis);
        spec.headroom = headroom;
        // Ingest writes to a queue, so that remembers idempotency keys.
        if queue == Queue::Queue && !settings.idempotency_window.is_zero() {
            spec.duplicate_window = settings.idempotency_window.max(MIN_AGE);
        }
        if is_elastic {
            spec.set_metadata(ELASTIC, "true");
        }
        spec
    }

    fn without_metadata(&self, queues: &Queues, queue: Queue, size: u64, dead_letter_millis: u64) -> StreamSpec {
        let mut spec = self.work_queue(queues.stream(queue), queues.subjects(queue), size);
        if queue == Queue::Dead {
            spec.keeps = Keeps::UpToAge(Duration::from_millis(dead_letter_millis));
        }
        spec
    }

    /// A retry queue or dead letters as a pod creates them. `model` is the destination's queue.
    pub(crate) fn on_need(
        queues: &Queues,
        queue: Queue,
        model: &StreamInfo,
        size: u64,
        dead_letter_millis: u64,
    ) -> StreamSpec {
        let mut spec = Self::new(queues.nats().clone(), 1).without_metadata(queues, queue, size, dead_letter_millis);
        spec.replicas = model.config.num_replicas;
        for key in [ID, NAMESPACE, RESOURCE] {
            spec.set_metadata(key, model.metadata(key).unwrap_or_default().to_owned());
        }
        spec.set_metadata(QUEUE, queue.label());
        spec.set_metadata(ELASTIC, "true");
        spec.set_metadata(MADE, uuid::Uuid::new_v4().simple().to_string());
        spec
    }

    /// Lists the hub's streams. It fails if the server is too old.
    pub async fn list(&self) -> Result<Listing, Error> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            limit: usize,
            streams: Option<Vec<StreamInfo>>,
            missing: Option<Vec<String>>,
        }
        self.nats.check_server()?;
        let mut listing = Listing::default();
        let mut offset = 0;
        loop {
            let request = json!({"subject": format!("{}.>", self.nats.prefix()), "offset": offset});
            let page: Page = self.nats.api("STREAM.LIST", request, LONG_TIMEOUT).await?;
            listing.leaderless.extend(page.missing.into_iter().flatten());
            for info in page.streams.into_iter().flatten() {
                // A stream whose servers are all down is listed as empty, and is also named as missing.
                if info.is_leaderless() || listing.leaderless.contains(info.name()) {
                    listing.leaderless.insert(info.name().into());
                } else {
                    listing.streams.insert(info.name().into(), info);
                }
            }
            offset += page.limit.max(1);
            if offset >= page.total {
                self.count_packed_messages(&mut listing).await;
                return Ok(listing);
            }
        }
    }

    /// A list has no totals for subjects, so each queue that may have packs is asked by itself.
    async fn count_packed_messages(&self, listing: &mut Listing) {
        let count = |name: String| async move {
            let counted = counted_info(&Stream::new(&self.nats, name.clone())).await;
            (name, counted)
        };
        let names: Vec<String> =
            listing.streams.values().filter(|info| info.may_have_packs()).map(|info| info.name().into()).collect();
        let mut counts = futures::stream::iter(names).map(count).buffer_unordered(COUNTS_AT_ONCE);
        while let Some((name, counted)) = counts.next().await {
            if let Ok(info) = counted {
                listing.streams.insert(name, info);
            } else {
                listing.streams.remove(&name);
                listing.leaderless.insert(name);
            }
        }
    }

    /// What the NATS account may store, counting one copy of each message, if it has a limit.
    pub async fn account_limit(&self) -> Result<Option<u64>, Error> {
        #[derive(Deserialize)]
        struct Account {
            limits: Limits,
            #[serde(default)]
            tiers: HashMap<String, Account>,
        }
        #[derive(Deserialize)]
        struct Limits {
            max_storage: i64,
        }
        // NATS writes "no limit" as -1.
        let limit = |account: &Account| u64::try_from(account.limits.max_storage).ok().filter(|&bytes| bytes > 0);
        let account: Account = self.nats.api("INFO", (), REQUEST_TIMEOUT).await?;
        // A tier is for streams with one number of replicas, and counts one copy. The whole account counts them all.
        Ok(match account.tiers.get(&format!("R{}", self.replicas)) {
            Some(tier) => limit(tier),
            None => limit(&account).map(|bytes| bytes / u64::from(self.replicas)),
        })
    }
}

//! Which streams each resource should have.

use std::collections::{BTreeMap, HashSet};

use waystation_crds::config::Settings;
use waystation_jetstream::{Nats, StreamInfo};
use waystation_message::{ENDPOINT, Lane, Queue};
use waystation_queue::{HubStream, Layout, Queues, Request, StreamSpec};

use super::wanted::Wanted;
use crate::finding::Owner;
use crate::reconcile::budget;
use crate::reconcile::inventory::Inventory;
use crate::reconcile::plan::Planned;

/// The streams of one resource.
pub(super) struct Job {
    pub owner: Owner,
    pub id: String,
    pub streams: Vec<WantedStream>,
    /// The resource's namespace. It is empty for the endpoint queue.
    pub namespace: String,
    /// The resource is not in the config yet.
    pub is_new: bool,
    /// The resource is as it was, so any difference is someone else's doing.
    pub is_unchanged: bool,
}

/// One stream of a job.
pub(super) struct WantedStream {
    pub spec: StreamSpec,
    pub should_exist: bool,
    /// A pod creates it when it needs it.
    pub is_on_need: bool,
    /// The spec is good for creating the stream, and not for changing it.
    pub is_create_only: bool,
    /// Its length in the resource's status.
    pub last_length: Option<u64>,
}

impl Job {
    pub(super) fn sizes(&self) -> Vec<u64> {
        self.streams.iter().map(|stream| stream.spec.max_bytes()).collect()
    }

    pub(super) fn request(&self, settings: &Settings, inventory: &Inventory) -> Request {
        Request {
            namespace: self.namespace.clone(),
            tenant_size: budget::tenant_size(settings, &self.namespace),
            streams: self.streams.iter().map(|stream| budget::demand(&stream.spec, !self.is_new, inventory)).collect(),
        }
    }

    /// Leaves out the streams that need more space, for a job that does not fit. Lowering a size still works.
    pub(super) fn keep_what_fits(&mut self, inventory: &Inventory) {
        let known = |spec: &StreamSpec| inventory.last_known(spec.stream.name());
        let needs_no_more = |spec: &StreamSpec| {
            spec.is_elastic() || known(spec).is_some_and(|info| info.max_bytes() >= spec.max_bytes())
        };
        let wanted = self.streams.len();
        self.streams.retain(|stream| !self.is_new && needs_no_more(&stream.spec));
        if self.streams.len() == wanted {
            return;
        }
        // The marks on a destination's streams say who creates the missing ones, so they change together or not at all.
        for stream in &mut self.streams {
            stream.is_create_only |= !known(&stream.spec).is_some_and(|info| stream.spec.has_same_sizing(info));
        }
    }
}

/// Makes the jobs of one pass.
pub(super) struct Jobs<'a> {
    pub nats: &'a Nats,
    pub layout: &'a Layout,
    /// The resources whose last job has failed, or did not fit.
    pub held_up: HashSet<&'a Owner>,
}

impl Jobs<'_> {
    pub(super) fn endpoint_job(&self, wanted: &Wanted<'_>) -> Job {
        let settings = wanted.resources.settings.as_ref();
        let stream = WantedStream {
            spec: self.layout.endpoint(wanted.settings, wanted.sizing("")),
            should_exist: wanted.has_config && !self.held_up.contains(&Owner::Settings),
            is_on_need: false,
            is_create_only: !wanted.knows_settings,
            last_length: settings.and_then(|settings| settings.last_lengths.get(&Queue::Queue).copied()),
        };
        Job {
            owner: Owner::Settings,
            id: ENDPOINT.into(),
            streams: vec![stream],
            namespace: String::new(),
            is_new: false,
            is_unchanged: wanted.has_same_settings && !self.held_up.contains(&Owner::Settings),
        }
    }

    pub(super) async fn job(
        &self,
        planned: &Planned,
        last_lengths: Option<&BTreeMap<Queue, u64>>,
        wanted: &Wanted<'_>,
        inventory: &Inventory,
    ) -> Job {
        let Planned { entry, config, previous } = planned;
        let owner = Owner::Destination(entry.uid.clone());
        let queues = Queues::of(self.nats, &config.id);
        let was_durable = previous.as_ref().is_some_and(|previous| previous.spec.durable != Some(false));
        let queue_info = inventory.last_known(queues.stream(Queue::Queue).name());
        let was_on_need = queue_info.is_none_or(StreamInfo::creates_on_need);
        // Durable messages in the queue of a destination that no longer is still need somewhere to go.
        let has_queued = queue_info.is_some_and(|info| info.messages() > 0);
        let needs_all = config.durable
            || inventory.has(&queues, Queue::Retry)
            || (has_queued && queues.lanes_in_use().await.is_ok_and(|lanes| lanes.contains(&Lane::Durable)));
        let place = (&*entry.namespace, &*entry.name);
        let specs = self.layout.queues(config, place, wanted.settings, wanted.sizing(&entry.namespace));
        let mut streams = Vec::with_capacity(specs.len());
        for (queue, spec) in Queue::ALL.into_iter().zip(specs) {
            let is_on_need = queue != Queue::Queue && spec.is_elastic();
            if needs_all || is_on_need || queue == Queue::Queue || inventory.has(&queues, queue) {
                let last_length = last_lengths.and_then(|lengths| lengths.get(&queue).copied());
                let had_messages = last_length.is_some_and(|length| length > 0);
                let should_exist = match queue {
                    Queue::Queue => previous.is_some(),
                    _ if was_on_need || is_on_need => previous.is_some() && had_messages,
                    _ => was_durable,
                };
                // The spec is only a guess if the settings or the entry cannot be read.
                let is_create_only = !wanted.knows_settings || entry.not_understood.is_some();
                streams.push(WantedStream { spec, should_exist, is_on_need, is_create_only, last_length });
            }
        }
        // The queue's mark says whether the others may be missing, so it changes only once they are all there.
        streams.rotate_left(usize::from(previous.is_some() && was_on_need));
        Job {
            id: config.id.to_string(),
            streams,
            namespace: entry.namespace.clone(),
            is_new: previous.is_none(),
            is_unchanged: wanted.has_same_settings && planned.is_unchanged() && !self.held_up.contains(&owner),
            owner,
        }
    }
}

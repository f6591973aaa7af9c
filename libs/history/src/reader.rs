//! Reading history, for one request of the admin API.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use uuid::Uuid;
use waystation_jetstream::{Error, StreamInfo};
use waystation_message::timing::ARRIVAL_WRITTEN_WITHIN;
use waystation_message::{DestinationId, Queue, StoryKey, Timestamp};
use waystation_queue::Queues;

use crate::entry::{Arrival, Fact, entries, frames_of_record};
use crate::evidence::Evidence;
use crate::found::Found;
use crate::index::time_in;
use crate::raw_story::RawStory;
use crate::repeats::{Arrivals, Keyed, slots_up_to};
use crate::store::{HistoryStore, Topic, Window};
use crate::story::Story;
use crate::walk::{SLICE_BYTES, Slice, Walk};

/// How many stories are read between two turns for the process's other work.
const STORIES_PER_YIELD: usize = 1000;

/// A view of history that has all that the running pods had recorded when it was opened.
pub struct Reader {
    store: HistoryStore,
    pods: usize,
    info: StreamInfo,
    starts_at: Timestamp,
    evidence: Evidence,
    has_read_purges: bool,
    /// Some queue has been looked at since the pods last wrote their entries.
    has_fresh_fronts: bool,
    /// The folded ids of the only destinations that its stories tell of, if it is limited to some.
    only: Option<HashSet<String>>,
}

impl Reader {
    /// Has the pods write what they have in memory. `pods` is how many there are, or 0 if that is not known. It fails
    /// with [`Error::NoStream`] if the hub has no history.
    pub async fn open(store: HistoryStore, pods: usize) -> Result<Self, Error> {
        let pods = store.flush_pods(pods).await?;
        let info = store.log.info().await?;
        let first_written = info.now.before(info.oldest_age().unwrap_or_default());
        let first_accepted = store.first_arrival().await?.unwrap_or(first_written);
        let starts_at = first_written.min(first_accepted);
        Ok(Self {
            store,
            pods,
            info,
            starts_at,
            evidence: Evidence::default(),
            has_read_purges: false,
            has_fresh_fronts: false,
            only: None,
        })
    }

    /// Leaves every other destination out of its stories, and hides the messages that went to none of these.
    pub fn limit_to(&mut self, destinations: impl IntoIterator<Item = DestinationId>) {
        self.only = Some(destinations.into_iter().map(|id| id.folded().to_owned()).collect());
    }

    /// Whether it is limited to some destinations.
    pub fn is_limited(&self) -> bool {
        self.only.is_some()
    }

    /// The streams that it reads.
    pub fn store(&self) -> &HistoryStore {
        &self.store
    }

    /// The time of this view, by NATS's clock.
    pub fn now(&self) -> Timestamp {
        self.info.now
    }

    /// The time of the oldest record. For an empty history that is now.
    pub fn starts_at(&self) -> Timestamp {
        self.starts_at
    }

    /// Whether any record has been discarded, for its age or to make room.
    pub fn has_discarded(&self) -> bool {
        self.info.messages() < self.last()
    }

    /// No arrival in history is from before this time.
    pub fn earliest_arrival(&self) -> Timestamp {
        self.starts_at().before(ARRIVAL_WRITTEN_WITHIN)
    }

    fn last(&self) -> u64 {
        self.info.last().sequence
    }

    /// Makes a story of entries that this reader has returned, and checks it against the queues.
    pub fn story<'a>(&self, raw: &'a RawStory) -> Story<'a> {
        let mut story = raw.read();
        story.check_against(&self.evidence);
        if let Some(only) = &self.only {
            story.keep_only(only);
        }
        story
    }

    /// The next `most` stories of a walk, or fewer, whose arrivals are `wanted`. The caller moves the walk on.
    pub async fn slice(
        &mut self,
        walk: &mut Walk,
        most: usize,
        wanted: impl Fn(&Arrival<'_>) -> bool + Sync,
    ) -> Result<Slice, Error> {
        loop {
            let slice = walk.read(&self.store, self.last(), most, &wanted).await?;
            let stories: Vec<&RawStory> = slice.stories.iter().map(|(_, story)| story).collect();
            if !self.needs_reading_again(&stories).await? {
                return Ok(slice);
            }
        }
    }

    /// The stories of the messages with these ids, by the id that was asked for. The id that a message was resent
    /// under leads to that message's story.
    pub async fn find(&mut self, ids: &[Uuid]) -> Result<HashMap<Uuid, RawStory>, Error> {
        loop {
            let mut found = self.gather(ids).await?;
            let originals: Vec<Uuid> = found.resent_as.values().copied().collect();
            let of_originals = self.gather(&originals).await?;
            for (new_id, original) in found.resent_as {
                found.stories.extend(of_originals.stories.get(&original).map(|story| (new_id, story.clone())));
            }
            if !self.needs_reading_again(&Vec::from_iter(found.stories.values())).await? {
                return Ok(found.stories);
            }
        }
    }

    /// Calls `visit` for each message that has one of these arrivals, with those of them that it has. An arrival that
    /// is its message's only one may be passed over. `window` is the idempotency window.
    pub async fn visit_repeated(
        &mut self,
        arrivals: &[Keyed],
        window: Duration,
        visit: impl FnMut(&Self, &[StoryKey], &Arrivals),
    ) -> Result<(), Error> {
        self.visit_messages(arrivals, window, |arrival, times| arrival.slots(times, window), visit).await
    }

    /// Adds to each duplicate what became of the copies of its first arrival, if that was not recorded itself.
    pub async fn add_unrecorded(&mut self, slice: &mut Slice, window: Duration) -> Result<(), Error> {
        let mut duplicates = Vec::new();
        for group in slice.stories.chunks(STORIES_PER_YIELD) {
            let keyed = group.iter().filter_map(|(_, raw)| Keyed::of(&raw.read()));
            duplicates.extend(keyed.filter(|arrival| arrival.is_duplicate));
            tokio::task::yield_now().await;
        }
        let slots = |arrival: Keyed, times: &[Timestamp]| {
            slots_up_to(arrival.key.accepted).filter(|_| arrival.repeats_unrecorded(times)).collect()
        };
        let mut additions: HashMap<StoryKey, RawStory> = HashMap::new();
        let note = |_: &Self, keys: &[StoryKey], message: &Arrivals| {
            for unrecorded in message.unrecorded() {
                additions.entry(keys[0]).or_default().join(unrecorded);
            }
        };
        self.visit_messages(&duplicates, window, slots, note).await?;
        for (key, raw) in &mut slice.stories {
            if let Some(addition) = additions.get(key) {
                raw.join(addition);
            }
        }
        Ok(())
    }

    /// Reads the `slots` of each arrival, which depend on the times of its id, and visits the messages in them.
    async fn visit_messages(
        &mut self,
        arrivals: &[Keyed],
        window: Duration,
        slots: impl Fn(Keyed, &[Timestamp]) -> BTreeSet<Window>,
        mut visit: impl FnMut(&Self, &[StoryKey], &Arrivals),
    ) -> Result<(), Error> {
        if arrivals.is_empty() {
            return Ok(());
        }
        let ids: Vec<Uuid> = arrivals.iter().map(|arrival| arrival.key.id).collect();
        let mut pending: BTreeMap<Uuid, BTreeSet<StoryKey>> = BTreeMap::new();
        let mut all_slots = BTreeSet::new();
        let times = self.store.times_of(&ids, self.last()).await?;
        for &arrival in arrivals {
            let slots = slots(arrival, times.get(&arrival.key.id).map_or(&[], Vec::as_slice));
            if !slots.is_empty() {
                pending.entry(arrival.key.id).or_default().insert(arrival.key);
                all_slots.extend(slots);
            }
        }
        drop(times);
        while !pending.is_empty() {
            let mut found = Found::new(pending.keys().copied(), Some(SLICE_BYTES));
            for &slot in &all_slots {
                self.read_slot(slot, &mut found).await?;
            }
            if self.needs_reading_again(&Vec::from_iter(found.stories.values())).await? {
                continue;
            }
            for id in found.wanted {
                let mut keys = pending.remove(&id).unwrap_or_default();
                for message in found.stories.remove(&id).unwrap_or_default().messages(window).iter().rev() {
                    let its_keys = Vec::from_iter(keys.split_off(&message.first()));
                    if !its_keys.is_empty() {
                        visit(self, &its_keys, message);
                    }
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }

    async fn gather(&self, ids: &[Uuid]) -> Result<Found, Error> {
        let mut found = Found::new(ids.iter().copied(), None);
        let mut read = BTreeSet::new();
        let told = ids.iter().filter_map(|&id| time_in(id)).map(Window::slot_of).collect();
        self.read_new_slots(told, &mut read, &mut found).await?;

        let is_missing = |id: &Uuid| !found.stories.contains_key(id) && !found.resent_as.contains_key(id);
        let missing: Vec<Uuid> = ids.iter().copied().filter(is_missing).collect();
        if !missing.is_empty() {
            let times = self.store.times_of(&missing, self.last()).await?;
            let indexed = times.into_values().flatten().map(Window::slot_of).collect();
            self.read_new_slots(indexed, &mut read, &mut found).await?;
        }

        // A message that is only known as a duplicate had an arrival that was not recorded.
        let keyed = found.stories.values().filter_map(|raw| Keyed::of(&raw.read()));
        let earlier =
            keyed.filter(|first| first.is_duplicate).flat_map(|first| slots_up_to(first.key.accepted)).collect();
        self.read_new_slots(earlier, &mut read, &mut found).await?;
        Ok(found)
    }

    async fn read_new_slots(
        &self,
        slots: BTreeSet<Window>,
        read: &mut BTreeSet<Window>,
        found: &mut Found,
    ) -> Result<(), Error> {
        for slot in slots {
            if read.insert(slot) {
                self.read_slot(slot, found).await?;
            }
        }
        Ok(())
    }

    async fn read_slot(&self, slot: Window, found: &mut Found) -> Result<(), Error> {
        for topic in [Topic::Arrivals(slot), Topic::Events(slot)] {
            let mut scan = self.store.scan(topic, 1..=self.last());
            while let Some(records) = scan.batch().await? {
                for frame in records.iter().flat_map(|record| frames_of_record(&record.payload)) {
                    found.add(frame);
                }
            }
        }
        Ok(())
    }

    /// Looks at the queues that these stories have copies in, each queue once. A copy that has left may have done so
    /// a moment ago. In that case this has the pods write their entries again, and returns true.
    async fn needs_reading_again(&mut self, stories: &[&RawStory]) -> Result<bool, Error> {
        // For each destination and queue, the time at which the earliest of the copies entered it.
        let mut earliest = BTreeMap::new();
        for group in stories.chunks(STORIES_PER_YIELD) {
            for story in group.iter().map(|raw| raw.read()) {
                for (destination, queue, entered) in story.stored_copies() {
                    let known = earliest.entry((destination, queue)).or_insert(entered);
                    *known = entered.min(*known);
                }
            }
            tokio::task::yield_now().await;
        }
        if !earliest.is_empty() && !self.has_read_purges {
            self.read_purges().await?;
        }
        let mut has_lost_sight = false;
        for ((destination, queue), entered) in earliest {
            // Dead letters expire, and then stay dead.
            if queue != Queue::Dead && !self.evidence.has_front(destination, queue) {
                let front = self.front_of(destination, queue).await;
                self.evidence.add_front(destination, queue, front);
                self.has_fresh_fronts = true;
            }
            has_lost_sight |= self.evidence.has_passed(destination, queue, entered);
        }
        if !has_lost_sight || !std::mem::take(&mut self.has_fresh_fronts) {
            return Ok(false);
        }
        self.store.flush_pods(self.pods).await?;
        self.info = self.store.log.info().await?;
        Ok(true)
    }

    /// The time before which nothing in a queue was stored. It is 1970 if NATS does not say.
    async fn front_of(&self, destination: &str, queue: Queue) -> Timestamp {
        let nats = self.store.nats();
        let queues =
            DestinationId::new(destination).map_or_else(|_| Queues::endpoint(nats), |id| Queues::of(nats, &id));
        match queues.stream(queue).info().await {
            Ok(info) => info.now.before(info.oldest_age().unwrap_or_default()),
            Err(Error::NoStream) => self.now(),
            Err(_) => Timestamp(0),
        }
    }

    async fn read_purges(&mut self) -> Result<(), Error> {
        let mut scan = self.store.scan(Topic::Purges, 1..=self.last());
        while let Some(records) = scan.batch().await? {
            for entry in records.iter().flat_map(|record| entries(&record.payload)) {
                if let Fact::Asked { destination, at, user, .. } = entry.fact {
                    self.evidence.add_purger(destination, at, user);
                }
                let Fact::Purged { destination, queues } = entry.fact else { continue };
                for (queue, front) in queues {
                    self.evidence.add_purge(destination, queue, front, entry.key.accepted);
                }
            }
        }
        self.has_read_purges = true;
        Ok(())
    }
}

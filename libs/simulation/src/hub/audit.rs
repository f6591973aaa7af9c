//! What has become of each copy, and what must be true of that.
//!
//! The audit goes by what the server stores, what the senders are told and what the receivers get. After every step:
//!
//! - A copy that has been accepted is stored, has been delivered or purged, or is counted as dropped.
//! - A purge deletes only what was stored before its caller had left or been answered.
//! - A first post is not called a duplicate, and a key is queued only once.
//! - A queue is not called full while the pool has plenty of room.
//! - The streams together are no larger than the pool.
//! - Only a destination's owner sends to it, and keeps its order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use waystation_message::pack::unpack;
use waystation_message::{DestinationId, Envelope, Queue, Timestamp};
use waystation_queue::Queues;
use waystation_telemetry::metrics::{self, Dropped};

use super::receivers::Exchange;
use super::users::{Answer, Ended, Post, Purpose, Setup};
use crate::fake::{Change, Removal, Server, Stream};

const DIGITS: usize = 8;

/// A body of this size that starts with its number. Every fourth can be compressed.
pub(super) fn body(number: usize, size: usize) -> Bytes {
    let mut body = vec![b'x'; size.max(DIGITS)];
    if !number.is_multiple_of(4) {
        fastrand::Rng::with_seed(number as u64).fill(&mut body);
    }
    body[..DIGITS].copy_from_slice(format!("{number:0DIGITS$}").as_bytes());
    body.into()
}

pub(super) fn number_in(body: &[u8]) -> usize {
    str::from_utf8(&body[..DIGITS]).unwrap().parse().unwrap()
}

/// The id of the destination with this letter. The whole process shares its metrics, so each thread has its own ids.
pub(super) fn id_of(destination: char) -> String {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed);
    }
    THREAD.with(|thread| format!("{destination}{thread:03}"))
}

/// Names one destination's copy of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CopyId {
    pub destination: char,
    pub number: usize,
}

/// What has become of a copy.
#[derive(Debug, Default)]
struct Fate {
    /// How many records have it now. A pack has it until the whole pack is removed.
    records: usize,
    /// How often it has entered the destination's first queue.
    times_queued: usize,
    deliveries: usize,
    was_dead_letter: bool,
    was_purged: bool,
}

/// The posts of one message.
#[derive(Default)]
struct Posts {
    count: usize,
    first_at: Duration,
    has_key: bool,
    /// The id in its 202.
    id: Option<String>,
}

struct Purge {
    destination: char,
    queues: Vec<Queue>,
    /// When its caller left, or was answered.
    ended_at: Option<Duration>,
}

/// What a destination's counters must at least and may at most say.
#[derive(Default)]
struct Owed {
    /// The accepted posts whose copies were never stored.
    dropped: u64,
    /// The counter of those, as it was last read. Reading it is slow.
    counted_as_dropped: u64,
    /// The copies that certainly still waited when they were purged.
    purged: u64,
    /// Those, and the ones in purged packs that may have been settled.
    in_purged_records: u64,
}

/// Follows every copy.
#[derive(Default)]
pub(crate) struct Audit {
    pub(super) pool: u64,
    /// No queue can be full, because none has a size and the pool is far larger than all that is posted.
    pub has_plenty_of_room: bool,
    /// The hash of each destination's id.
    hashes: BTreeMap<char, String>,
    messages: Vec<Posts>,
    fates: BTreeMap<CopyId, Fate>,
    records: BTreeMap<(char, Queue), usize>,
    purges: Vec<Purge>,
    owed: BTreeMap<char, Owed>,
    /// For each ordered destination, the accepted copies that later ones may have to wait for, by when that was.
    in_order: BTreeMap<char, BTreeSet<(Duration, usize)>>,
    /// How many packs have been stored.
    pub packs: usize,
}

impl Audit {
    pub(super) fn new(setup: &Setup) -> Self {
        let mut audit = Self::default();
        for (letter, spec) in &setup.destinations {
            let id = id_of(*letter);
            metrics::forget(&id);
            audit.hashes.insert(*letter, Queues::hash_of(&DestinationId::new(&id).unwrap()));
            audit.owed.insert(*letter, Owed::default());
            audit.in_order.extend(spec.get("ordering").map(|_| (*letter, BTreeSet::new())));
        }
        audit
    }

    pub(super) fn next_number(&mut self) -> usize {
        self.messages.push(Posts::default());
        self.messages.len() - 1
    }

    pub(super) fn note_post(&mut self, post: &Post, now: Duration) {
        let posts = &mut self.messages[post.number];
        if posts.count == 0 {
            posts.first_at = now;
        }
        posts.count += 1;
        posts.has_key = post.has_key;
    }

    /// Returns the purge's number.
    pub(super) fn note_purge(&mut self, destination: char, queues: &[Queue]) -> usize {
        self.purges.push(Purge { destination, queues: queues.into(), ended_at: None });
        self.purges.len() - 1
    }

    /// The destination and the queue that a stream belongs to.
    pub(super) fn place_of(&self, stream: &str) -> Option<(char, Queue)> {
        let (start, label) = stream.rsplit_once('_')?;
        let (&destination, _) = self.hashes.iter().find(|(_, hash)| start.ends_with(*hash))?;
        Some((destination, Queue::ALL.into_iter().find(|queue| queue.label() == label)?))
    }

    /// Checks all that the server has stored and removed since the last call.
    pub(super) fn check_changes(&mut self, server: &mut Server) {
        for change in server.take_changes() {
            // An empty record is a fence or a marker.
            if let Some(place) = self.place_of(&change.stream).filter(|_| !change.record.payload.is_empty()) {
                self.check_change(place, &change);
            }
        }
        let reserved: u64 = server.streams().map(Stream::max_bytes).sum();
        assert!(reserved <= self.pool, "the streams have {reserved} bytes of a pool of {}", self.pool);
    }

    fn check_change(&mut self, (destination, queue): (char, Queue), change: &Change) {
        let parts = unpack(change.record.payload.clone());
        let is_pack = parts.len() > 1;
        let records = self.records.entry((destination, queue)).or_default();
        if change.removal.is_some() {
            *records -= 1;
        } else {
            *records += 1;
            self.packs += usize::from(is_pack);
        }
        for (_, stored) in parts {
            let copy = CopyId { destination, number: number_in(&Envelope::decode(stored, Timestamp(0)).body()) };
            match change.removal {
                None => self.check_stored(copy, queue),
                Some(Removal::Purged) => self.check_purged(copy, queue, change.record.stored, is_pack),
                Some(removal) => self.check_removed(copy, queue, removal),
            }
        }
    }

    fn check_stored(&mut self, copy: CopyId, queue: Queue) {
        let fate = self.fates.entry(copy).or_default();
        fate.records += 1;
        fate.times_queued += usize::from(queue == Queue::Queue);
        fate.was_dead_letter |= queue == Queue::Dead;
        let may_repeat = !self.messages[copy.number].has_key || fate.was_dead_letter;
        assert!(may_repeat || fate.times_queued == 1, "{copy:?} has an idempotency key, and is queued twice");
    }

    fn check_removed(&mut self, copy: CopyId, queue: Queue, removal: Removal) {
        let fate = self.fates.get_mut(&copy).unwrap();
        fate.records -= 1;
        let is_safe = fate.records > 0 || fate.deliveries > 0 || fate.was_purged;
        assert!(is_safe, "{copy:?} is lost: its last record has left {queue:?} as {removal:?}");
    }

    fn check_purged(&mut self, copy: CopyId, queue: Queue, stored: Duration, is_packed: bool) {
        let is_covered = self.purges_of(copy.destination, stored).any(|purge| purge.queues.contains(&queue));
        assert!(is_covered, "{copy:?} is purged from {queue:?}, though it came at {stored:?}, after every purge's end");
        let fate = self.fates.get_mut(&copy).unwrap();
        fate.records -= 1;
        let may_be_settled = is_packed && (fate.records > 0 || fate.deliveries > 0 || fate.was_purged);
        fate.was_purged |= !may_be_settled;
        let owed = self.owed.get_mut(&copy.destination).unwrap();
        owed.purged += u64::from(!may_be_settled);
        owed.in_purged_records += 1;
    }

    /// The purges that may cover what a destination got at this time.
    fn purges_of(&self, destination: char, stored: Duration) -> impl Iterator<Item = &Purge> {
        let may_cover = move |purge: &&Purge| purge.ended_at.is_none_or(|end| stored <= end);
        self.purges.iter().filter(move |purge| purge.destination == destination).filter(may_cover)
    }

    pub(super) fn check_end(&mut self, Ended { purpose, answer }: Ended, now: Duration) {
        match (purpose, answer) {
            (Purpose::Post(post), Some(answer)) => self.check_answer(&post, &answer, now),
            (Purpose::Purge(number), _) => self.purges[number].ended_at = Some(now),
            _ => {}
        }
    }

    fn check_answer(&mut self, post: &Post, Answer { status, json }: &Answer, now: Duration) {
        if *status != 202 {
            assert_eq!(*status, 503, "{post:?}: {json}");
            let is_full = json["destination"].is_string();
            assert!(!(is_full && self.has_plenty_of_room), "{post:?} is refused though the pool has room: {json}");
            return;
        }
        assert_eq!(json["destinations"], post.to.len(), "{post:?}: {json}");
        let posts = &mut self.messages[post.number];
        assert!(posts.count > 1 || json["duplicate"] != true, "the first post of {post:?} is called a duplicate");
        posts.id = json["id"].as_str().map(String::from);
        for destination in post.to.chars() {
            let copy = CopyId { destination, number: post.number };
            if self.fates.contains_key(&copy) {
                self.in_order.entry(destination).and_modify(|waiting| _ = waiting.insert((now, post.number)));
                continue;
            }
            assert!(!self.has_plenty_of_room, "{copy:?} is accepted and not stored, though the pool has room");
            let owed = self.owed.get_mut(&destination).unwrap();
            owed.dropped += 1;
            if owed.dropped > owed.counted_as_dropped {
                owed.counted_as_dropped = counted(destination, Dropped::QueueFull);
            }
            assert!(owed.dropped <= owed.counted_as_dropped, "{copy:?} is accepted, and is neither stored nor counted");
        }
    }

    pub(super) fn check_delivery(&mut self, &Exchange { copy, from, is_success }: &Exchange, server: &Server) {
        let owner = self.owner(copy.destination, server);
        assert_eq!(owner, Some(from.to_string()), "{copy:?} is sent by a pod that does not own its destination");
        self.check_order(copy);
        self.fates.get_mut(&copy).expect("only a stored copy is sent").deliveries += usize::from(is_success);
    }

    /// Each copy that was accepted before this one was posted must have had its turn.
    fn check_order(&mut self, copy: CopyId) {
        let Some(waiting) = self.in_order.get_mut(&copy.destination) else { return };
        let later = waiting.split_off(&(self.messages[copy.number].first_at, 0));
        for (_, number) in std::mem::replace(waiting, later) {
            let fate = &self.fates[&CopyId { number, ..copy }];
            // A worker lets go of a purge's messages before they are deleted.
            let may_be_purged = self.purges_of(copy.destination, self.messages[number].first_at).next().is_some();
            assert!(fate.deliveries > 0 || fate.was_dead_letter || may_be_purged, "{copy:?} overtakes {number}");
        }
    }

    /// The name of the pod that the state bucket gives as a destination's owner, if that pod still has its lease.
    pub(super) fn owner(&self, destination: char, server: &Server) -> Option<String> {
        let value = |key: &str| Some(&server.stream("KV_WS_state")?.last_on(&format!("$KV.WS_state.{key}"))?.1.payload);
        let id = str::from_utf8(value(&format!("owner.{}", self.hashes[&destination]))?).ok()?;
        let presence: Value = serde_json::from_slice(value(&format!("pod.{id}"))?).ok()?;
        presence["name"].as_str().map(String::from)
    }

    /// How many records each queue has.
    pub(super) fn records(&self) -> &BTreeMap<(char, Queue), usize> {
        &self.records
    }

    /// The count of purged messages that a destination should show.
    pub(crate) fn purged(&self, destination: char) -> RangeInclusive<u64> {
        self.owed[&destination].purged..=self.owed[&destination].in_purged_records
    }

    /// How many accepted copies a destination has never stored.
    pub(crate) fn dropped(&self, destination: char) -> u64 {
        self.owed[&destination].dropped
    }

    /// The numbers of the messages that a destination has taken, in order, each as often as it has.
    pub(crate) fn delivered(&self, destination: char) -> Vec<usize> {
        let fates = self.fates.iter().filter(|(copy, _)| copy.destination == destination);
        fates.flat_map(|(copy, fate)| std::iter::repeat_n(copy.number, fate.deliveries)).collect()
    }

    /// The id of a message, if it has been accepted.
    pub(crate) fn id(&self, number: usize) -> Option<&str> {
        self.messages.get(number)?.id.as_deref()
    }

    /// How many messages there have been.
    pub(crate) fn messages(&self) -> usize {
        self.messages.len()
    }
}

/// What the pods have counted as dropped. A pod's counts outlast it, as if they had been scraped just in time.
pub(crate) fn counted(destination: char, reason: Dropped) -> u64 {
    let labels = [id_of(destination), reason.label().into()];
    let families = Vec::from_iter(waystation_telemetry::metrics::gather());
    let family = families.iter().find(|family| family.name() == "waystation_dropped_messages_total").unwrap();
    let series =
        family.get_metric().iter().find(|series| series.get_label().iter().map(|pair| pair.value()).eq(&labels));
    series.unwrap().get_counter().get_value() as u64
}

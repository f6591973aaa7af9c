//! The account of the pool, and how far each queue may grow.
//!
//! Every stream has a *floor*: the size that the user set, or an elastic queue's first allotment. The ledger has only
//! the sum of the floors. A stream that is larger than its floor also has a *grant*, so idle destinations add nothing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waystation_crds::config::{Settings, Storage};
use waystation_crds::size::{GI, KI, MI};
use waystation_jetstream::{MAX_AGE, MIN_AGE};
use waystation_message::{Envelope, Queue};

/// The first size of an elastic retry queue or of elastic dead letters. NATS gives a smaller stream tiny blocks.
const SMALL_ALLOTMENT: u64 = 256 * KI;
/// An elastic queue starts with this fraction of the pool, within the two bounds. The upper one fits the largest
/// message that the default settings allow.
const ALLOTMENTS_IN_POOL: u64 = 2048;
const MIN_ALLOTMENT: u64 = 512 * KI;
const MAX_ALLOTMENT: u64 = 5 * MI;
/// Backlogs leave a tenth of the space above the floors alone, up to this much. It is for new destinations
/// and for bursts.
const MAX_KEPT_BACK: u64 = GI;

/// What the settings and the flags say about the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Terms {
    /// The pool's size, if it is known.
    pub size: Option<u64>,
    /// What one NATS server may store, if that is less. NATS may place any streams together, and a server that is
    /// asked for too much loses its replicas. So queues grow only while all of them would fit on one server.
    pub server_size: Option<u64>,
    /// The stored size of the largest message, which a retry queue keeps free.
    pub largest_message: u64,
    /// How long a new stream of dead letters keeps them.
    pub dead_letter_millis: u64,
}

/// The account of the pool. The operator writes the terms and the floors, and any pod may add a grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ledger {
    pub(super) terms: Terms,
    /// The sum of all floors.
    pub(super) floors: u64,
    /// The namespaces that have a limit of their own.
    pub(super) tenants: BTreeMap<String, TenantAccount>,
    /// The streams that are above their floors, by name.
    pub(super) grants: BTreeMap<String, Grant>,
}

/// A tenant's limit, and the sum of its streams' floors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TenantAccount {
    pub size: u64,
    pub floors: u64,
}

/// What one stream has from the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    /// The stream is no larger than this. It is raised before the stream grows, and lowered after it has shrunk.
    pub size: u64,
    pub floor: u64,
    pub namespace: String,
    /// The pods of release 0.2 keep a lock here, which must stay while they run.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

/// The limit that keeps a stream from growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Bound {
    /// The size that the user has set for the stream.
    Size,
    /// Its share of its tenant's `storage`.
    Tenant,
    /// Its share of the pool.
    Pool,
    /// Its share of what one NATS server may store.
    Server,
    /// The size at which it stops while the pool's size is unknown.
    UnknownPool,
    /// NATS's own limit, which is lower than the pool.
    Nats,
}

/// A stream, as the ledger knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Grantee {
    /// The stream's name.
    pub stream: String,
    /// The namespace of its Destination. It is empty for the hub's own streams.
    pub namespace: String,
    /// The size that it is sure of.
    pub floor: u64,
}

impl Grant {
    pub(super) fn above_floor(&self) -> u64 {
        self.size.saturating_sub(self.floor)
    }
}

impl Terms {
    /// The terms of a pool of this size, on servers that each store at most `server_size`.
    pub fn new(size: Option<u64>, server_size: Option<u64>, settings: &Settings) -> Self {
        let dead_letter_age = match settings.dead_letter_retention {
            // With no retention nothing new is stored, and what is there already still has to expire.
            Duration::ZERO => Settings::default().dead_letter_retention,
            age => age.clamp(MIN_AGE, MAX_AGE),
        };
        Self {
            size,
            server_size: server_size.filter(|&server| size.is_some_and(|pool| server < pool)),
            largest_message: settings.max_body_size + Envelope::OVERHEAD,
            dead_letter_millis: dead_letter_age.as_millis() as u64,
        }
    }

    /// The first size of an elastic stream. `tenant_size` is the limit of its tenant, if that has one.
    pub fn allotment(&self, queue: Queue, tenant_size: Option<u64>) -> u64 {
        if queue != Queue::Queue {
            return SMALL_ALLOTMENT;
        }
        let space = self.size.into_iter().chain(tenant_size).min().unwrap_or(u64::MAX);
        // Rounding keeps the size still when the pool follows a disk whose free space changes a little.
        let share = space / ALLOTMENTS_IN_POOL / SMALL_ALLOTMENT * SMALL_ALLOTMENT;
        share.clamp(MIN_ALLOTMENT, MAX_ALLOTMENT)
    }

    /// How far an elastic stream grows when the pool's size is unknown.
    fn limit_without_pool(&self, queue: Queue) -> u64 {
        match queue {
            Queue::Queue => Storage::DEFAULT_QUEUE,
            Queue::Retry => Storage::DEFAULT_RETRY + self.largest_message,
            Queue::Dead => Storage::DEFAULT_DEAD_LETTERS,
        }
    }
}

impl Ledger {
    /// What the settings and the flags said when the operator last wrote the ledger.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// The bytes that are reserved or promised.
    pub fn used(&self) -> u64 {
        self.grants.values().map(Grant::above_floor).fold(self.floors, u64::saturating_add)
    }

    /// How far a tenant's floors are above its limit. That happens when the limit is set or lowered later.
    pub fn excess_of(&self, namespace: &str) -> u64 {
        self.tenants.get(namespace).map_or(0, |tenant| tenant.floors.saturating_sub(tenant.size))
    }

    /// An elastic stream, as one that may get a grant.
    pub fn elastic_grantee(&self, stream: &str, queue: Queue, namespace: &str) -> Grantee {
        let tenant_size = self.tenants.get(namespace).map(|tenant| tenant.size);
        Grantee { stream: stream.into(), namespace: namespace.into(), floor: self.terms.allotment(queue, tenant_size) }
    }

    /// The name of each stream that has a grant, with the grant's size.
    pub fn granted(&self) -> impl Iterator<Item = (&str, u64)> {
        self.grants.iter().map(|(stream, grant)| (stream.as_str(), grant.size))
    }

    /// Adds the accounts up, to say how far streams may grow.
    pub fn limits(&self) -> Limits<'_> {
        let mut grown_by_tenant: HashMap<&str, u64> = HashMap::new();
        for grant in self.grants.values().filter(|grant| self.tenants.contains_key(&grant.namespace)) {
            *grown_by_tenant.entry(&grant.namespace).or_default() += grant.above_floor();
        }
        Limits { ledger: self, used: self.used(), grown_by_tenant }
    }

    /// A stream's grant, which is added if it has none.
    pub(super) fn grant(&mut self, grantee: &Grantee) -> &mut Grant {
        let new = || Grant { floor: grantee.floor, namespace: grantee.namespace.clone(), ..Grant::default() };
        self.grants.entry(grantee.stream.clone()).or_insert_with(new)
    }

    /// Raises a stream's grant toward `wanted`, and returns the size that the stream may take.
    pub(super) fn raise(&mut self, grantee: &Grantee, queue: Queue, wanted: Growth) -> u64 {
        let allowed = wanted.size.min(self.limits().limit_for(grantee, queue, wanted).0);
        let grant = self.grant(grantee);
        grant.size = grant.size.max(allowed);
        grant.size
    }

    /// Lowers a stream's grant from `before` to `size`. A grant that a writer has raised meanwhile stays.
    pub(super) fn lower(&mut self, stream: &str, before: u64, size: u64) {
        let Some(grant) = self.grants.get_mut(stream).filter(|grant| grant.size <= before) else { return };
        grant.size = size;
        if grant.above_floor() == 0 {
            self.grants.remove(stream);
        }
    }
}

/// The size that a stream asks for. The default is that of an ordinary backlog.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Growth {
    pub size: u64,
    /// The size that it needs for a message that is larger than the whole stream, or else 0.
    pub for_large_message: u64,
    /// It holds only a burst: its messages have all just come.
    pub is_burst: bool,
}

/// A ledger with its sums worked out.
pub struct Limits<'a> {
    ledger: &'a Ledger,
    used: u64,
    grown_by_tenant: HashMap<&'a str, u64>,
}

impl Limits<'_> {
    /// The size up to which an elastic stream may grow now. It is 0 if the stream may not even be created.
    pub fn limit(&self, stream: &str, queue: Queue, namespace: &str) -> u64 {
        self.limit_for(&self.ledger.elastic_grantee(stream, queue, namespace), queue, Growth::default()).0
    }

    /// The same for one kind of growth, with the limit that is met there.
    pub(super) fn limit_for(&self, grantee: &Grantee, queue: Queue, growth: Growth) -> (u64, Bound) {
        let Ledger { terms, floors, tenants, grants } = self.ledger;
        let own = grants.get(&grantee.stream).map_or(grantee.floor, |grant| grant.size.max(grant.floor));
        let limit_in_pool = |size| Budget { size, floors: *floors, used: self.used }.limit(own, growth);

        let mut limit = match terms.size {
            Some(size) => (limit_in_pool(size), Bound::Pool),
            None => (terms.limit_without_pool(queue), Bound::UnknownPool),
        };
        if let Some(size) = terms.server_size {
            limit = limit.min((limit_in_pool(size).max(own), Bound::Server));
        }
        if let Some(&TenantAccount { size, floors }) = tenants.get(&grantee.namespace) {
            let grown = self.grown_by_tenant.get(grantee.namespace.as_str()).copied().unwrap_or(0);
            limit = limit.min((Budget { size, floors, used: floors + grown }.limit(own, growth), Bound::Tenant));
        }
        limit
    }
}

/// The pool, or a tenant's part of it.
#[derive(Clone, Copy)]
struct Budget {
    size: u64,
    floors: u64,
    used: u64,
}

impl Budget {
    /// How far a stream that has `own` bytes of this space may grow.
    ///
    /// It must leave free half of its own size, so a lone backlog gets two thirds. It must also leave what is kept
    /// back. Half of that is open to a large message, and a burst may take half of what is left of this half. So a
    /// healthy destination goes on when backlogs have taken the rest.
    fn limit(self, own: u64, growth: Growth) -> u64 {
        let Some(free) = self.size.checked_sub(self.used) else { return 0 };
        let within_reach = own + free;
        let kept_back = ((self.size - self.floors) / 10).min(MAX_KEPT_BACK);
        let fair_share = (within_reach / 3 * 2).min(within_reach.saturating_sub(kept_back));
        let with_reserve = within_reach.saturating_sub(kept_back / 2);
        let one_message = growth.for_large_message.min(with_reserve);
        let burst = if growth.is_burst { with_reserve / 2 } else { 0 };
        own.max(fair_share).max(one_message).max(burst)
    }
}

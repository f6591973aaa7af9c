//! Which sizes and new destinations fit in the pool. The operator works this out afresh in each pass.

use super::ledger::{Grantee, Ledger, TenantAccount, Terms};

/// The streams of one resource, which fit together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The resource's namespace. It is empty for the hub's own streams.
    pub namespace: String,
    /// That namespace's limit, if it has one.
    pub tenant_size: Option<u64>,
    /// What each stream asks for.
    pub streams: Vec<Demand>,
}

/// What one stream asks of the pool.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The stream's name.
    pub stream: String,
    /// The size that it should be sure of.
    pub floor: u64,
    /// Its size as it was last seen, or 0.
    pub actual: u64,
    /// It was given its floor before, so it keeps that even if the pool has become too small.
    pub is_promised: bool,
}

/// Why a request does not fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    /// The bytes that it needs beyond what it has.
    pub needed: u64,
    /// The bytes that are free.
    pub left: u64,
    /// The size of the space that is short.
    pub size: u64,
    /// The tenant's limit is short, and not the pool.
    pub is_tenants: bool,
}

impl Demand {
    /// The part of its floor that it has already.
    fn held(&self) -> u64 {
        if self.is_promised { self.floor } else { self.floor.min(self.actual) }
    }
}

impl Ledger {
    /// The ledger that has these terms and requests, and the shortfall of each request that does not fit. Earlier
    /// requests go first. A request that lowers its sizes always fits, and no grant is ever lowered.
    pub fn allocate(&self, terms: Terms, requests: &[Request]) -> (Self, Vec<Option<Shortfall>>) {
        let mut ledger = Self { terms, grants: self.grants.clone(), ..Self::default() };
        for grant in ledger.grants.values_mut() {
            grant.floor = 0;
        }
        for request in requests {
            if let Some(size) = request.tenant_size {
                ledger.tenants.entry(request.namespace.clone()).or_insert(TenantAccount { size, floors: 0 });
            }
            for demand in &request.streams {
                ledger.add_floor(request, demand, 0, demand.held());
            }
        }
        let shortfalls = requests.iter().map(|request| ledger.admit(request).err()).collect();
        ledger.grants.retain(|_, grant| grant.above_floor() > 0);
        (ledger, shortfalls)
    }

    /// Gives a request the rest of its floors, if they fit.
    fn admit(&mut self, request: &Request) -> Result<(), Shortfall> {
        let has = |demand: &Demand| self.grants.get(&demand.stream).map_or(0, |grant| grant.size).max(demand.held());
        let needed: u64 = request.streams.iter().map(|demand| demand.floor.saturating_sub(has(demand))).sum();
        if needed > 0 {
            self.check_room(&request.namespace, needed)?;
        }
        for demand in &request.streams {
            self.add_floor(request, demand, demand.held(), demand.floor);
        }
        Ok(())
    }

    fn check_room(&self, namespace: &str, needed: u64) -> Result<(), Shortfall> {
        if let Some(TenantAccount { size, floors }) = self.tenants.get(namespace).copied() {
            let own_grants = self.grants.values().filter(|grant| grant.namespace == namespace);
            let left = size.saturating_sub(floors + own_grants.map(|grant| grant.above_floor()).sum::<u64>());
            if needed > left {
                return Err(Shortfall { needed, left, size, is_tenants: true });
            }
        }
        let Some(size) = self.terms.size else { return Ok(()) };
        let left = size.saturating_sub(self.used());
        if needed > left { Err(Shortfall { needed, left, size, is_tenants: false }) } else { Ok(()) }
    }

    /// Raises a stream's floor from `counted` to `floor`, and gives it a grant for whatever it has above that.
    fn add_floor(&mut self, request: &Request, demand: &Demand, counted: u64, floor: u64) {
        self.floors += floor - counted;
        if let Some(tenant) = self.tenants.get_mut(&request.namespace) {
            tenant.floors += floor - counted;
        }
        if demand.actual > floor || self.grants.contains_key(&demand.stream) {
            let grantee = Grantee { stream: demand.stream.clone(), namespace: request.namespace.clone(), floor };
            let grant = self.grant(&grantee);
            grant.size = grant.size.max(demand.actual);
            grant.floor = floor;
            grant.namespace = grantee.namespace;
        }
    }
}

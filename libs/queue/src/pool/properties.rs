//! A seeded model of a hub whose queues grow and shrink, and whose destinations come and go.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waystation_crds::size::{GI, MI};
use waystation_message::Queue;

use super::allocation::{Demand, Request};
use super::ledger::{Bound, Grantee, Growth, Ledger, Terms};

const TENANT: &str = "tenant";

struct Stream {
    namespace: &'static str,
    fixed: Option<u64>,
    size: u64,
}

struct Hub {
    terms: Terms,
    tenant_size: u64,
    ledger: Ledger,
    streams: BTreeMap<String, Stream>,
}

impl Hub {
    fn new(size: u64) -> Self {
        let terms = Terms { size: Some(size), ..Terms::default() };
        let mut hub = Self { terms, tenant_size: size / 4, ledger: Ledger::default(), streams: BTreeMap::new() };
        hub.pass(None);
        hub
    }

    fn request(&self, name: &str, stream: &Stream) -> Request {
        let tenant_size = (stream.namespace == TENANT).then_some(self.tenant_size);
        let floor = stream.fixed.unwrap_or(self.terms.allotment(Queue::Queue, tenant_size));
        let is_promised = stream.size > 0 && stream.fixed.is_none();
        let demand = Demand { stream: name.into(), floor, actual: stream.size, is_promised };
        Request { namespace: stream.namespace.into(), tenant_size, streams: vec![demand] }
    }

    /// One pass of the operator, perhaps with a new destination. Returns whether everything fits.
    fn pass(&mut self, new: Option<(String, Stream)>) -> bool {
        let mut requests: Vec<_> = self.streams.iter().map(|(name, stream)| self.request(name, stream)).collect();
        requests.extend(new.iter().map(|(name, stream)| self.request(name, stream)));
        let (ledger, shortfalls) = self.ledger.allocate(self.terms, &requests);
        self.ledger = ledger;
        let fits = shortfalls.iter().all(Option::is_none);
        if let Some((name, stream)) = new.filter(|_| fits) {
            self.streams.insert(name, Stream { size: requests[requests.len() - 1].streams[0].floor, ..stream });
        }
        fits
    }

    fn add(&mut self, name: &str, namespace: &'static str, fixed: Option<u64>) -> bool {
        self.streams.contains_key(name) || self.pass(Some((name.into(), Stream { namespace, fixed, size: 0 })))
    }

    fn grantee(&self, name: &str) -> Grantee {
        self.ledger.elastic_grantee(name, Queue::Queue, self.streams[name].namespace)
    }

    fn grow(&mut self, name: &str, wanted: Growth) -> u64 {
        let granted = self.ledger.raise(&self.grantee(name), Queue::Queue, wanted);
        let stream = self.streams.get_mut(name).unwrap();
        stream.size = stream.size.max(granted);
        stream.size
    }

    fn fill(&mut self, name: &str) -> u64 {
        self.grow(name, Growth { size: u64::MAX, ..Growth::default() })
    }

    fn drain(&mut self, name: &str) {
        let floor = self.grantee(name).floor;
        self.streams.get_mut(name).unwrap().size = floor;
        self.ledger.lower(name, u64::MAX, floor);
    }

    fn reserved(&self, is_counted: impl Fn(&Stream) -> bool) -> u64 {
        self.streams.values().filter(|stream| is_counted(stream)).map(|stream| stream.size).sum()
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_pool_is_never_overdrawn_and_no_grant_is_below_its_stream(
        size in 16 * MI..64 * GI,
        steps in prop::collection::vec((0..7, 0..12_usize, 0..1000_u64), 0..80),
    ) {
        let mut hub = Hub::new(size);
        for (kind, number, thousandths) in steps {
            let name = number.to_string();
            let bytes = size / 1000 * thousandths;
            let namespace = if number % 3 == 0 { TENANT } else { "other" };
            let is_elastic = hub.streams.get(&name).is_some_and(|stream| stream.fixed.is_none());
            match kind {
                0 => _ = hub.add(&name, namespace, None),
                1 => _ = hub.add(&name, namespace, Some(bytes / 4 + 1)),
                2 if is_elastic => _ = hub.fill(&name),
                3 if is_elastic => _ = hub.grow(&name, Growth { size: bytes, for_large_message: bytes / 2, is_burst: number % 2 == 0 }),
                4 if is_elastic => hub.drain(&name),
                5 => {
                    hub.streams.remove(&name);
                    hub.ledger.lower(&name, u64::MAX, 0);
                    hub.pass(None);
                }
                _ => prop_assert!(hub.pass(None), "what has fitted goes on fitting"),
            }
            prop_assert!(hub.reserved(|_| true) <= hub.ledger.used());
            prop_assert!(hub.ledger.used() <= size);
            prop_assert!(hub.reserved(|stream| stream.namespace == TENANT) <= hub.tenant_size);
            for (name, stream) in hub.streams.iter().filter(|(_, stream)| stream.fixed.is_none()) {
                prop_assert!(hub.ledger.limits().limit(name, Queue::Queue, stream.namespace) >= stream.size);
            }
        }
    }

    #[test]
    fn stuck_destinations_starve_neither_a_healthy_one_nor_a_new_one(size in GI..64 * GI, stuck in 1..200_usize) {
        let mut hub = Hub::new(size);
        let names: Vec<_> = (0..stuck).map(|number| number.to_string()).collect();
        for name in names.iter().map(String::as_str).chain(["healthy"]) {
            prop_assert!(hub.add(name, "other", None));
        }
        let free = size - hub.ledger.used();
        prop_assert!(hub.fill("0") >= free / 2);
        for name in names.iter().chain(&names) {
            hub.fill(name);
        }
        let large = 16 * MI;
        let burst = Growth { size: u64::MAX, for_large_message: 0, is_burst: true };
        prop_assert!(hub.grow("healthy", burst) >= 8 * MI);
        let for_large = Growth { size: 2 * large, for_large_message: large, is_burst: false };
        prop_assert!(hub.grow("healthy", for_large) >= large);
        prop_assert!(hub.add("new", "other", None));
    }
}

#[test]
fn the_default_chart_fits_a_thousand_destinations_and_a_backlog_of_twenty_gibibytes() {
    let mut hub = Hub::new(45 * GI);
    assert!(hub.add("history, buckets, retry queues and dead letters", "", Some(2 * GI + 96 * MI + 500 * MI)));
    for number in 0..1000 {
        let stream = Stream { namespace: "other", fixed: None, size: 5 * MI };
        hub.streams.insert(number.to_string(), stream);
    }
    assert!(hub.pass(None));
    assert!(hub.fill("0") > 20 * GI);
}

#[test]
fn lowering_a_size_fits_even_in_a_pool_that_has_become_too_small() {
    let mut hub = Hub::new(10 * GI);
    assert!(hub.add("large", "other", Some(8 * GI)));
    assert!(hub.add("elastic", "other", None));
    hub.terms.size = Some(GI);
    hub.streams.get_mut("large").unwrap().fixed = Some(4 * GI);
    assert!(hub.pass(None));
    assert_eq!(hub.fill("elastic"), 5 * MI);
    assert!(!hub.add("new", "other", None));
}

#[test]
fn queues_stop_at_the_first_releases_sizes_without_a_pool_and_within_one_servers_disk() {
    let mut hub = Hub::new(75 * GI);
    assert!(hub.add("a", "other", None));
    hub.terms.size = None;
    hub.pass(None);
    assert_eq!(hub.fill("a"), GI);
    hub.terms = Terms { size: Some(75 * GI), server_size: Some(45 * GI), ..hub.terms };
    hub.pass(None);
    assert_eq!(hub.fill("a"), 30 * GI);
}

#[test]
fn the_limit_that_is_met_is_named() {
    let mut hub = Hub::new(10 * GI);
    assert!(hub.add("own", "other", None) && hub.add("theirs", TENANT, None));
    let bound = |hub: &Hub, name| hub.ledger.limits().limit_for(&hub.grantee(name), Queue::Queue, Growth::default()).1;
    assert_eq!([bound(&hub, "own"), bound(&hub, "theirs")], [Bound::Pool, Bound::Tenant]);
    assert!(hub.add("large", "other", Some(9 * GI)));
    assert_eq!(bound(&hub, "theirs"), Bound::Pool);
}

#[test]
fn a_grant_that_a_writer_has_raised_is_not_lowered_by_an_earlier_shrink() {
    let mut hub = Hub::new(10 * GI);
    assert!(hub.add("a", "other", None));
    hub.grow("a", Growth { size: 64 * MI, ..Growth::default() });
    hub.ledger.lower("a", 32 * MI, 8 * MI);
    assert_eq!(Vec::from_iter(hub.ledger.granted()), [("a", 64 * MI)]);
}

/// This is what release 0.2 stored while a pod changed a stream. It must stay readable, so never edit it.
#[test]
fn a_ledger_of_release_0_2_opens_whole() {
    let stored = r#"{"terms": {"size": 9, "serverSize": null, "largestMessage": 1, "deadLetterMillis": 1}, "floors": 2,
        "tenants": {}, "grants": {"a": {"size": 4, "floor": 1, "namespace": "n", "turn": {"token": "t", "since": 1}}}}"#;
    assert_eq!(serde_json::from_str::<Ledger>(stored).unwrap().used(), 5);
}

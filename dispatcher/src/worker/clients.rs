//! A session's HTTP clients, and the pod's slots that their connections take.
//!
//! A client keeps a connection for each request that it has had under way at once, and closes them only when it is
//! dropped. So it holds that many slots, and a worker gives slots back by replacing its client.

use std::sync::{Arc, Weak};
use std::time::Duration;

use waystation_message::Timestamp;

use crate::slots::SlotAccount;

/// How often a worker with several slots asks whether it should give them back.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// The clients of one session. Each request under way has a reference to the client that makes it.
pub(super) struct Clients<C> {
    /// The client for new requests. It is made when one is needed.
    current: Option<Current<C>>,
    /// The replaced clients that still have requests under way, and the slots of each.
    retired: Vec<(Weak<C>, usize)>,
    account: SlotAccount,
    lifetime: Duration,
}

struct Current<C> {
    client: Arc<C>,
    made_at: Timestamp,
    /// The most requests that it has had under way at once.
    slots: usize,
    /// The same, since the last review.
    slots_used: usize,
    review_at: Timestamp,
}

impl<C> Current<C> {
    fn requests(&self) -> usize {
        Arc::strong_count(&self.client) - 1
    }
}

impl<C> Clients<C> {
    /// No client takes new requests for longer than `lifetime`.
    pub(super) fn new(account: SlotAccount, lifetime: Duration) -> Self {
        Self { current: None, retired: Vec::new(), account, lifetime }
    }

    /// How many more requests may start. A client always gets its first slot, so that every destination goes on.
    pub(super) fn room(&self) -> usize {
        match &self.current {
            Some(current) => current.slots - current.requests() + self.account.room(),
            None => self.account.room().max(1),
        }
    }

    /// The client for a request that starts now.
    pub(super) fn for_request(&mut self, now: Timestamp, make: impl FnOnce() -> C) -> Arc<C> {
        let current = self.current.get_or_insert_with(|| Current {
            client: Arc::new(make()),
            made_at: now,
            slots: 0,
            slots_used: 0,
            review_at: now + REVIEW_INTERVAL,
        });
        let client = current.client.clone();
        current.slots_used = current.slots_used.max(current.requests());
        if current.slots_used > current.slots {
            current.slots = current.slots_used;
            self.update_account();
        }
        client
    }

    /// Gives new requests a new client. Those under way keep the old one, which closes when they have ended.
    pub(super) fn renew(&mut self) {
        if let Some(Current { client, slots, .. }) = self.current.take() {
            self.retired.push((Arc::downgrade(&client), slots));
        }
        self.update_account();
    }

    /// Renews the client if it has reached its lifetime, or if the pod needs its slots.
    pub(super) fn review(&mut self, now: Timestamp) {
        self.update_account();
        let Some(current) = &mut self.current else { return };
        let mut should_renew = now.since(current.made_at) > self.lifetime;
        if now >= current.review_at {
            let is_mostly_idle = current.slots_used * 2 < current.slots;
            should_renew |= is_mostly_idle && self.account.should_return_idle();
            // What retired clients hold is on its way back already.
            should_renew |= self.retired.is_empty() && self.account.has_unfair_loan();
            current.slots_used = current.requests();
            current.review_at = now + REVIEW_INTERVAL;
        }
        if should_renew {
            self.renew();
        }
    }

    /// When [`Self::review`] must be called, even if the worker is idle.
    pub(super) fn next_review(&self) -> Option<Timestamp> {
        self.current.as_ref().filter(|_| self.account.may_be_recalled()).map(|current| current.review_at)
    }

    fn update_account(&mut self) {
        self.retired.retain(|(client, _)| client.strong_count() > 0);
        let retired: usize = self.retired.iter().map(|(_, slots)| slots).sum();
        let current = self.current.as_ref().map_or(0, |current| current.slots);
        // A client's first slot is never refused. While a retired one is open, that must not use up another's share.
        self.account.hold(retired + current.saturating_sub(usize::from(retired > 0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slots::Slots;

    const HANDLERS: usize = 32;
    const STEP: Duration = Duration::from_millis(100);

    struct Worker {
        clients: Clients<()>,
        under_way: Vec<Arc<()>>,
        /// How many requests it would like to have under way.
        wanted: usize,
        hangs: bool,
        clients_made: usize,
    }

    /// Workers whose requests each take one step.
    struct Pod {
        workers: Vec<Worker>,
        now: Timestamp,
    }

    impl Pod {
        fn new(limit: usize, workers: usize) -> Self {
            let slots = Slots::new(limit);
            let worker = |_| Worker {
                clients: Clients::new(slots.open(), Duration::from_hours(1)),
                under_way: Vec::new(),
                wanted: 0,
                hangs: false,
                clients_made: 0,
            };
            Self { workers: (0..workers).map(worker).collect(), now: Timestamp(0) }
        }

        fn run(&mut self, steps: usize) {
            for _ in 0..steps {
                self.now = self.now + STEP;
                for worker in &mut self.workers {
                    worker.step(self.now);
                }
            }
        }

        fn connections(&self) -> usize {
            self.workers.iter().map(Worker::connections).sum()
        }
    }

    impl Worker {
        fn step(&mut self, now: Timestamp) {
            if !self.hangs {
                self.under_way.clear();
            }
            if self.wanted > 0 || self.clients.next_review().is_some_and(|at| now >= at) {
                self.clients.review(now);
            }
            for _ in 0..self.clients.room().min(self.wanted.saturating_sub(self.under_way.len())) {
                self.under_way.push(self.clients.for_request(now, || self.clients_made += 1));
            }
        }

        fn connections(&self) -> usize {
            let retired = self.clients.retired.iter().filter(|(client, _)| client.strong_count() > 0);
            retired.map(|(_, slots)| slots).chain(self.clients.current.iter().map(|current| &current.slots)).sum()
        }
    }

    #[test]
    fn one_busy_worker_among_many_gets_its_handlers_and_keeps_its_client() {
        for workers in [1, 1000, 5000] {
            let mut pod = Pod::new(2048, workers);
            pod.workers[0].wanted = HANDLERS;
            pod.run(1);
            assert_eq!(pod.workers[0].under_way.len(), HANDLERS);
            pod.workers[0].wanted = 0;
            pod.run(50);
            assert_eq!((pod.connections(), pod.workers[0].clients_made), (HANDLERS, 1));
        }
    }

    #[test]
    fn workers_that_hang_leave_another_its_share() {
        let mut pod = Pod::new(200, 20);
        for worker in &mut pod.workers[1..] {
            worker.wanted = HANDLERS;
            worker.hangs = true;
        }
        pod.run(50);
        pod.workers[0].wanted = HANDLERS;
        pod.run(1);
        assert!(pod.workers[0].under_way.len() >= 5);
    }

    #[test]
    fn idle_connections_give_way_to_a_busy_worker() {
        for wanted_later in [0, 1] {
            let mut pod = Pod::new(400, 50);
            for wanted in [HANDLERS, wanted_later] {
                for worker in &mut pod.workers[1..] {
                    worker.wanted = wanted;
                }
                pod.run(1);
            }
            pod.workers[0].wanted = HANDLERS;
            pod.run(30);
            assert_eq!(pod.workers[0].under_way.len(), HANDLERS);
        }
    }

    #[test]
    fn busy_workers_settle_on_similar_parts_and_then_keep_their_clients() {
        let mut pod = Pod::new(400, 40);
        for worker in &mut pod.workers {
            worker.wanted = HANDLERS;
        }
        pod.run(100);
        let clients_made = |pod: &Pod| pod.workers.iter().map(|worker| worker.clients_made).sum::<usize>();
        let settled = clients_made(&pod);
        pod.run(100);
        assert_eq!(clients_made(&pod), settled);
        let parts = Vec::from_iter(pod.workers.iter().map(|worker| worker.under_way.len()));
        assert!(parts.iter().all(|part| (6..=15).contains(part)), "{parts:?}");
    }

    #[test]
    fn only_a_first_slot_goes_beyond_the_limit_and_no_worker_stands_still() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limit = random.usize(1..300);
            let workers = random.usize(1..60);
            let mut pod = Pod::new(limit, workers);
            for _ in 0..200 {
                let worker = &mut pod.workers[random.usize(..workers)];
                worker.wanted = random.usize(..=HANDLERS);
                worker.hangs = random.u8(..4) == 0;
                pod.run(1);
                assert!(pod.connections() <= limit + workers, "seed {seed}");
                assert!(pod.workers.iter().all(|worker| worker.wanted == 0 || !worker.under_way.is_empty()));
            }
        }
    }
}

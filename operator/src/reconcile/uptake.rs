//! How far the pods have followed the config, and how much of it they can understand.

use std::time::Duration;

use waystation_crds::FEATURE_LEVEL;
use waystation_queue::{PRESENCE, Presence, Role};

use crate::finding::{Finding, Reason};

/// A dispatcher that has been silent for longer does not keep a destination from being ready.
const DISPATCHER_TIMEOUT: Duration = Duration::from_secs(3);

/// The most pods that a message names.
const MOST_NAMED: usize = 10;

/// What the pods' heartbeats have shown. Neither generation ever goes back.
#[derive(Default)]
pub(super) struct Uptake {
    /// The latest generation that every pod has been seen to route by. `Ready` waits for it.
    pub routed: u64,
    /// The latest generation before which no pod writes any more. Deleting anything waits for it.
    pub settled: u64,
    pods: Vec<Presence>,
}

impl Uptake {
    /// Takes in the heartbeats that were read after the config `published` was.
    pub(super) fn observe(&mut self, pods: Vec<Presence>, published: u64) {
        let oldest_generation = |dispatcher_timeout: Duration| {
            let timeout = |role| if role == Role::Ingest { PRESENCE } else { dispatcher_timeout };
            let live = pods.iter().filter(|pod| pod.age <= timeout(pod.role));
            live.map(|pod| pod.generation).fold(published, u64::min)
        };
        self.routed = self.routed.max(oldest_generation(DISPATCHER_TIMEOUT));
        self.settled = self.settled.max(oldest_generation(PRESENCE));
        self.pods = pods;
    }

    /// Fails if some pod would not understand a config of this feature level. A silent pod counts until its key has
    /// been removed, since after an outage of NATS every pod looks silent.
    pub(super) fn check_level(&self, level: u32) -> Result<(), Finding> {
        debug_assert!(level <= FEATURE_LEVEL);
        match self.names(|pod| pod.level < level) {
            names if names.is_empty() => Ok(()),
            names => Err(Reason::AwaitingUpgrade.because(format!(
                "this spec needs feature level {level}, so it waits for these pods to be upgraded: {names}"
            ))),
        }
    }

    /// The finding of a resource whose change is published, and has not reached every pod.
    pub(super) fn progressing(&self, published: u64) -> Finding {
        let names = self.names(|pod| pod.age <= PRESENCE && pod.generation < published);
        Reason::Progressing.because(format!("waiting for the pods to take up the config: {names}"))
    }

    fn names(&self, is_meant: impl Fn(&Presence) -> bool) -> String {
        let names: Vec<_> =
            self.pods.iter().filter(|pod| is_meant(pod)).take(MOST_NAMED).map(|pod| &*pod.name).collect();
        names.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::fixtures::pod;

    fn after(role: Role, seconds_silent: u64) -> (u64, u64) {
        let mut uptake = Uptake::default();
        uptake.observe(vec![Presence { role, age: Duration::from_secs(seconds_silent), ..pod(5) }, pod(9)], 9);
        (uptake.routed, uptake.settled)
    }

    #[test]
    fn a_silent_pod_is_waited_for_until_it_can_no_longer_write() {
        assert_eq!(after(Role::Ingest, 11), (5, 5));
        assert_eq!(after(Role::Ingest, 13), (9, 9));
        assert_eq!(after(Role::Dispatcher, 4), (9, 5));
    }

    #[test]
    fn an_older_pod_holds_a_feature_back_even_while_it_is_silent() {
        let mut uptake = Uptake::default();
        uptake.observe(vec![Presence { level: 1, age: Duration::from_hours(1), ..pod(5) }], 9);
        assert_eq!(uptake.check_level(1), Ok(()));
        assert_eq!(uptake.check_level(2).unwrap_err().reason, Reason::AwaitingUpgrade);
    }
}

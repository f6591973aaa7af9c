//! How far the pods have followed the config, and how much of it they can understand.

use std::time::Duration;

use waystation_cluster::{LEVEL, Presence};
use waystation_message::Role;
use waystation_message::timing::PRESENCE;

use crate::finding::{Finding, Reason};

/// A dispatcher that has been silent for longer does not keep a destination from being ready.
const DISPATCHER_TIMEOUT: Duration = Duration::from_secs(3);

/// The most pods that a message names.
const MAX_NAMED: usize = 10;

/// What the pods' heartbeats have shown. Neither generation ever goes back.
#[derive(Clone, Default)]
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

    /// Whether no pod of the previous release is live. One that cannot be read is not taken for such a pod.
    pub(super) fn is_upgraded(&self) -> bool {
        self.pods.iter().all(|pod| pod.level != LEVEL - 1)
    }

    pub(super) fn has_dispatcher(&self) -> bool {
        self.pods.iter().any(|pod| pod.role == Role::Dispatcher)
    }

    /// Fails if an older pod is live, and `unknown` names a field that it could not read. A silent pod counts until
    /// its key has been removed, since after an outage of NATS every pod looks silent.
    pub(super) fn check_readable(&self, unknown: impl FnOnce() -> Option<String>) -> Result<(), Finding> {
        let older = self.names(|pod| pod.level < LEVEL);
        let Some(field) = (!older.is_empty()).then(unknown).flatten() else { return Ok(()) };
        Err(Reason::AwaitingUpgrade.because(format!(
            "{field} is new in this version, so the spec waits for these pods to be upgraded: {older}"
        )))
    }

    /// The finding of a resource whose change is published, and has not reached every pod.
    pub(super) fn progressing(&self, published: u64) -> Finding {
        let names = self.names(|pod| pod.age <= PRESENCE && pod.generation < published);
        Reason::Progressing.because(format!("waiting for the pods to take up the config: {names}"))
    }

    fn names(&self, is_meant: impl Fn(&Presence) -> bool) -> String {
        let names: Vec<_> =
            self.pods.iter().filter(|pod| is_meant(pod)).take(MAX_NAMED).map(|pod| &*pod.name).collect();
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
    fn an_older_pod_holds_a_new_field_back_even_while_it_is_silent() {
        let new_field = || Some("spec.later".into());
        let mut uptake = Uptake::default();
        uptake.observe(vec![pod(5)], 9);
        assert_eq!(uptake.check_readable(new_field), Ok(()));
        uptake.observe(vec![Presence { level: LEVEL - 1, age: Duration::from_hours(1), ..pod(5) }], 9);
        assert_eq!(uptake.check_readable(|| None), Ok(()));
        assert_eq!(uptake.check_readable(new_field).unwrap_err().reason, Reason::AwaitingUpgrade);
    }
}

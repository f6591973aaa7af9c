//! The election of a leading operator, by a Lease.
//!
//! No two machines' clocks are compared. A leader stops writing 10 s after it began its last successful renewal, by its
//! own clock. Another operator takes over only when it has seen the Lease stand still for 15 s, by its own.
//!
//! The lease crates report a loss only when the API server says so, which it cannot do to a leader that is cut off.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;
use waystation_jetstream::Deadline;

use super::scope::Scope;
use crate::api_call::{CallError, call};
use crate::reconcile::store_check::StoreMark;

const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The rest of the Lease's duration is for the leader's last writes to land.
const LEAD_FOR: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The annotation in which the Lease keeps the mark of NATS's store.
const STORE_MARK: &str = "waystation.dev/store";

pub(super) struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as it was last seen, and since when it has stood still.
    observed: Option<(LeaseSpec, Instant)>,
    /// The mark of NATS's store. A standby reads it from the Lease, and a leader writes it there.
    pub mark: watch::Sender<Option<StoreMark>>,
    last_complaint: String,
}

/// Who has the Lease after one try.
enum Holder {
    ThisOperator,
    Another,
}

impl Election {
    pub(super) fn new(scope: &Scope, name: &str, pod: &str) -> Self {
        Self {
            api: Api::namespaced(scope.client.clone(), &scope.namespace),
            name: name.into(),
            identity: format!("{pod}_{:08x}", uuid::Uuid::new_v4().as_fields().0),
            observed: None,
            mark: watch::Sender::new(None),
            last_complaint: String::new(),
        }
    }

    /// Returns once this operator has the Lease, with the time until which it may write.
    pub(super) async fn win(&mut self) -> Deadline {
        loop {
            let started = Instant::now();
            match self.try_to_hold().await {
                Ok(Holder::ThisOperator) => return Deadline::new(started + LEAD_FOR),
                Ok(Holder::Another) => {}
                Err(error) => self.complain(&error),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease, and moves the deadline on. Returns once the term has ended.
    pub(super) async fn hold(&mut self, deadline: &Deadline) {
        let mut marks = self.mark.subscribe();
        let renew = async {
            loop {
                _ = timeout(RENEW_INTERVAL, marks.changed()).await;
                let started = Instant::now();
                match self.try_to_hold().await {
                    Ok(Holder::ThisOperator) => deadline.extend(started + LEAD_FOR),
                    Ok(Holder::Another) => return,
                    Err(error) => self.complain(&error),
                }
            }
        };
        tokio::select! {
            () = renew => {}
            () = deadline.passed() => {}
        }
    }

    /// Gives the Lease up, so that another operator need not wait for it.
    pub(super) async fn resign(&mut self) {
        if let Ok(Some(lease)) = call(self.api.get_opt(&self.name)).await
            && holder(lease.spec.as_ref()) == Some(&self.identity)
        {
            _ = self.write(lease, LeaseSpec::default()).await;
        }
    }

    /// Takes or renews the Lease, unless another operator has it. A deleted one is made again.
    async fn try_to_hold(&mut self) -> Result<Holder, CallError> {
        let found = call(self.api.get_opt(&self.name)).await?;
        // A leader whose Lease has been deleted still leads until its deadline, so the last Lease seen still counts.
        if let Some(lease) = &found {
            self.observe(lease);
        }
        let last = self.observed.as_ref();
        if last.is_some_and(|(spec, since)| is_held_by_another(spec, since.elapsed(), &self.identity)) {
            return Ok(Holder::Another);
        }
        let now = MicroTime(jiff::Timestamp::now());
        let own = last.map(|(spec, _)| spec).filter(|spec| holder(Some(spec)) == Some(&self.identity));
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: own.and_then(|spec| spec.acquire_time.clone()).or(Some(now.clone())),
            renew_time: Some(now),
            ..LeaseSpec::default()
        };
        self.write(found.unwrap_or_default(), spec.clone()).await?;
        self.observed = Some((spec, Instant::now()));
        self.last_complaint.clear();
        Ok(Holder::ThisOperator)
    }

    fn observe(&mut self, lease: &Lease) {
        let spec = lease.spec.clone().unwrap_or_default();
        let is_own = holder(Some(&spec)) == Some(&self.identity);
        if let Some(mark) = lease.annotations().get(STORE_MARK).and_then(|mark| serde_json::from_str(mark).ok())
            && !is_own
        {
            self.mark.send_replace(Some(mark));
        }
        if self.observed.as_ref().is_none_or(|(last, _)| *last != spec) {
            self.observed = Some((spec, Instant::now()));
        }
    }

    /// Creates the Lease, or replaces it unless it has changed since it was read.
    async fn write(&self, mut lease: Lease, spec: LeaseSpec) -> Result<(), CallError> {
        lease.spec = Some(spec);
        lease.metadata.name = Some(self.name.clone());
        if let Some(mark) = &*self.mark.borrow() {
            lease.annotations_mut().insert(STORE_MARK.into(), serde_json::json!(mark).to_string());
        }
        match lease.resource_version() {
            Some(_) => call(self.api.replace(&self.name, &PostParams::default(), &lease)).await?,
            None => call(self.api.create(&PostParams::default(), &lease)).await?,
        };
        Ok(())
    }

    fn complain(&mut self, error: &CallError) {
        let complaint = error.to_string();
        if !error.is_outdated() && complaint != self.last_complaint {
            warn!(%error, lease = self.name, "cannot take or renew the Lease");
            self.last_complaint = complaint;
        }
    }
}

fn holder(spec: Option<&LeaseSpec>) -> Option<&str> {
    spec?.holder_identity.as_deref().filter(|identity| !identity.is_empty())
}

/// Whether a Lease that has stood still for this long still belongs to someone else.
fn is_held_by_another(spec: &LeaseSpec, still_for: Duration, identity: &str) -> bool {
    let stated = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok()).map(Duration::from_secs);
    holder(Some(spec)).is_some_and(|holder| holder != identity) && still_for <= stated.unwrap_or(LEASE_DURATION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_passes_on_only_well_after_its_holder_has_stopped_writing() {
        let held_by = |holder: &str| LeaseSpec { holder_identity: Some(holder.into()), ..LeaseSpec::default() };
        let second = Duration::from_secs(1);
        assert!(is_held_by_another(&held_by("other"), LEAD_FOR + second * 4, "me"));
        assert!(!is_held_by_another(&held_by("other"), LEASE_DURATION + second, "me"));
        assert!(!is_held_by_another(&held_by("me"), Duration::ZERO, "me"));
        assert!(!is_held_by_another(&held_by(""), Duration::ZERO, "me"));
    }
}

//! The part of a worker that outlives its sessions.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_cluster::control::Listener;
use waystation_cluster::trouble::Kind;
use waystation_cluster::{Lease, Report, Target};
use waystation_crds::config::Egress;
use waystation_history::Step;
use waystation_jetstream::Error;
use waystation_message::{StoryKey, Timestamp};
use waystation_routing::HubSources;
use waystation_telemetry::metrics::{self, Dropped};

use super::setup::{Configs, Setup};
use super::status::Status;
use super::wind_down::Directive;
use crate::clock::Clock;
use crate::http::Lasting;
use crate::metrics::Meters;
use crate::pod::Pod;
use crate::reporter::keep_saving;
use crate::schedule::{InFlight, Schedule};

/// One destination's worker.
pub(super) struct Worker {
    pub pod: Arc<Pod>,
    pub lease: Lease,
    pub directives: watch::Receiver<Directive>,
    pub configs: Configs,
    pub target: Arc<Target>,
    pub egress: Egress,
    pub lasting: Lasting,
    pub schedule: Schedule,
    pub commands: Listener,
    pub meters: Meters,
    pub clock: Clock,
    /// The latest test request.
    pub ping: Option<JoinHandle<()>>,
    status: Status,
    reporter: AbortOnDropHandle<()>,
}

/// What a new config means for a session's requests.
pub(super) struct Changes {
    pub needs_new_client: bool,
    pub in_flight: InFlight,
}

impl Worker {
    /// Counts a copy that will never be delivered, and enters it in history.
    pub(super) fn count_drop(&self, story: StoryKey, reason: Dropped) {
        let member = &self.pod.member;
        metrics::dropped(self.id(), reason, 1);
        member.history().record_step(story, self.id(), Step::Dropped(reason.label()));
        // Someone has asked for a cancellation, and a filter has asked for its mismatch.
        if !matches!(reason, Dropped::Cancelled | Dropped::Unmatched) {
            member.troubles().note(Kind::Dropped, self.id(), reason.label());
        }
    }

    /// Carries on from the last owner's report.
    pub(super) async fn start(
        pod: Arc<Pod>,
        lease: Lease,
        directives: watch::Receiver<Directive>,
        configs: Configs,
        setup: Setup,
    ) -> Result<Self, Error> {
        let Setup { target, rules, egress, has_history, .. } = setup;
        let (last_report, commands) = tokio::try_join!(Report::load(&target.queues), Listener::new(&target.queues))?;
        let id = target.config.id.as_str();
        let clock = Clock::starting_at(pod.member.nats().now());
        let (mut status, predecessor) = Status::resume(id, last_report);
        status.follow_history(has_history, clock.now());
        let reporter = tokio::spawn(keep_saving(status.subscribe(), target.queues.clone()));
        Ok(Self {
            schedule: Schedule::new(rules, predecessor, pod.budget.open(), clock.now()),
            meters: Meters::new(id),
            reporter: AbortOnDropHandle::new(reporter),
            pod,
            lease,
            directives,
            configs,
            target,
            egress,
            lasting: Lasting::default(),
            commands,
            clock,
            ping: None,
            status,
        })
    }

    /// The destination's id.
    pub(super) fn id(&self) -> &str {
        self.target.config.id.as_str()
    }

    /// Puts a new config in force.
    pub(super) fn adopt(&mut self, setup: Setup) -> Changes {
        let Setup { target, rules, egress, has_history, .. } = setup;
        let now = self.clock.now();
        self.status.follow_history(has_history, now);
        let egress_changed = egress != self.egress;
        let needs_new_client = egress_changed
            || target.entry.spec != self.target.entry.spec
            || target.credentials != self.target.credentials
            || target.config.forwarding != self.target.config.forwarding
            || template_sources(&target) != template_sources(&self.target)
            || rules.handlers() != self.schedule.rules().handlers();
        // An account's token is given for one place, and no sealed credentials tie it to that.
        let has_moved = target.account_tokens.is_some() && target.config.audience() != self.target.config.audience();
        if has_moved
            || target.entry.spec.auth != self.target.entry.spec.auth
            || target.credentials != self.target.credentials
        {
            self.lasting.forget_token();
        }
        let in_flight = self.schedule.configure(rules, now);
        // A destination that was denied may be allowed now.
        if egress_changed && !self.schedule.is_online() {
            self.schedule.retry_now(now);
        }
        self.target = target;
        self.egress = egress;
        Changes { needs_new_client, in_flight }
    }

    /// Steers the clock toward NATS's. While the pod is cut off it has no fresh reading, and the clock runs by itself.
    pub(super) fn follow_nats_clock(&mut self) {
        let nats = self.pod.member.nats();
        if nats.is_connected() {
            self.clock.follow(nats.now());
        }
    }

    /// Has the report saved if it has changed. Returns when to call again for a change that was held back.
    pub(super) fn publish_report(&mut self, now: Timestamp) -> Option<Timestamp> {
        let report = self.report();
        self.status.publish(report, now)
    }

    /// Saves the report at once, for the next owner.
    pub(super) async fn save_last_report(&self) {
        self.reporter.abort();
        if let Err(error) = self.report().save(&self.target.queues).await {
            warn!(destination = self.id(), %error, "cannot save the worker's state for the next owner");
        }
    }

    fn report(&self) -> Report {
        let mut report = self.status.describe(&self.schedule.summary(), self.clock.now());
        // The operator reports the credentials that it withholds. Only this pod knows what it cannot open or understand.
        if let Err(reason) = &self.target.credentials
            && self.target.entry.withheld.is_none()
        {
            report.blocked = Some(reason.to_string());
        }
        report
    }
}

/// Where the destination's template finds `company` and `application`. The settings decide that, and not its spec.
fn template_sources(target: &Target) -> Option<&HubSources> {
    target.config.request.as_ref().map(|template| template.sources())
}

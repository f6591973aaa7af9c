//! The steps of each kind of fault. The injector decides when each step is taken.
//!
//! A fault begins, lasts for its time, and may then have to wait for something before it is lifted. It is over once its
//! subject has healed.

mod cluster;
mod crowding;
mod leaving;
mod power;
mod processes;
mod resending;
mod resizing;

use std::time::{Duration, Instant};

pub use leaving::logged_as_purged;
pub use processes::{Victim, everyone};

use crate::destination::Destination;
use crate::load::{Load, QUEUE_FULL, SENDERS};
use crate::manifests::CLAIMED;
use crate::plan::{Edit, Harm, Kind, Resizer, Role};
use crate::stage::Stage;

/// The most messages of one destination that are repeated when its owner's acknowledgements are lost. A claim can be a
/// record of 64 packed messages, and all of them are repeated together.
const UNACKNOWLEDGED: usize = CLAIMED * 64;

/// How often a pool that should be full is checked.
const POOL_CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// A fault that has begun.
pub struct Injection {
    pub kind: Kind,
    /// The processes that it harms.
    pub victims: Vec<Victim>,
    /// How many posts had been refused for a full queue when it began.
    refusals_before: u64,
    /// What a fault of the link to the API server has reached.
    outage: Option<cluster::Outage>,
    resend: Option<resending::Resend>,
    caller: Option<leaving::Caller>,
    /// When an overload that has begun ends.
    overloaded_until: Option<Duration>,
    /// Whether a `kubectl replace` of every resource has succeeded.
    has_replaced: bool,
    pool_set_at: Instant,
}

impl Injection {
    /// Begins a fault. Returns `None`, and does nothing, while there is no leader for it to aim at.
    pub async fn begin(kind: Kind, stage: &mut Stage, load: &Load) -> Option<Self> {
        let victims = processes::victims(kind, stage).await?;
        let mut outage = None;
        let mut resend = None;
        let mut caller = None;
        match kind {
            Kind::Service(.., harm) | Kind::Leader(_, harm) | Kind::Quorum(_, harm) => {
                for victim in &victims {
                    victim.harm(harm, stage);
                }
            }
            Kind::PowerCut(_) | Kind::Blackout => power::cut(&victims, stage, load).await,
            Kind::Resend => resend = Some(resending::Resend::begin(stage, load)?),
            Kind::CallerLeaves(action) => caller = Some(leaving::Caller::new(action, stage)),
            Kind::FillQueue => stage.set_offline(Destination::Cramped, true),
            Kind::FillPool => resizing::fill_pool(stage).await?,
            Kind::Resize(resizer, harm) => {
                resizing::catch_update(resizer, stage).await;
                victims[0].harm(harm, stage);
            }
            Kind::ApiLink(fault) => outage = Some(cluster::Outage::begin(fault, stage).await?),
            Kind::Replace => cluster::delay_links(stage),
            Kind::Edit(edit) => cluster::make_edit(edit, stage, load).await,
        }
        Some(Self {
            kind,
            victims,
            refusals_before: load.count(QUEUE_FULL),
            outage,
            resend,
            caller,
            overloaded_until: None,
            has_replaced: false,
            pool_set_at: Instant::now(),
        })
    }

    /// Does what the fault does while it lasts. Returns what has yet to happen before it may be lifted.
    pub async fn sustain(&mut self, lasts: Duration, stage: &mut Stage, load: &Load) -> Option<&'static str> {
        match self.kind {
            Kind::FillQueue | Kind::FillPool => {
                if self.kind == Kind::FillPool && self.pool_set_at.elapsed() > POOL_CHECK_INTERVAL {
                    resizing::keep_pool_full(stage).await;
                    self.pool_set_at = Instant::now();
                }
                (load.count(QUEUE_FULL) == self.refusals_before).then_some("a refusal")
            }
            Kind::Service(.., Harm::Restart) | Kind::Leader(_, Harm::Restart) => {
                self.victims.iter().any(|victim| victim.process(stage).is_running()).then_some("the exit")
            }
            Kind::Service(..) | Kind::Leader(..) | Kind::Quorum(..) | Kind::Resize(..) => None,
            Kind::PowerCut(_) | Kind::Blackout => None,
            Kind::Resend => self.resend.as_mut()?.advance(stage),
            Kind::CallerLeaves(_) => self.caller.as_mut()?.advance(stage).await,
            Kind::Edit(Edit::Crowd) => crowding::sustain(&mut self.overloaded_until, lasts, stage, load).await,
            Kind::ApiLink(_) => self.outage.as_mut()?.advance(lasts, stage, load).await,
            Kind::Replace => {
                // kubectl fails when the operator writes to a resource at the same moment.
                self.has_replaced |= stage.replace().await.succeeded();
                (!self.has_replaced).then_some("`kubectl replace` to succeed")
            }
            Kind::Edit(edit) => cluster::awaited_by_edit(edit, stage).await,
        }
    }

    /// Takes the harm away.
    pub async fn lift(&self, stage: &mut Stage, load: &Load) {
        match self.kind {
            Kind::Service(.., harm) | Kind::Leader(_, harm) | Kind::Quorum(_, harm) => {
                for victim in &self.victims {
                    victim.relieve(harm, stage, load);
                }
            }
            Kind::PowerCut(_) | Kind::Blackout => {
                for victim in &self.victims {
                    victim.restart(stage, load);
                }
            }
            Kind::Resend => {}
            Kind::CallerLeaves(_) => stage.set_offline(Destination::Purged, false),
            Kind::Edit(Edit::Crowd) => crowding::end(stage, load).await,
            Kind::FillQueue => stage.set_offline(Destination::Cramped, false),
            Kind::FillPool => resizing::end_growth(stage).await,
            Kind::Resize(_, harm) => {
                self.victims[0].relieve(harm, stage, load);
                resizing::end_growth(stage).await;
            }
            Kind::ApiLink(_) | Kind::Replace => cluster::restore_links(stage),
            Kind::Edit(edit) => cluster::undo_edit(edit, stage).await,
        }
    }

    /// Whether the subject of a lifted fault is well again.
    pub async fn has_healed(&self, stage: &mut Stage, load: &Load) -> bool {
        match self.kind {
            Kind::Service(role, index, _) => {
                processes::service(role, index, stage).probe("/healthz").await == Some(200)
            }
            Kind::Leader(..) | Kind::Quorum(..) | Kind::PowerCut(_) | Kind::Blackout => {
                processes::nats_is_healthy(stage).await
            }
            Kind::Resize(..) => match self.victims[0] {
                Victim::Service(role, index) => {
                    processes::service(role, index, stage).probe("/healthz").await == Some(200)
                }
                Victim::Node(_) => processes::nats_is_healthy(stage).await,
            },
            Kind::FillQueue | Kind::FillPool | Kind::ApiLink(_) | Kind::Resend | Kind::CallerLeaves(_) => true,
            Kind::Replace => cluster::finalizers_are_back(stage).await,
            Kind::Edit(edit) => cluster::edit_is_undone(edit, stage, load).await,
        }
    }

    /// How many messages for one destination the fault can catch between two steps, and so cause to be repeated.
    pub fn in_flight(&self) -> usize {
        match self.kind {
            Kind::Service(_, _, Harm::Restart) | Kind::Service(Role::Operator, ..) => 0,
            Kind::FillQueue | Kind::FillPool | Kind::ApiLink(_) | Kind::Replace | Kind::Edit(_) => 0,
            Kind::Resize(Resizer::Operator, _) | Kind::Resend | Kind::CallerLeaves(_) => 0,
            Kind::Service(Role::Ingest, ..) | Kind::Resize(Resizer::Ingest(_), _) => SENDERS,
            Kind::Service(Role::Dispatcher, ..) => UNACKNOWLEDGED,
            Kind::Leader(..)
            | Kind::Quorum(..)
            | Kind::PowerCut(_)
            | Kind::Blackout
            | Kind::Resize(Resizer::Nats, _) => SENDERS + UNACKNOWLEDGED,
        }
    }
}

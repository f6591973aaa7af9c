//! What one step of a resend works with.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waystation_api::{Resend, Resent};
use waystation_cluster::action::{Action, ActionRecord};
use waystation_cluster::{Config, Destined};
use waystation_history::Walk;
use waystation_message::{Envelope, Timestamp};
use waystation_operator::Hub;

use crate::history::choice::Goal;
use crate::history::selector::Selector;
use crate::subject::Subject;

/// The step of a resend that is under way. Its request starts where the step has got to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Resending {
    pub(super) destination: String,
    pub(super) user: String,
    /// Its caller may know only of the messages that the destination is offered.
    pub(super) is_scoped: bool,
    pub(super) request: Resend,
}

impl Action for Resending {
    const KIND: &str = "resend";
}

/// One step, as far as it has got.
pub(super) struct ResendStep<'a> {
    pub hub: &'a Hub,
    pub subject: &'a Subject,
    pub action: &'a Resending,
    pub request: &'a Resend,
    /// Where the step is recorded, unless it is a dry run or has a record already.
    pub record: Option<&'a mut ActionRecord>,
    /// It routes to this destination alone.
    pub config: Config,
    pub goal: Goal<'a>,
    pub selector: &'a Selector<'a>,
    pub walk: Walk,
    /// The same walk, as far as the last message that has been counted.
    pub seen: Walk,
    /// How many bodies the expression has been given.
    pub bodies: u64,
    pub started: Instant,
    /// When the first message that this step has looked at was accepted.
    pub first_time: Option<Timestamp>,
    pub done: Resent,
}

/// What a step does with one message.
pub(super) enum Verdict {
    /// It stores this copy, for this [`Goal::occasion`].
    Send(Box<Envelope>, Destined, Timestamp),
    Skip,
    Unknown,
    Filtered,
    WithoutBody,
    Unsearched,
}

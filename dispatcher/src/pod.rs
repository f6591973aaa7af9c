//! What all the tasks of one dispatcher pod share.

use std::sync::Arc;

use waystation_cluster::Member;

use crate::Options;
use crate::budget::Budget;
use crate::slots::Slots;

/// What a pod's workers and its releaser share.
pub(crate) struct Pod {
    /// The pod's connection, lease and config.
    pub member: Arc<Member>,
    /// The pod's flags.
    pub options: Options,
    /// The pod's memory for bodies.
    pub budget: Arc<Budget>,
    /// The pod's limit on connections to receivers.
    pub slots: Arc<Slots>,
}

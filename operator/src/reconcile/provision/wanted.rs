//! What a pass wants of the streams.

use waystation_crds::config::Settings;
use waystation_queue::{Demand, Sizing, Terms};

use crate::reconcile::budget;
use crate::reconcile::plan::Plan;
use crate::resources::Resources;

/// What a pass wants of the streams.
pub(in crate::reconcile) struct Wanted<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub resources: &'a Resources,
    /// A config has been published before, so the endpoint queue should be there already.
    pub has_config: bool,
    /// Without valid settings, sizes and retention are guesses. The streams that exist are then left as they are.
    pub knows_settings: bool,
    pub has_same_settings: bool,
    pub terms: Terms,
    pub has_packs_bucket: bool,
    /// History's streams, which get their room after the destinations'.
    pub history: Vec<Demand>,
}

impl Wanted<'_> {
    pub(super) fn sizing(&self, namespace: &str) -> Sizing {
        let tenant_size = budget::tenant_size(self.settings, namespace);
        Sizing { terms: self.terms, tenant_size, has_packs_bucket: self.has_packs_bucket }
    }
}

//! The filters that the admin API runs on messages from history.

use waystation_crds::Invalid;
use waystation_crds::config::{Settings, search_router};
use waystation_message::Envelope;
use waystation_routing::{Incoming, MessageRouter, Standing, Wanted};

/// The expression of a search.
pub struct SearchFilter(MessageRouter);

impl SearchFilter {
    /// Fails if the expression is not valid, or can never work. One that `is_a_teams` has a tenant's limits.
    pub async fn compile(settings: &Settings, cel: &str, is_a_teams: bool) -> Result<Self, Invalid> {
        let (settings, cel) = (settings.clone(), cel.to_owned());
        let compiling = tokio::task::spawn_blocking(move || search_router(&settings, &cel, is_a_teams));
        Ok(Self(compiling.await.expect("compiling does not panic")?.into()))
    }

    /// Whether the expression is true of a message. It is unknown if the expression fails on it.
    pub async fn matches(&self, envelope: &Envelope) -> Option<bool> {
        let headers = envelope.headers();
        let body = envelope.body();
        let decision = self.0.route(Incoming::stored(envelope, &headers, &body), Wanted::Everything).await;
        decision.matches.first().map_or(Some(false), |found| (found.standing == Standing::Matched).then_some(true))
    }
}

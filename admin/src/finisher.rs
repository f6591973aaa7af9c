//! Finishing an action from its record, after its caller, an operator or an owner has died.

use std::sync::Arc;

use futures::future::BoxFuture;
use tracing::{info, warn};
use uuid::Uuid;
use waystation_cluster::Purge;
use waystation_cluster::action::{AUDIT_LOG, Action, ActionRecord};
use waystation_operator::Hub;

use crate::action::conclude;
use crate::cancel::Cancelling;
use crate::error::ApiError;
use crate::history::Resending;
use crate::purge;
use crate::replay::Replaying;

/// Finishes the action of this kind and id, which was cut short.
pub fn finish_action(hub: Arc<Hub>, kind: String, id: Uuid) -> BoxFuture<'static, ()> {
    Box::pin(finish_any(hub, kind, id))
}

async fn finish_any(hub: Arc<Hub>, kind: String, id: Uuid) {
    match finish(&hub, &kind, id).await {
        Ok(true) => info!(target: AUDIT_LOG, kind, "an action that was cut short is finished"),
        Ok(false) => {}
        Err(problem) => warn!(kind, cause = problem.detail, "cannot finish an action that was cut short"),
    }
}

/// Returns false if the action has ended meanwhile, or if only an operator of a later version knows its kind.
async fn finish(hub: &Hub, kind: &str, id: Uuid) -> Result<bool, ApiError> {
    let (outcome, mut record) = match kind {
        Purge::KIND if let (record, Some(action)) = ActionRecord::load(&hub.nats, id).await? => {
            (purge::finish(hub, action).await, record)
        }
        Cancelling::KIND if let (mut record, Some(action)) = ActionRecord::load(&hub.nats, id).await? => {
            (Cancelling::finish(action, hub, &mut record).await, record)
        }
        Replaying::KIND if let (record, Some(action)) = ActionRecord::load(&hub.nats, id).await? => {
            (Replaying::finish(action, hub).await, record)
        }
        Resending::KIND if let (record, Some(action)) = ActionRecord::load(&hub.nats, id).await? => {
            (Resending::finish(action, hub).await, record)
        }
        _ => return Ok(false),
    };
    conclude(&mut record, outcome).await.map(|()| true)
}

//! What every action that changes messages has in common.

use waystation_cluster::action::ActionRecord;
use waystation_operator::Hub;
use waystation_operator::finisher::MAX_UNFINISHED;

use crate::access::Caller;
use crate::error::ApiError;

/// Runs an action in a task of its own, so that it goes on if its caller leaves. It still counts against their limits.
pub(crate) async fn detach<T: Send + 'static>(
    caller: Caller,
    action: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    let task = tokio::spawn(async move {
        let _places = caller;
        action.await
    });
    task.await.map_err(|error| ApiError::new(500, error.to_string()))?
}

/// Fails if too many actions wait to be finished.
pub(crate) async fn require_room_for_action(hub: &Hub) -> Result<(), ApiError> {
    if hub.cluster().await?.actions().count() < MAX_UNFINISHED {
        return Ok(());
    }
    Err(ApiError::new(503, format!("{MAX_UNFINISHED} earlier actions are still unfinished: try again later")))
}

/// Ends an action's record, unless the action has failed in a way that may pass.
pub(crate) async fn conclude<T>(record: &mut ActionRecord, outcome: Result<T, ApiError>) -> Result<T, ApiError> {
    match outcome {
        Err(error) if error.may_pass() => {
            Err(ApiError::new(503, format!("{}; what has begun is recorded, and the hub will finish it", error.detail)))
        }
        // If the record stays, the action is taken up again and finds nothing to do.
        outcome => {
            _ = record.end().await;
            outcome
        }
    }
}

//! What pages need beyond the admin API's client.

use waystation_api::{CallError, Client, HubStatus};

/// The hub's status, unless that is unknown.
pub(crate) async fn status(admin: &Client) -> Result<HubStatus, CallError> {
    let status = admin.status().await?;
    status.why_unknown().map_or(Ok(status), |cause| Err(CallError::Unreachable(cause.into())))
}

/// An answer that a page can do without, because the thing is gone or the hub is too old to give it.
pub(crate) fn optional<T>(answer: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(CallError::NotFound(_)) => Ok(None),
        Err(failure) => Err(failure),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;
    use std::time::Duration;

    use bytes::Bytes;
    use futures::future::BoxFuture;
    use http::StatusCode;
    use parking_lot::Mutex;
    use serde_json::{Value, json};
    use waystation_api::Transport;

    use super::*;

    /// An admin API that gives these answers in turn, and is unreachable in place of a `null`.
    pub(crate) struct Scripted {
        answers: Mutex<VecDeque<Value>>,
        /// The body of each request.
        pub requests: Mutex<Vec<Value>>,
    }

    pub(crate) fn scripted(answers: &[Value]) -> (Client, Arc<Scripted>) {
        let hub = Arc::new(Scripted { answers: Mutex::new(answers.to_vec().into()), requests: Mutex::default() });
        (Client::new(hub.clone()), hub)
    }

    impl Transport for Scripted {
        fn send(
            &self,
            _: http::request::Builder,
            body: Vec<u8>,
            _: Duration,
        ) -> BoxFuture<'_, Result<(StatusCode, Bytes), String>> {
            self.requests.lock().push(serde_json::from_slice(&body).unwrap_or_default());
            let answer = Some(self.answers.lock().pop_front().unwrap()).filter(|answer| !answer.is_null());
            Box::pin(async { answer.map(|answer| (StatusCode::OK, answer.to_string().into())).ok_or("gone".into()) })
        }
    }

    #[tokio::test]
    async fn a_hub_that_has_never_been_read_is_not_taken_for_an_empty_one() {
        let (admin, _) = scripted(&[json!(HubStatus::default()), json!({"maxBodySize": 1024})]);
        assert!(matches!(status(&admin).await, Err(CallError::Unreachable(_))));
        assert!(status(&admin).await.unwrap().destinations.is_empty());
    }
}

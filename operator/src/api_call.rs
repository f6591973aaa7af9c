//! One call to the API server.

use std::time::Duration;

const CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// It took too long.
    #[error("the API server does not answer")]
    Unanswered,
    /// It was refused, or the connection failed.
    #[error("{}", words(.0))]
    Failed(#[from] Box<kube::Error>),
}

/// The API server's own words, without the rest of its answer.
fn words(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message, status.reason),
        other => other.to_string(),
    }
}

impl CallError {
    /// The HTTP status with which the API server refused the call.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Failed(error) if let kube::Error::Api(status) = &**error => Some(status.code),
            _ => None,
        }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.status() == Some(403)
    }

    /// Whether the object has changed or gone since it was read. The next pass then sees it as it is.
    pub(crate) fn is_outdated(&self) -> bool {
        matches!(self.status(), Some(404 | 409))
    }
}

/// Makes a call, and gives up on it after a few seconds.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, request).await.or(Err(CallError::Unanswered))?;
    Ok(answer.map_err(Box::new)?)
}

//! Waiting for conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long a condition may take. Generous, because only a failing test waits that long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What a polled condition returns: `bool`, `Option`, or a `Result` whose error is shown if the wait fails.
pub trait Outcome {
    /// What the wait returns once the condition holds.
    type Value;
    /// The value, or else the text that ends the message of a failed wait.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:?}"))
    }
}

/// Polls until the condition holds and returns its value. Panics after [`PATIENCE`].
pub async fn eventually<O: Outcome>(what: &str, condition: impl AsyncFnMut() -> O) -> O::Value {
    eventually_within(PATIENCE, what, condition).await
}

/// [`eventually`] with its own limit.
pub async fn eventually_within<O: Outcome>(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> O,
) -> O::Value {
    let start = Instant::now();
    let mut pause = Duration::from_millis(10);
    loop {
        match condition().await.into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}{seen}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

/// Panics if the condition fails at any poll during `span`: the way to show that something does not happen.
pub async fn throughout<O: Outcome>(span: Duration, what: &str, mut condition: impl AsyncFnMut() -> O) {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= span;
        if let Err(seen) = condition().await.into_result() {
            panic!("after {:?} it no longer held that {what}{seen}", start.elapsed());
        }
        if last {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

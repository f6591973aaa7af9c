//! A few threads outside the async runtime, for short work that would still hold up other destinations.

use tokio::sync::Semaphore;

/// Its width bounds the cores and the memory that such work can take.
pub(super) static SHORT_LANE: Semaphore = Semaphore::const_new(2);

/// Runs `work` in the lane if it `is_slow`, and otherwise at once.
pub(super) async fn run<T: Send + 'static>(is_slow: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if !is_slow {
        return work();
    }
    let permit = SHORT_LANE.acquire().await;
    let working = tokio::task::spawn_blocking(move || {
        // The permit lasts as long as the work, even if the caller has left.
        let _permit = permit;
        work()
    });
    working.await.expect("work in a lane does not panic")
}

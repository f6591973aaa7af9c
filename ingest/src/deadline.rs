//! How long a message may take to be stored, from its last byte to its answer.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use waystation_crds::config::Sender;
use waystation_crds::size::{GI, MI};
use waystation_message::timing::STORE_TIMEOUT;

/// The most bytes that all copies of one message may have together.
pub(crate) const MAX_STORED_BYTES: u64 = 4 * GI;

/// A message gets one more second for each so many bytes of its copies.
const BYTES_PER_SECOND: u64 = 16 * MI;
/// It also gets one more second for each so many copies.
const COPIES_PER_SECOND: u64 = 100;
/// How much of a provider's deadline is left for the network.
const TRAVEL_TIME: Duration = Duration::from_millis(500);

/// The time limit of one message.
pub(crate) struct Deadline {
    /// A provider that waits for less time than usual gets its 503 before it has given up.
    provider_waits: Option<Duration>,
    extra_millis: AtomicU64,
}

impl Deadline {
    pub(crate) fn new(sender: Option<&Sender>) -> Self {
        Self::within(sender.and_then(|sender| sender.deadline))
    }

    fn within(provider_waits: Option<Duration>) -> Self {
        let provider_waits = provider_waits.map(|waits| waits.saturating_sub(TRAVEL_TIME));
        Self { provider_waits, extra_millis: AtomicU64::new(0) }
    }

    /// Allows the time that it takes to store this many more copies, each of `size` bytes.
    pub(crate) fn allow_for(&self, copies: u64, size: u64) {
        let millis = 1000 * copies * size / BYTES_PER_SECOND + 1000 * copies / COPIES_PER_SECOND;
        self.extra_millis.fetch_add(millis, Ordering::Relaxed);
    }

    fn limit(&self) -> Duration {
        let limit = STORE_TIMEOUT + Duration::from_secs(self.extra_millis.load(Ordering::Relaxed) / 1000);
        limit.min(self.provider_waits.unwrap_or(limit))
    }

    /// Runs `work` until its time is up, or until `may_write` says that the pod has lost the right to.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>, may_write: impl Fn() -> bool) -> Option<T> {
        let started = Instant::now();
        let mut work = std::pin::pin!(work);
        loop {
            let time_left = self.limit().saturating_sub(started.elapsed());
            if let Ok(done) = timeout(time_left.min(STORE_TIMEOUT), &mut work).await {
                return Some(done);
            }
            if started.elapsed() >= self.limit() || !may_write() {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_provider_is_answered_before_it_gives_up_however_many_copies_there_are() {
        let deadline = Deadline::within(Some(Duration::from_secs(3)));
        deadline.allow_for(1000, MI);
        let started = Instant::now();

        assert_eq!(deadline.run(std::future::pending::<()>(), || true).await, None);

        assert_eq!(started.elapsed(), Duration::from_millis(2500));
    }

    #[tokio::test(start_paused = true)]
    async fn many_bytes_or_copies_get_more_time_only_while_the_pod_may_write() {
        let takes_ten_seconds = async |copies, size, may_write| {
            let deadline = Deadline::new(None);
            let work = async {
                deadline.allow_for(copies, size);
                tokio::time::sleep(Duration::from_secs(10)).await;
            };
            deadline.run(work, || may_write).await.is_some()
        };
        assert!(!takes_ten_seconds(1, MI, true).await);
        assert!(takes_ten_seconds(50, 16 * MI, true).await);
        assert!(takes_ten_seconds(1000, 1, true).await);
        assert!(!takes_ten_seconds(50, 16 * MI, false).await);
    }
}

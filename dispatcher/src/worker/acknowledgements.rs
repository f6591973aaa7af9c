//! Removes finished messages without waiting for an answer, and confirms those removals when a session ends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;
use waystation_queue::{Claim, MessageHandle, MessageStore};

/// How long an ending session waits for NATS to act on its acknowledgements.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// A session's acknowledgements.
pub(super) struct Acknowledgements {
    store: Arc<MessageStore>,
    /// Acknowledgements that are waiting because the NATS connection's buffer is full.
    waiting: FuturesUnordered<BoxFuture<'static, ()>>,
    last: Option<(MessageHandle, Claim)>,
}

impl Acknowledgements {
    pub(super) fn new(store: MessageStore) -> Self {
        Self { store: Arc::new(store), waiting: FuturesUnordered::new(), last: None }
    }

    /// Sends these acknowledgements, at once if the connection takes them.
    pub(super) fn send(&mut self, batch: Vec<(MessageHandle, Claim)>) {
        let Some(last) = batch.last() else { return };
        self.last = Some(last.clone());
        let store = self.store.clone();
        // The runtime rations a task's work, and a busy worker's requests would use up the ration. Acknowledgements
        // would then fall ever further behind, and a crash or a handover would repeat all of their messages.
        let mut sending = Box::pin(unconstrained(async move {
            for (handle, claim) in batch {
                store.acknowledge(handle, claim).await;
            }
        }));
        if (&mut sending).now_or_never().is_none() {
            self.waiting.push(sending);
        }
    }

    /// Sends the next batch that has had to wait, or returns nothing if there is none.
    pub(super) async fn send_waiting(&mut self) -> Option<()> {
        self.waiting.next().await
    }

    /// Waits until NATS has acted on them all. The next session deletes the consumer, and with it any that are left.
    pub(super) async fn confirm(&mut self) {
        let Some((handle, claim)) = self.last.take() else { return };
        let confirmed = async {
            while self.waiting.next().await.is_some() {}
            self.store.await_removal(handle, claim).await
        };
        // If this fails, the next session sends those messages again, which delivery at least once allows.
        _ = timeout(CONFIRM_TIMEOUT, confirmed).await;
    }
}

//! Finding out how large the pool is.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;
use waystation_crds::config::Settings;
use waystation_queue::{Layout, Terms};

/// How often NATS is asked for the account's limit.
const ACCOUNT_AGE: Duration = Duration::from_secs(30);
/// A user who may not ask gets no answer, and each try then holds a pass up.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// What the operator has been told of NATS's disks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disk {
    /// The bytes that the hub may use, counting one copy of each message.
    pub pool: Option<u64>,
    /// The bytes that one server may store.
    pub server: Option<u64>,
}

/// Works the pool's terms out from the settings, the flags or NATS's account, in that order.
pub(super) struct PoolSize {
    disk: Disk,
    layout: Layout,
    /// NATS's last answer, if it has given one.
    account: Option<Account>,
    ask_at: Instant,
}

#[derive(Clone, Copy)]
struct Account {
    limit: Option<u64>,
}

impl PoolSize {
    pub(super) fn new(disk: Disk, layout: Layout) -> Self {
        Self { disk, layout, account: None, ask_at: Instant::now() }
    }

    /// `stored` is the size in the ledger. It stands in for the account's limit until NATS has answered.
    pub(super) async fn terms(&mut self, settings: &Settings, stored: Option<u64>) -> Terms {
        let given = settings.storage_pool.or(self.disk.pool);
        if given.is_none() && Instant::now() >= self.ask_at {
            let pause = match self.layout.account_limit().await {
                Ok(limit) => {
                    self.account = Some(Account { limit });
                    ACCOUNT_AGE
                }
                Err(error) => {
                    debug!(%error, "cannot read the limit of NATS's account");
                    PAUSE_AFTER_FAILURE
                }
            };
            self.ask_at = Instant::now() + pause;
        }
        let of_account = self.account.map_or(stored, |account| account.limit);
        Terms::new(given.or(of_account), self.disk.server, settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::fixtures::unreachable_layout;

    #[tokio::test]
    async fn the_stored_size_stands_until_nats_has_answered() {
        let mut size = PoolSize::new(Disk::default(), unreachable_layout().await);
        assert_eq!(size.terms(&Settings::default(), Some(300)).await.size, Some(300));
        size.account = Some(Account { limit: None });
        assert_eq!(size.terms(&Settings::default(), Some(300)).await.size, None);
    }
}

//! What the reader may do, and so is offered. The hub checks every call itself, whatever is offered here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use waystation_api::{CallError, Client, Me, MeQuery, Right};

/// How long the hub's answer is used before it is asked again.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A page waits this long for the answer, and then goes by the last one.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// The reader's rights, as the hub last gave them.
pub(crate) struct Offers {
    /// No action is offered or served.
    pub read_only: bool,
    latest: Mutex<(Arc<Me>, Option<Instant>)>,
}

impl Offers {
    pub(crate) fn new(read_only: bool) -> Self {
        Self { read_only, latest: Mutex::default() }
    }

    /// Asks the hub, unless it has just been asked.
    pub(crate) async fn refresh(&self, admin: &Client) {
        if self.latest.lock().1.is_some_and(|asked_at| asked_at.elapsed() < FRESH_FOR) {
            return;
        }
        let me = match admin.within(MAX_WAIT).me(&MeQuery::default()).await {
            Ok(me) => Arc::new(me),
            // A hub that lacks the route has only owners.
            Err(CallError::NotFound(_)) => Arc::new(Me::owner()),
            Err(_) => self.me(),
        };
        *self.latest.lock() = (me, Some(Instant::now()));
    }

    pub(crate) fn me(&self) -> Arc<Me> {
        self.latest.lock().0.clone()
    }

    /// Whether an action is offered for the destination with this id.
    pub(crate) fn action(&self, right: Right, id: &str) -> bool {
        !self.read_only && self.me().may(right, id)
    }
}

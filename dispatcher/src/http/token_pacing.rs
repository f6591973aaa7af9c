//! Keeps OAuth2 from sending more, or faster, than the scheduler has allowed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// After this many 401s in a row for a token that had just been replaced, the token is not the cause.
const FUTILE_RENEWALS: u32 = 3;
/// A renewal is then tried only this often.
const FUTILE_INTERVAL: Duration = Duration::from_secs(30);

/// What one destination's requests with a token share.
#[derive(Default)]
pub(super) struct TokenPacing {
    /// The next turn is worked out from this, so that a new `rateLimit` applies at once.
    last_turn: Mutex<Option<Instant>>,
    /// How many renewals in a row have not helped, and when the last was.
    futile: Mutex<Option<(u32, Instant)>>,
}

impl TokenPacing {
    /// Waits for a request's turn under `rateLimit`. Requests that have waited for a token would else leave together,
    /// and the scheduler does not know of a repeat after a 401.
    pub(super) async fn take_turn(&self, rate_limit: Option<f64>) {
        let Some(rate) = rate_limit else { return };
        let now = Instant::now();
        let turn = {
            let mut last_turn = self.last_turn.lock();
            let turn = last_turn.map_or(now, |last| now.max(last + Duration::from_secs_f64(1.0 / rate)));
            *last_turn.insert(turn)
        };
        if turn > now {
            sleep_until(turn).await;
        }
    }

    /// Whether a 401 is worth a new token. With a wrong scope, every message would else cost one.
    pub(super) fn may_renew(&self) -> bool {
        self.futile.lock().is_none_or(|(count, last)| count < FUTILE_RENEWALS || last.elapsed() >= FUTILE_INTERVAL)
    }

    /// Notes that a new token was refused too.
    pub(super) fn renewal_failed(&self) {
        let mut futile = self.futile.lock();
        *futile = Some((futile.map_or(1, |(count, _)| count.saturating_add(1)), Instant::now()));
    }

    /// Notes an answer other than 401.
    pub(super) fn token_accepted(&self) {
        *self.futile.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_that_get_their_token_together_keep_to_the_rate() {
        let pacing = TokenPacing::default();
        let started = Instant::now();
        futures::future::join_all([Some(10.0); 11].map(|rate| pacing.take_turn(rate))).await;
        assert_eq!(started.elapsed().as_secs(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn renewals_that_never_help_become_rare_until_a_token_is_accepted() {
        let pacing = TokenPacing::default();
        for _ in 0..FUTILE_RENEWALS {
            assert!(pacing.may_renew());
            pacing.renewal_failed();
        }
        assert!(!pacing.may_renew());
        tokio::time::advance(FUTILE_INTERVAL).await;
        assert!(pacing.may_renew());
        pacing.renewal_failed();
        assert!(!pacing.may_renew());
        pacing.token_accepted();
        assert!(pacing.may_renew());
    }

    #[tokio::test(start_paused = true)]
    async fn a_raised_limit_applies_at_once() {
        let (pacing, start) = (TokenPacing::default(), Instant::now());
        pacing.take_turn(Some(0.001)).await;
        pacing.take_turn(Some(10.0)).await;
        assert_eq!(start.elapsed(), Duration::from_millis(100));
    }
}

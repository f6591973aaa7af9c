//! The one OAuth2 token that a destination's requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use http::HeaderValue;
use tokio::sync::Mutex;

use crate::schedule::Attempt;

/// An access token. It does not implement `Debug`, so that it cannot be logged.
pub(super) struct Token {
    pub text: String,
    /// The value of the `Authorization` header.
    pub header: HeaderValue,
    /// From this time on, a new request needs a new token.
    pub renew_at: Instant,
}

/// A token, or else how the attempts that needed one have ended.
pub(super) type Fetched = Result<Arc<Token>, Attempt>;

/// Fetches one token at a time, and keeps it until it is due for renewal or is rejected.
#[derive(Default)]
pub(super) struct TokenCache {
    /// It is locked during a fetch.
    latest: Mutex<Option<Fetched>>,
    finished_fetches: AtomicU64,
}

impl TokenCache {
    /// A token other than the `rejected` one. `fetch` runs only if there is none.
    pub(super) async fn get(&self, rejected: Option<&Arc<Token>>, fetch: impl Future<Output = Fetched>) -> Fetched {
        let finished_before = self.finished_fetches.load(Ordering::Relaxed);
        let mut latest = self.latest.lock().await;
        // All who waited for a fetch share its result. They would else repeat a failing one, each in turn.
        let has_waited = self.finished_fetches.load(Ordering::Relaxed) != finished_before;
        let is_usable = |token: &Arc<Token>| {
            Instant::now() < token.renew_at && !rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, token))
        };
        if let Some(fetched) = &*latest
            && (has_waited || fetched.as_ref().is_ok_and(is_usable))
        {
            return fetched.clone();
        }
        // The old token is gone even if this fetch is dropped.
        *latest = None;
        let fetched = fetch.await;
        *latest = Some(fetched.clone());
        self.finished_fetches.fetch_add(1, Ordering::Relaxed);
        fetched
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;
    use crate::schedule::Outcome;

    const HOUR: Duration = Duration::from_hours(1);

    /// A fetch that lets other requests run before it ends.
    async fn issue(text: &str, lifetime: Duration) -> Fetched {
        tokio::task::yield_now().await;
        let header = HeaderValue::from_static("");
        Ok(Arc::new(Token { text: text.into(), header, renew_at: Instant::now() + lifetime }))
    }

    async fn refuse(cause: &str) -> Fetched {
        tokio::task::yield_now().await;
        Err(Attempt { outcome: Outcome::Offline, status: None, excerpt: cause.into(), retry_after: None })
    }

    fn text(fetched: Fetched) -> String {
        fetched.map_or_else(|failure| failure.excerpt, |token| token.text.clone())
    }

    #[tokio::test]
    async fn requests_that_wait_together_share_one_fetch_however_it_ends() {
        let cache = TokenCache::default();
        let failures = join_all(["down", "again"].map(|cause| cache.get(None, refuse(cause)))).await;
        assert_eq!(Vec::from_iter(failures.into_iter().map(text)), ["down", "down"]);
        let tokens = join_all(["a", "b"].map(|name| cache.get(None, issue(name, Duration::ZERO)))).await;
        assert_eq!(Vec::from_iter(tokens.into_iter().map(text)), ["a", "a"]);
    }

    #[tokio::test]
    async fn a_token_is_kept_until_it_is_due_or_rejected() {
        let cache = TokenCache::default();
        cache.get(None, issue("due", Duration::ZERO)).await.unwrap();
        let first = cache.get(None, issue("first", HOUR)).await.unwrap();
        assert_eq!(text(cache.get(None, issue("unneeded", HOUR)).await), "first");
        assert_eq!(text(cache.get(Some(&first), issue("second", HOUR)).await), "second");
        // A late rejection of the first token says nothing about the second.
        assert_eq!(text(cache.get(Some(&first), issue("third", HOUR)).await), "second");
    }

    #[tokio::test]
    async fn a_fetch_that_is_dropped_holds_up_no_other() {
        let cache = TokenCache::default();
        assert!(cache.get(None, std::future::pending()).now_or_never().is_none());
        assert_eq!(text(cache.get(None, issue("a", HOUR)).await), "a");
    }
}

//! The one token that a destination's requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tokio::sync::Mutex;

use super::request::Content;
use super::sigv4::Signer;
use crate::schedule::Attempt;

/// A token is renewed this long before it expires, or a quarter of its lifetime before if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_mins(1);
/// No request starts with a token in this last part of its life, or in the last tenth if that is less.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);
/// A receiver that refuses every request causes one renewal in this time.
const DOUBTED_FOR: Duration = Duration::from_secs(30);
/// The shortest time between two early renewals of one token.
const MIN_RENEWAL_PAUSE: Duration = Duration::from_secs(1);

/// An access token. It does not implement `Debug`, so that it cannot be logged.
pub(super) struct Token {
    /// The part of it that is sent, and that an answer could repeat.
    pub text: String,
    pub proof: Proof,
    /// When to ask for the next token, while requests go on with this one.
    pub renew_at: parking_lot::Mutex<Instant>,
    /// From this time on, a new request needs a new token.
    pub usable_until: Instant,
}

/// What a token does to a request.
pub(super) enum Proof {
    /// It is this value of the `Authorization` header.
    Bearer(HeaderValue),
    /// It signs the request.
    Aws(Box<Signer>),
}

impl Token {
    /// A token whose `lifetime` may have begun as soon as it was asked for.
    pub(super) fn new(text: &str, proof: Proof, asked_at: Instant, lifetime: Duration) -> Self {
        let renew_at = asked_at + (lifetime - RENEWAL_MARGIN.min(lifetime / 4));
        let usable_until = asked_at + (lifetime - EXPIRY_MARGIN.min(lifetime / 10));
        Self { text: text.into(), proof, renew_at: renew_at.into(), usable_until }
    }

    /// Has it renewed this long before it expires, if that is sooner than usual.
    pub(super) fn renewed_early_by(self, margin: Duration) -> Self {
        let renew_at = *self.renew_at.lock();
        let earlier = self.usable_until.checked_sub(margin).unwrap_or(renew_at);
        Self { renew_at: renew_at.min(earlier).into(), ..self }
    }

    /// Has it renewed soon, since it may have been revoked. Further doubts bring that no nearer.
    pub(super) fn doubt(&self) {
        let mut renew_at = self.renew_at.lock();
        *renew_at = (*renew_at).min(Instant::now() + DOUBTED_FOR);
    }

    /// Makes a finished request prove who sends it.
    pub(super) fn authorize(&self, request: &mut Content) -> Result<(), String> {
        match &self.proof {
            Proof::Bearer(header) => _ = request.headers.insert(AUTHORIZATION, header.clone()),
            Proof::Aws(signer) => signer.sign(request, SystemTime::now())?,
        }
        Ok(())
    }

    /// Whether the caller should renew this token early. No other caller is told to until that has failed.
    pub(super) fn begin_renewal(&self, now: Instant) -> bool {
        let mut renew_at = self.renew_at.lock();
        let is_due = (*renew_at..self.usable_until).contains(&now);
        if is_due {
            *renew_at = self.usable_until;
        }
        is_due
    }

    /// Lets the next renewal begin after a quarter of the time that is left, or when the token endpoint has asked.
    pub(super) fn renewal_failed(&self, retry_after: Option<Duration>, now: Instant) {
        let time_left = self.usable_until.saturating_duration_since(now);
        let pause = retry_after.unwrap_or(time_left / 4).max(MIN_RENEWAL_PAUSE);
        *self.renew_at.lock() = now + pause.min(time_left);
    }
}

/// A token, or else how the attempts that needed one have ended.
pub(super) type Fetched = Result<Arc<Token>, Attempt>;

/// Fetches one token at a time, and keeps it until it is renewed, is about to expire or is rejected.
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
            Instant::now() < token.usable_until && !rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, token))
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

    /// Puts the result of an early renewal in place, unless the `old` token has been replaced since.
    pub(super) async fn replace(&self, old: &Arc<Token>, new: Token) {
        if let Some(Ok(token)) = &mut *self.latest.lock().await
            && Arc::ptr_eq(token, old)
        {
            *token = Arc::new(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;
    use crate::schedule::Outcome;

    const HOUR: Duration = Duration::from_hours(1);

    /// A fetch that lets other requests run before it ends.
    async fn issue(text: &str, lifetime: Duration) -> Fetched {
        tokio::task::yield_now().await;
        let header = HeaderValue::from_static("");
        let now = Instant::now();
        Ok(Arc::new(Token {
            text: text.into(),
            proof: Proof::Bearer(header),
            renew_at: now.into(),
            usable_until: now + lifetime,
        }))
    }

    async fn refuse(cause: &str) -> Fetched {
        tokio::task::yield_now().await;
        Err(Attempt {
            outcome: Outcome::Offline,
            status: None,
            excerpt: cause.into(),
            retry_after: None,
            disables: false,
        })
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
    async fn early_renewals_go_one_at_a_time_with_a_pause_after_a_failure() {
        let token = issue("a", HOUR).await.unwrap();
        let now = Instant::now();
        assert!(token.begin_renewal(now));
        assert!(!token.begin_renewal(now + HOUR / 2));
        token.renewal_failed(None, now);
        assert!(!token.begin_renewal(now + HOUR / 5));
        assert!(token.begin_renewal(now + HOUR / 4));
        token.renewal_failed(Some(Duration::MAX), now);
        assert!(!token.begin_renewal(now + HOUR / 2));
    }

    #[tokio::test]
    async fn a_fetch_that_is_dropped_holds_up_no_other() {
        let cache = TokenCache::default();
        assert!(cache.get(None, std::future::pending()).now_or_never().is_none());
        assert_eq!(text(cache.get(None, issue("a", HOUR)).await), "a");
    }
}

//! Keeping one team from starving another.
//!
//! A team is the set of namespaces that a call is about. So more accounts give it no more places, and it cannot draw
//! another team into its own limits by granting it a right. Slow calls also wait in lines that all callers share, and
//! each team has at most one call in those.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::Response;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use waystation_api::Route;

use crate::error::ApiError;

/// The most calls of one team that run at once.
const MAX_RUNNING: usize = 4;
/// The most that run or wait.
const MAX_CALLS: usize = 32;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A call's places within its team's limits. They are free again once every clone has been dropped.
pub(super) type Places = Arc<Vec<OwnedSemaphorePermit>>;

/// The calls of each team that has any.
#[derive(Default)]
pub(super) struct Limits(Mutex<HashMap<BTreeSet<String>, Team>>);

#[derive(Clone)]
struct Team {
    calls: Arc<Semaphore>,
    running: Arc<Semaphore>,
    slow: Arc<Semaphore>,
}

impl Default for Team {
    fn default() -> Self {
        let [calls, running, slow] = [MAX_CALLS, MAX_RUNNING, 1].map(|places| Arc::new(Semaphore::new(places)));
        Self { calls, running, slow }
    }
}

/// Keeps a call's places until its answer has been sent, since the answer takes memory for as long as that lasts.
pub(super) fn hold_until_sent(response: Response, places: Places) -> Response {
    struct Part(Bytes, #[expect(dead_code, reason = "it is only held")] Places);
    impl AsRef<[u8]> for Part {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let hold = move |part| Bytes::from_owner(Part(part, places.clone()));
    response.map(|body| Body::from_stream(body.into_data_stream().map_ok(hold)))
}

impl Limits {
    /// Waits until a call of this team may run.
    pub(super) async fn admit(&self, team: BTreeSet<String>, route: Route) -> Result<Places, ApiError> {
        // Anyone may ask who they are, so that call has no team.
        if route == Route::Me {
            return Ok(Places::default());
        }
        let Team { calls, running, slow } = self.of(team);
        let too_many = || ApiError::new(429, "your team has too many calls under way: try again in a moment");
        let mut places = vec![calls.try_acquire_owned().or(Err(too_many()))?];
        let is_slow = matches!(route, Route::Search | Route::Story | Route::Content | Route::Resend | Route::Explain);
        for line in is_slow.then_some(slow).into_iter().chain([running]) {
            let place = timeout(MAX_WAIT, line.acquire_owned()).await;
            places.push(place.ok().and_then(Result::ok).ok_or_else(too_many)?);
        }
        Ok(Arc::new(places))
    }

    fn of(&self, team: BTreeSet<String>) -> Team {
        let mut teams = self.0.lock();
        teams.retain(|_, team| Arc::strong_count(&team.calls) > 1);
        teams.entry(team).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_call_keeps_its_place_until_its_answer_has_gone() {
        let line = Arc::new(Semaphore::new(1));
        let places = Arc::new(vec![line.clone().try_acquire_owned().unwrap()]);
        let mut answer = hold_until_sent(Response::new("answer".into()), places).into_body().into_data_stream();
        let unsent = answer.try_next().await.unwrap().unwrap();

        drop(answer);
        assert_eq!(line.available_permits(), 0);
        drop(unsent);
        assert_eq!(line.available_permits(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_team_at_its_limits_waits_or_is_refused_and_holds_up_no_other() {
        let limits = Limits::default();
        let at_once = |team, route| {
            limits.admit(BTreeSet::from_iter(str::split(team, ' ').map(String::from)), route).now_or_never()
        };
        let search = at_once("a", Route::Search).unwrap().unwrap();

        assert!(at_once("a", Route::Resend).is_none());
        assert!(at_once("a", Route::Status).unwrap().is_ok());
        let mut waiting =
            Vec::from_iter((1..MAX_CALLS).map(|_| Box::pin(limits.admit(["a".into()].into(), Route::Search))));
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(at_once("a", Route::Status).unwrap().unwrap_err().status, 429);
        assert!(at_once("b", Route::Search).unwrap().is_ok());
        assert!(at_once("a b", Route::Search).unwrap().is_ok());

        // An action that has outlasted its caller still has a clone.
        let detached = search.clone();
        drop(search);
        assert_eq!(waiting.remove(0).await.unwrap_err().status, 429);
        drop((detached, waiting));
        assert!(at_once("a", Route::Search).unwrap().is_ok());
    }
}

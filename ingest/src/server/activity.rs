//! What a connection is doing, and when it has been slow or idle for too long.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::slots::Slots;

/// A connection that has been quiet for less time is probably about to send, so it does not give way to a new one.
const SETTLING: Duration = Duration::from_millis(250);

/// How long a connection may take over each thing that is not a request's body.
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    /// From the start of the connection to its first byte.
    pub first_byte: Duration,
    /// From the first byte of an HTTP/1.1 request to the end of its headers.
    pub head: Duration,
    /// From an answer to the next request.
    pub idle: Duration,
}

/// Why a connection should be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// It has been idle for too long, or its slot is wanted.
    Idle,
    /// A request's headers are taking too long.
    SlowHead,
}

/// The record of one connection.
pub(super) struct Activity {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Clone, Copy)]
struct State {
    open_requests: usize,
    /// When the first byte arrived of headers that are not yet whole.
    head_since: Option<Instant>,
    /// When the last request ended, or else when the connection began.
    quiet_since: Instant,
    has_sent_anything: bool,
}

/// A request that is being read or answered. Dropping it ends the request.
pub(super) struct OpenRequest(Arc<Activity>);

impl Activity {
    pub(super) fn new() -> Self {
        let state = State { open_requests: 0, head_since: None, quiet_since: Instant::now(), has_sent_anything: false };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    /// Notes bytes of HTTP/1.1. Between two requests they can only be a part of the next one's headers.
    pub(super) fn note_bytes(&self) {
        self.change(|state| {
            state.has_sent_anything = true;
            if state.open_requests == 0 {
                state.head_since.get_or_insert_with(Instant::now);
            }
        });
    }

    /// Notes that no headers are arriving any more.
    pub(super) fn end_head(&self) {
        self.change(|state| state.head_since = None);
    }

    /// Notes that a request's headers have arrived.
    pub(super) fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.change(|state| state.open_requests += 1);
        OpenRequest(self.clone())
    }

    /// Waits until the connection should be closed. That is never while it has an open request.
    pub(super) async fn ending(&self, timeouts: Timeouts, slots: &Slots) -> Ending {
        loop {
            let state = *self.state.lock();
            let settled_at = state.quiet_since + SETTLING;
            if Instant::now() < settled_at {
                // Not listening here spares a busy connection a wake-up for each request.
                sleep_until(settled_at).await;
                continue;
            }
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                ending = state.ending(timeouts, slots), if state.open_requests == 0 => return ending,
            }
        }
    }

    /// Waits until there has been no open request for a moment, counted from this call at the earliest.
    pub(super) async fn settled(&self) {
        let called_at = Instant::now();
        loop {
            let state = *self.state.lock();
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = sleep_until(state.quiet_since.max(called_at) + SETTLING), if state.open_requests == 0 => return,
            }
        }
    }
}

impl State {
    /// Waits until a connection that stays in this state, with no open request, should be closed.
    async fn ending(self, timeouts: Timeouts, slots: &Slots) -> Ending {
        if let Some(since) = self.head_since {
            sleep_until(since + timeouts.head).await;
            return Ending::SlowHead;
        }
        let limit = if self.has_sent_anything { timeouts.idle } else { timeouts.first_byte };
        tokio::select! {
            () = sleep_until(self.quiet_since + limit) => {}
            () = slots.wanted() => {}
        }
        Ending::Idle
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.change(|state| {
            state.open_requests -= 1;
            state.quiet_since = Instant::now();
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    const TIMEOUTS: Timeouts =
        Timeouts { first_byte: Duration::from_secs(30), head: Duration::from_secs(10), idle: Duration::from_secs(120) };

    /// How and after how many seconds the connection ends, unless it lasts for an hour.
    async fn ending(activity: &Activity, slots: &Slots) -> Option<(Ending, u64)> {
        let start = Instant::now();
        let ending = timeout(Duration::from_hours(1), activity.ending(TIMEOUTS, slots)).await.ok()?;
        Some((ending, start.elapsed().as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn each_state_has_its_own_timeout() {
        let slots = Slots::new(1);
        let activity = Arc::new(Activity::new());
        assert_eq!(ending(&activity, &slots).await, Some((Ending::Idle, 30)));

        activity.note_bytes();
        sleep(Duration::from_secs(4)).await;
        activity.note_bytes();
        assert_eq!(ending(&activity, &slots).await, Some((Ending::SlowHead, 6)));

        activity.end_head();
        let request = activity.open_request();
        activity.note_bytes();
        assert_eq!(ending(&activity, &slots).await, None);

        drop(request);
        assert_eq!(ending(&activity, &slots).await, Some((Ending::Idle, 120)));
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_connection_that_has_been_idle_for_longest_gives_way() {
        let slots = Arc::new(Slots::new(3));
        let mut connections = Vec::new();
        let mut requests = Vec::new();
        for is_busy in [true, false, false] {
            let slot = slots.take_free().unwrap();
            let activity = Arc::new(Activity::new());
            requests.extend(is_busy.then(|| activity.open_request()));
            let slots = slots.clone();
            connections.push(tokio::spawn(async move {
                activity.ending(TIMEOUTS, &slots).await;
                drop(slot);
            }));
            sleep(Duration::from_secs(1)).await;
        }

        let _first = slots.take_from_idle().await.unwrap();
        assert_eq!(Vec::from_iter(connections.iter().map(|task| task.is_finished())), [false, true, false]);
        let _second = slots.take_from_idle().await.unwrap();
        assert!(slots.take_from_idle().await.is_none());

        drop(requests);
        sleep(Duration::from_secs(5)).await;
        assert!(!connections[0].is_finished(), "a connection that was refused no longer wants a slot");
    }
}

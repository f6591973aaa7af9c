//! A backlog for a receiver that takes 100 requests a second with a burst of 20, and answers 429 beyond that.

use std::fmt;
use std::time::Instant;

use serde_json::json;
use waystation_e2e::{Receiver, Reply};

use crate::rig::Rig;

const RATE: f64 = 100.0;
const BURST: f64 = 20.0;
/// The backlog has this many messages for each of `--seconds`.
const MESSAGES_PER_SECOND: u64 = 300;

/// The same receiver, with two ways to refuse.
pub struct Throttled {
    pub bare: Drain,
    pub with_retry_after: Drain,
}

/// From the first request to the last, so the time and the refusals that it takes to find the pace are included.
#[derive(Clone, Copy)]
pub struct Drain {
    /// Successes a second.
    pub rate: f64,
    pub requests_per_success: f64,
}

/// The load is light, so the two ways are measured side by side.
pub async fn measure(seconds: u64) -> Throttled {
    let bare = limited(|| Reply::status(429)).await;
    let pausing = limited(|| Reply::status(429).header("retry-after", "1")).await;
    let manifests = |suspend: bool| {
        let spec = json!({"suspend": suspend});
        [bare.destination("bare", spec.clone()), pausing.destination("pausing", spec)]
    };
    let rig = Rig::start(1, &manifests(true)).await;
    let messages = (seconds * MESSAGES_PER_SECOND) as usize;
    rig.hub.sender().post_many(messages, |number| number.to_string()).await;

    rig.rewrite(&manifests(false)).await;
    rig.drain(&rig.queues(&["bare", "pausing"]).await).await;

    Throttled { bare: Drain::of(&bare, messages), with_retry_after: Drain::of(&pausing, messages) }
}

/// A receiver with a token bucket.
async fn limited(refusal: fn() -> Reply) -> Receiver {
    let mut tokens = BURST;
    let mut filled_at = Instant::now();
    Receiver::answering(move |_| {
        let now = Instant::now();
        tokens = BURST.min(tokens + (now - filled_at).as_secs_f64() * RATE);
        filled_at = now;
        if tokens < 1.0 {
            return refusal();
        }
        tokens -= 1.0;
        Reply::ok()
    })
    .await
}

impl Drain {
    fn of(receiver: &Receiver, messages: usize) -> Self {
        let requests = receiver.requests();
        let successes = requests.iter().filter(|request| request.succeeded()).count();
        assert_eq!(successes, messages, "each message is delivered once");
        let took = requests[requests.len() - 1].at - requests[0].at;
        Self {
            rate: successes as f64 / took.as_secs_f64(),
            requests_per_success: requests.len() as f64 / successes as f64,
        }
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} a second, at {:.2} requests each", self.rate, self.requests_per_success)
    }
}

impl fmt::Display for Throttled {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}; with Retry-After, {}", self.bare, self.with_retry_after)
    }
}

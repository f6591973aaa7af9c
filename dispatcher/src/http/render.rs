//! Running a destination's `request` template without holding up other destinations.
//!
//! A message is rendered with a small allowance of steps first, and again with a larger one if that was not enough:
//!
//! | Where | For |
//! |---|---|
//! | The worker's own thread | A small body and an ordinary template |
//! | The short lane | A large or compressed body, or up to [`SHORT_STEPS`] |
//! | The long lane | The rest, up to the template's whole budget |
//!
//! A lane is a few threads outside the async runtime, with a line in front of them. A destination has one message in
//! the lanes at a time, so its backlog waits in its own line. A dropped request leaves its line, or stops its rendering.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use url::Url;
use waystation_crds::config::Forwarding;
use waystation_message::Envelope;
use waystation_routing::Request;
use waystation_routing::budget::Allowance;
use waystation_routing::template::{MAX_BODY_BYTES, Message, RenderError, Rendered, RequestTemplate, TemplateError};

use super::forwarding::remove_where;
use super::lane::SHORT_LANE;
use super::request::{Content, RequestBase};

/// This many steps take well under a millisecond.
pub(super) const ORDINARY_STEPS: u64 = 10_000;
pub(super) const SHORT_STEPS: u64 = 2_000_000;

/// This lane has one thread, so that the costliest templates together can never take more than one core.
static LONG_LANE: Semaphore = Semaphore::const_new(1);

/// A template has failed on a message. The text names the field and the cause.
#[derive(Debug, thiserror::Error)]
#[error("spec.request.{0}")]
pub struct TemplateFailure(TemplateError);

/// One destination's share of the lanes and of memory.
#[derive(Clone)]
pub(super) struct Share {
    /// The destination's one place in the lanes.
    place: Arc<Semaphore>,
    /// Has a permit for each byte of the bodies that were built in a lane and are still being sent.
    room: Arc<Semaphore>,
}

impl Default for Share {
    fn default() -> Self {
        Self { place: Arc::new(Semaphore::new(1)), room: Arc::new(Semaphore::new(MAX_BODY_BYTES)) }
    }
}

/// Renders the messages of one destination.
#[derive(Clone)]
pub(super) struct Renderer {
    template: Arc<RequestTemplate>,
    url: Arc<Url>,
    forwarding: Arc<Forwarding>,
    share: Share,
}

impl Renderer {
    pub(super) fn new(template: Arc<RequestTemplate>, base: &RequestBase, share: &Share) -> Self {
        Self { template, url: Arc::new(base.url.clone()), forwarding: base.forwarding.clone(), share: share.clone() }
    }

    /// The headers that the template may read.
    fn headers_of(&self, envelope: &Envelope) -> HeaderMap {
        let mut headers = envelope.headers();
        remove_where(&mut headers, |name| self.forwarding.hides(name));
        headers
    }

    /// Renders a message on this thread if that is quick, or else in a lane.
    pub(super) async fn render(&self, envelope: &Envelope) -> Result<Content, TemplateFailure> {
        if let Some(result) = self.render_if_quick(envelope) {
            return Ok(content(result?, envelope, None));
        }
        let _place = self.share.place.acquire().await;
        let rendered = match self.in_lane(&SHORT_LANE, SHORT_STEPS, envelope).await {
            Some(result) => result?,
            None => self.in_lane(&LONG_LANE, u64::MAX, envelope).await.expect("only leaving interrupts this lane")?,
        };
        let bytes = rendered.body.as_ref().map_or(0, String::len) as u32;
        let room = self.share.room.clone().acquire_many_owned(bytes).await;
        Ok(content(rendered, envelope, room.ok()))
    }

    /// Renders a message on this thread, whatever it costs.
    pub(super) fn render_blocking(&self, envelope: &Envelope) -> Result<Content, TemplateFailure> {
        let result = self.render_within(envelope, &self.headers_of(envelope), &Allowance::until(&|| false));
        Ok(content(result.expect("nothing interrupts this allowance")?, envelope, None))
    }

    fn render_if_quick(&self, envelope: &Envelope) -> Option<Result<Rendered, TemplateFailure>> {
        let headers = self.headers_of(envelope);
        if self.template.is_slow_to_read(&as_posted(envelope, &headers, &envelope.body())) {
            return None;
        }
        self.render_within(envelope, &headers, &Allowance::steps(ORDINARY_STEPS))
    }

    /// Waits for a permit of `lane`, and then renders on another thread. Returns `None` if `steps` were not enough.
    async fn in_lane(
        &self,
        lane: &'static Semaphore,
        steps: u64,
        envelope: &Envelope,
    ) -> Option<Result<Rendered, TemplateFailure>> {
        let permit = lane.acquire().await;
        let caller_left = CancellationToken::new();
        let _cancel_on_drop = caller_left.clone().drop_guard();
        let renderer = self.clone();
        let envelope = envelope.clone();
        let rendering = tokio::task::spawn_blocking(move || {
            // The permit lasts as long as the work, even if the caller has left.
            let _permit = permit;
            let has_left = || caller_left.is_cancelled();
            renderer.render_within(
                &envelope,
                &renderer.headers_of(&envelope),
                &Allowance::steps(steps).or_until(&has_left),
            )
        });
        rendering.await.expect("rendering does not panic")
    }

    /// Returns `None` if the allowance has ended first.
    fn render_within(
        &self,
        envelope: &Envelope,
        headers: &HeaderMap,
        allowance: &Allowance<'_>,
    ) -> Option<Result<Rendered, TemplateFailure>> {
        let body = envelope.body();
        let accepted_millis = (envelope.accepted.0 / 1000) as i64;
        let message = Message { request: as_posted(envelope, headers, &body), id: envelope.id, accepted_millis };
        match self.template.render(&self.url, message, allowance) {
            Ok(rendered) => Some(Ok(rendered)),
            Err(RenderError::Failed(error)) => Some(Err(TemplateFailure(error))),
            Err(RenderError::Interrupted) => None,
        }
    }
}

fn as_posted<'a>(envelope: &'a Envelope, headers: &'a HeaderMap, body: &'a [u8]) -> Request<'a> {
    Request { method: envelope.method.as_str(), headers, target: envelope.target(), sender: envelope.sender(), body }
}

fn content(rendered: Rendered, envelope: &Envelope, room: Option<OwnedSemaphorePermit>) -> Content {
    let Rendered { method, url, headers, body } = rendered;
    let body = body.map_or_else(|| envelope.body(), |text| Bytes::from_owner(NewBody { text, _room: room }));
    Content { method, url, headers, body }
}

/// A body that a template has built. It gives its room back when it is freed.
struct NewBody {
    text: String,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for NewBody {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::time::Duration;

    use futures::FutureExt;
    use serde_json::{Value, json};
    use waystation_routing::HubSources;
    use waystation_routing::template::{BodySource, TemplateSource};

    use super::*;
    use crate::http::envelope_with_body;

    /// Takes about 8,000 steps for each of `body.times`, if `body.text` has 1 MiB.
    const SEARCHES: &str = "${lists.range(body.times).exists(n, body.text.contains('b'))}";

    fn renderer(text: &str) -> Renderer {
        let source = TemplateSource { body: Some(BodySource::Text(text)), ..TemplateSource::default() };
        let template = RequestTemplate::compile(source, &HubSources::default()).unwrap();
        let base =
            RequestBase::new(&Url::parse("http://receiver.test").unwrap(), &HeaderMap::new(), &Default::default());
        Renderer::new(Arc::new(template), &base.unwrap(), &Share::default())
    }

    fn envelope(body: &Value) -> Envelope {
        envelope_with_body(body.to_string().as_bytes())
    }

    fn searching(times: usize) -> Envelope {
        envelope(&json!({"times": times, "text": "a".repeat(1 << 20)}))
    }

    /// Whether a rendering that would be done in a moment is held up.
    async fn stays_waiting(rendering: impl Future) -> bool {
        tokio::time::timeout(Duration::from_millis(500), rendering).await.is_err()
    }

    #[tokio::test]
    async fn a_costly_backlog_holds_up_no_other_destination() {
        let long_lane = LONG_LANE.acquire().await.unwrap();
        let costly = renderer(SEARCHES);
        let message = searching(500);
        let mut backlog = pin!(futures::future::join_all((0..4).map(|_| costly.render(&message))));
        assert!(stays_waiting(&mut backlog).await);

        let other = renderer(SEARCHES);
        let small = envelope(&json!({"times": 1, "text": "b"}));
        assert_eq!(other.render(&small).now_or_never().unwrap().unwrap().body, "true");
        assert_eq!(other.render(&searching(100)).await.unwrap().body, "false");

        drop(long_lane);
        assert!(backlog.await.into_iter().all(|content| content.unwrap().body == "false"));
    }

    #[tokio::test]
    async fn large_new_bodies_wait_until_earlier_ones_are_freed() {
        let renderer = renderer(&"${body}".repeat(9));
        let message = envelope(&json!("a".repeat(1 << 20)));
        let first = renderer.render(&message).await.unwrap();
        let mut second = pin!(renderer.render(&message));
        assert!(stays_waiting(&mut second).await);

        drop(first);
        assert_eq!(second.await.unwrap().body.len(), 9 << 20);
    }
}

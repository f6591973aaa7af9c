//! One request, from its headers to its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use ring::digest::{SHA256, digest};
use tokio::time::{sleep, timeout};
use tracing::{error, warn};
use uuid::Uuid;
use waystation_queue::trouble::Kind;
use waystation_queue::{
    Config, ConfigGuard, Envelope, Fanout, Hold, Incoming, Member, Message, Refusal, Routed, Stored, Timestamp,
};

use crate::answer::{Accepted, Refused, Reply};
use crate::body::{self, Memory};
use crate::headers::{self, Peer};
use crate::options::Options;
use crate::{cors, metrics, senders, via};

pub(crate) const LARGEST_HEAD: usize = 32 << 10;

/// The longest time from a whole request to its answer.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);

/// How often the endpoint queue is looked at while a hold closes.
const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Answers the requests of all of a pod's connections.
pub(crate) struct Intake {
    member: Arc<Member>,
    fanout: Fanout,
    memory: Memory,
    request_timeout: Duration,
}

impl Intake {
    pub(crate) fn new(member: Arc<Member>, options: &Options) -> Self {
        Self {
            fanout: Fanout::new(member.nats()),
            member,
            memory: Memory::new(options.memory),
            request_timeout: options.request_timeout,
        }
    }

    pub(crate) async fn answer(&self, request: Request<hyper::body::Incoming>, peer: &Peer) -> Reply {
        let origin = self.allowed_origin(request.headers());
        let mut reply = if origin.is_some() && cors::is_preflight(&request) {
            let mut reply = Response::default();
            *reply.status_mut() = StatusCode::NO_CONTENT;
            cors::permit_preflight(request.headers(), reply.headers_mut());
            reply
        } else {
            self.answer_message(request, peer).await
        };
        if let Some(origin) = origin {
            cors::permit(origin, reply.headers_mut());
        }
        reply
    }

    /// The request's origin, if it comes from a page that may post.
    fn allowed_origin(&self, headers: &http::HeaderMap) -> Option<http::HeaderValue> {
        if !headers.contains_key(header::ORIGIN) {
            return None;
        }
        let config = self.member.configs().borrow().clone()?;
        cors::allowed_origin(headers, &config.settings.allowed_origins)
    }

    async fn answer_message(&self, request: Request<hyper::body::Incoming>, peer: &Peer) -> Reply {
        let started = Instant::now();
        let mut body_size = 0;
        let (result, reply) = match self.accept(request, peer, &mut body_size).await {
            Ok((id, accepted)) => (accepted.result(), accepted.reply(id)),
            Err(refused) => {
                if matches!(refused, Refused::Full(_) | Refused::Unavailable(_) | Refused::Overloaded) {
                    warn!(cause = %refused, "refused a message");
                }
                (refused.result(), refused.reply())
            }
        };
        metrics::record(result, body_size, started.elapsed());
        reply
    }

    /// The config to accept a message by, unless the pod is unsure of it or it says that the door is shut.
    fn config(&self) -> Result<ConfigGuard, Refused> {
        let Some(config) = self.member.confirmed_config() else {
            let is_connected = self.member.nats().is_connected();
            let cause = if is_connected { "the config is not confirmed" } else { "not connected to NATS" };
            return Err(Refused::Unavailable(cause.into()));
        };
        match &config.closed {
            Some(cause) => Err(Refused::Unavailable(cause.clone())),
            None => Ok(config),
        }
    }

    fn sender<'a>(&self, config: &'a Config, head: &Parts, body: Option<&[u8]>) -> Result<&'a str, Refused> {
        let now_in_seconds = Timestamp::now().since(Timestamp(0)).as_secs();
        let identified =
            senders::identify(&config.settings.senders, &config.senders, &head.headers, body, now_in_seconds);
        identified.map_err(|unidentified| {
            self.member.troubles().note(Kind::SenderRefused, &unidentified.to_string(), "");
            // A 503 makes a real sender try again, where a 401 might not.
            if unidentified.may_lack_secret {
                Refused::Unavailable("a sender's Secret is missing".into())
            } else {
                Refused::UnknownSender
            }
        })
    }

    /// Reads a request and stores it. `body_size` is set once the body has arrived whole.
    async fn accept(
        &self,
        request: Request<hyper::body::Incoming>,
        peer: &Peer,
        body_size: &mut usize,
    ) -> Result<(Uuid, Accepted), Refused> {
        if request.method() != Method::POST {
            return Err(if cors::is_preflight(&request) { Refused::Origin } else { Refused::Method });
        }
        let (head, body) = request.into_parts();
        if head_size(&head) > LARGEST_HEAD {
            return Err(Refused::HeadTooLarge);
        }
        // The config is let go while the body arrives, or a slow sender would keep the operator waiting.
        let limit = {
            let config = self.config()?;
            self.sender(&config, &head, None)?;
            Config::body_limit(&config.settings, self.member.nats())
        };
        let mut charge = self.memory.charge();
        let received = timeout(self.request_timeout, body::receive(body, limit, &mut charge)).await;
        let body = received.or(Err(Refused::TooSlow))??;
        *body_size = body.len();
        let stored = timeout(STORE_TIMEOUT, self.route_and_store(head, body, peer)).await;
        stored.unwrap_or_else(|_| Err(Refused::Unavailable("NATS did not answer in time".into())))
    }

    async fn route_and_store(&self, mut head: Parts, body: Bytes, peer: &Peer) -> Result<(Uuid, Accepted), Refused> {
        let config = self.config()?;
        let sender = self.sender(&config, &head, Some(&body))?;
        let rounds = via::rounds(&head.headers, &config.hub_name);
        let headers = headers::forwardable(std::mem::take(&mut head.headers), head.version, &config.hub_name, peer);
        let target = target(&head);
        let incoming = Incoming { headers: &headers, target, sender, body: &body };
        if incoming.is_empty() && config.settings.discard_empty_messages {
            return Ok((Uuid::now_v7(), Accepted::Empty));
        }
        if rounds > config.settings.loop_limit as usize {
            let id = Uuid::now_v7();
            let hub = &config.hub_name;
            error!(%id, rounds, hub, "discarded a message that is in a loop: a destination leads back to this hub");
            return Ok((id, Accepted::Loop));
        }

        let routed = config.route(incoming).await.or(Err(Refused::Overloaded))?;
        let idempotency_key = routed.idempotency_key.as_deref().unwrap_or_default();
        let id = if idempotency_key.is_empty() { Uuid::now_v7() } else { derived_id(sender, idempotency_key) };
        let accepted = self.member.nats().now();
        let envelope =
            Envelope::new(&Message { id, accepted, sender, idempotency_key, target, headers: &headers, body: &body });
        drop(body);

        let stored = self.store(&config, &envelope, &routed).await;
        if let Err(Refusal::Full(destination)) = &stored {
            waystation_queue::metrics::queue_full(destination);
            self.member.troubles().note(Kind::QueueFull, destination, &envelope.stored_size().to_string());
        }
        Ok((id, stored?))
    }

    async fn store(&self, config: &Config, envelope: &Envelope, routed: &Routed) -> Result<Accepted, Refusal> {
        // Boxing the rare paths keeps every request small.
        if config.hold != Hold::Off && Box::pin(self.must_hold(config, routed)).await? {
            let duplicate = Box::pin(self.fanout.hold(config, envelope)).await? == Stored::Duplicate;
            return Ok(Accepted::Held { duplicate });
        }
        let outcomes = self.fanout.store(config, envelope, &routed.copies).await?;
        let destinations = outcomes.len();
        if destinations > 0 && outcomes.iter().all(|outcome| *outcome == Stored::Duplicate) {
            return Ok(Accepted::Duplicate { destinations });
        }
        routed.missed.count(self.member.troubles());
        Ok(Accepted::Stored { destinations })
    }

    /// Whether a message goes to the endpoint queue. [`Hold`] says what each step asks for.
    async fn must_hold(&self, config: &Config, routed: &Routed) -> Result<bool, Refusal> {
        let is_ordered = routed.copies.iter().any(|copy| copy.key.is_some());
        match config.hold {
            Hold::On => Ok(true),
            Hold::Guarded if is_ordered => Ok(!self.fanout.endpoint_is_empty().await?),
            Hold::Closing if is_ordered => {
                while !self.fanout.endpoint_is_empty().await? {
                    sleep(HOLD_POLL_INTERVAL).await;
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}

/// The path and query that a request was posted to.
fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}

fn head_size(head: &Parts) -> usize {
    let punctuation = ": \r\n".len();
    let fields: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + punctuation).sum();
    target(head).len() + fields
}

/// The id of a message that has an idempotency key. Receivers rely on it to spot repeats, so it must never change.
fn derived_id(sender: &str, key: &str) -> Uuid {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, format!("{sender}\0{key}").as_bytes()).as_ref()[..16]);
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

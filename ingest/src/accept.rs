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
use waystation_queue::{
    Config, ConfigGuard, Envelope, Fanout, Hold, Incoming, Member, Message, Refusal, Routed, Stored, Timestamp,
};

use crate::answer::{Accepted, Refused, Reply};
use crate::body::{self, Memory};
use crate::headers::{self, Peer};
use crate::{Options, cors, metrics, senders, via};

pub(crate) const LARGEST_HEAD: usize = 32 << 10;

/// From a whole request to its answer, at most.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Intake {
    member: Arc<Member>,
    fanout: Fanout,
    memory: Memory,
    request_timeout: Duration,
}

impl Intake {
    pub(crate) fn new(member: Arc<Member>, options: &Options) -> Self {
        let (fanout, memory) = (Fanout::new(member.nats()), Memory::new(options.memory));
        Self { member, fanout, memory, request_timeout: options.request_timeout }
    }

    pub(crate) async fn answer(&self, request: Request<hyper::body::Incoming>, peer: &Peer) -> Reply {
        let started = Instant::now();
        let origin =
            request.headers().contains_key(header::ORIGIN).then(|| self.member.configs().borrow().clone()).flatten();
        let origin =
            origin.and_then(|config| cors::allowed_origin(request.headers(), &config.settings.allowed_origins));
        let mut reply = if origin.is_some() && cors::is_preflight(&request) {
            let mut reply = Response::default();
            *reply.status_mut() = StatusCode::NO_CONTENT;
            cors::permit_preflight(request.headers(), reply.headers_mut());
            reply
        } else {
            let mut size = 0;
            let (result, reply) = match self.accept(request, peer, &mut size).await {
                Ok((id, accepted)) => (accepted.result(), accepted.reply(id)),
                Err(refused) => {
                    report(&refused);
                    (refused.result(), refused.reply())
                }
            };
            metrics::record(result, size, started.elapsed());
            reply
        };
        if let Some(origin) = origin {
            cors::permit(origin, reply.headers_mut());
        }
        reply
    }

    fn config(&self) -> Result<ConfigGuard, Refused> {
        self.member.confirmed_config().ok_or_else(|| {
            let connected = self.member.nats().is_connected();
            Refused::Unavailable(if connected { "the config is not confirmed" } else { "not connected to NATS" }.into())
        })
    }

    async fn accept(
        &self,
        request: Request<hyper::body::Incoming>,
        peer: &Peer,
        size: &mut usize,
    ) -> Result<(Uuid, Accepted), Refused> {
        if request.method() != Method::POST {
            return Err(if cors::is_preflight(&request) { Refused::Origin } else { Refused::Method });
        }
        let (head, body) = request.into_parts();
        let fields: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        if target(&head).len() + fields > LARGEST_HEAD {
            return Err(Refused::HeadTooLarge);
        }
        // The config is let go while the body arrives, or a slow sender would keep the operator waiting.
        let limit = {
            let config = self.config()?;
            sender(&config, &head, None)?;
            Config::body_limit(&config.settings, self.member.nats())
        };
        let mut charge = self.memory.charge();
        let body = timeout(self.request_timeout, body::receive(body, limit, &mut charge))
            .await
            .or(Err(Refused::TooSlow))??;
        *size = body.len();
        let stored = timeout(STORE_TIMEOUT, self.store(head, body, peer)).await;
        stored.unwrap_or_else(|_| Err(Refused::Unavailable("NATS did not answer in time".into())))
    }

    async fn store(&self, mut head: Parts, body: Bytes, peer: &Peer) -> Result<(Uuid, Accepted), Refused> {
        let config = self.config()?;
        let sender = sender(&config, &head, Some(&body))?;
        if body.is_empty() && config.settings.discard_empty_messages {
            return Ok((Uuid::now_v7(), Accepted::Empty));
        }
        let rounds = via::rounds(&head.headers, &config.hub_name);
        if rounds > config.settings.loop_limit as usize {
            let id = Uuid::now_v7();
            error!(%id, rounds, hub = config.hub_name, "discarded a message that is in a loop: a destination leads back to this hub");
            return Ok((id, Accepted::Loop));
        }
        let headers = headers::forwardable(std::mem::take(&mut head.headers), head.version, &config.hub_name, peer);
        let target = target(&head);
        let routed = config.route(Incoming { headers: &headers, target, sender, body: &body }).await;
        let idempotency_key = routed.idempotency_key.as_deref().unwrap_or_default();
        let id = if idempotency_key.is_empty() { Uuid::now_v7() } else { derived_id(sender, idempotency_key) };
        let accepted = Timestamp::now();
        let envelope =
            Envelope::new(&Message { id, accepted, sender, idempotency_key, target, headers: &headers, body: &body });
        drop(body);

        // Boxing the rare paths keeps every request small.
        if config.hold != Hold::Off && Box::pin(self.must_hold(&config, &routed)).await? {
            let duplicate = Box::pin(self.fanout.hold(&config, &envelope)).await? == Stored::Duplicate;
            return Ok((id, Accepted::Held { duplicate }));
        }
        let outcomes = self.fanout.store(&config, &envelope, &routed.copies).await?;
        let destinations = outcomes.len();
        let duplicate = destinations > 0 && outcomes.iter().all(|outcome| *outcome == Stored::Duplicate);
        Ok((id, if duplicate { Accepted::Duplicate { destinations } } else { Accepted::Stored { destinations } }))
    }

    async fn must_hold(&self, config: &Config, routed: &Routed) -> Result<bool, Refusal> {
        let is_ordered = || routed.copies.iter().any(|(_, key)| key.is_some());
        match config.hold {
            Hold::On => Ok(true),
            Hold::Guarded if is_ordered() => Ok(!self.fanout.endpoint_is_empty().await?),
            Hold::Closing if is_ordered() => {
                while !self.fanout.endpoint_is_empty().await? {
                    sleep(Duration::from_millis(20)).await;
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}

fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}

fn sender<'a>(config: &'a Config, head: &Parts, body: Option<&[u8]>) -> Result<&'a str, Refused> {
    senders::identify(&config.settings.senders, &config.senders, &head.headers, body, Timestamp::now().0 / 1_000_000)
}

fn report(refused: &Refused) {
    if let Refused::Full(destination) = refused {
        waystation_queue::metrics::queue_full(destination);
    }
    if matches!(refused, Refused::Full(_) | Refused::Unavailable(_) | Refused::Overloaded) {
        warn!(cause = %refused, "refused a message");
    }
}

/// Receivers rely on this id to spot repeats, so its recipe must never change.
fn derived_id(sender: &str, key: &str) -> Uuid {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, format!("{sender}\0{key}").as_bytes()).as_ref()[..16]);
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

//! One request, from its headers to its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Body;
use tokio::time::timeout;
use tracing::{error, warn};
use waystation_cluster::trouble::Kind;
use waystation_cluster::{Config, ConfigGuard, Fanout, Member};
use waystation_message::Timestamp;
use waystation_routing::Incoming;
use waystation_telemetry::traces::IngestSpan;

use crate::answer::{Accepted, Answered, Refused, Reply, Taken};
use crate::body::{self, Charge, Memory};
use crate::copies::CopiesInFlight;
use crate::deadline::Deadline;
use crate::headers::{self, Peer};
use crate::options::Options;
use crate::senders::{Gate, Identified, Lack, Unidentified, remove_proof};
use crate::store::Storing;
use crate::{cors, history, metrics, refusals, split, via};

pub(crate) const MAX_HEAD_BYTES: usize = 32 << 10;

const NO_SENDERS: &str = "ingest is exposed, and takes nothing until ingest.senders lists who may post";

/// Answers the requests of all of a pod's connections.
pub struct Intake {
    member: Arc<Member>,
    fanout: Fanout,
    memory: Memory,
    copies: CopiesInFlight,
    request_timeout: Duration,
    requires_senders: bool,
}

impl Intake {
    /// The intake of the pod that is this member of the hub.
    pub fn new(member: Arc<Member>, options: &Options) -> Self {
        Self {
            fanout: Fanout::new(member.nats(), member.troubles()),
            member,
            memory: Memory::new(options.memory),
            copies: CopiesInFlight::new(options.max_copies),
            request_timeout: options.request_timeout,
            requires_senders: options.requires_senders,
        }
    }

    /// Answers a request. `body_size` is set if its body has been read whole.
    pub async fn answer(
        &self,
        request: Request<impl Body<Data = Bytes> + Unpin>,
        peer: &Peer,
        body_size: &mut Option<usize>,
    ) -> Reply {
        let origin = self.allowed_origin(request.headers());
        let mut reply = if origin.is_some() && cors::is_preflight(&request) {
            let mut reply = Response::default();
            *reply.status_mut() = StatusCode::NO_CONTENT;
            let methods = self.methods_at(request.uri().path()).unwrap_or_else(|| vec![Method::POST]);
            cors::permit_preflight(request.headers(), &methods, reply.headers_mut());
            reply
        } else {
            self.answer_message(request, peer, body_size).await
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

    /// The last config that the pod has seen, confirmed or not, unless it does not say who the senders are.
    fn last_config(&self) -> Option<Arc<Config>> {
        self.member.configs().borrow().clone().filter(|config| config.closed.is_none())
    }

    /// The methods in which messages are taken at a path, if that is known.
    fn methods_at(&self, path: &str) -> Option<Vec<Method>> {
        Some(gate(&*self.last_config()?, path).ok()?.methods())
    }

    async fn answer_message(
        &self,
        mut request: Request<impl Body<Data = Bytes> + Unpin>,
        peer: &Peer,
        body_size: &mut Option<usize>,
    ) -> Reply {
        let started = Instant::now();
        let span = IngestSpan::start(&mut request);
        let Answered { message, result, is_counted, reply } = match self.accept(request, peer, body_size).await {
            Ok(answered) => answered,
            Err(refused) => {
                refusals::note(&refused);
                let reply = refused.reply();
                if reply.status() == StatusCode::SERVICE_UNAVAILABLE {
                    warn!(cause = %refused, "refused a message");
                }
                Answered { message: None, result: refused.result(), is_counted: false, reply }
            }
        };
        if !is_counted {
            metrics::count_message(result);
        }
        metrics::measure_request(result, body_size.unwrap_or(0), started.elapsed());
        span.end(message, result, reply.status());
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
            Some(cause) => Err(Refused::Closed(cause.clone())),
            None if self.requires_senders && config.settings.senders.is_empty() => {
                self.member.troubles().note(Kind::SenderRefused, &format!("any sender: {NO_SENDERS}"), "");
                Err(Refused::Closed(NO_SENDERS.into()))
            }
            None => Ok(config),
        }
    }

    /// The config by which to judge a request's head. A method that the last config does not know gets its 405 even
    /// while the pod can accept nothing.
    fn config_for(&self, head: &Parts) -> Result<ConfigGuard, Refused> {
        self.config().or_else(|unavailable| {
            if let Some(last) = self.last_config()
                && let Ok(gate) = gate(&last, head.uri.path())
                && gate.challenger().is_none()
                && gate.answer_unproved(head, false).is_none()
            {
                check_method(head, &gate.methods())?;
            }
            Err(unavailable)
        })
    }

    /// The request's sender, which is `None` if the hub lists none.
    fn sender<'a>(
        &self,
        gate: &Gate<'a>,
        head: &Parts,
        body: Option<&[u8]>,
    ) -> Result<Option<Identified<'a>>, Refused> {
        let now_in_seconds = Timestamp::now().since(Timestamp(0)).as_secs();
        gate.identify(head, body, now_in_seconds).map_err(|unidentified| self.refuse(&unidentified))
    }

    fn refuse(&self, unidentified: &Unidentified) -> Refused {
        self.member.troubles().note(Kind::SenderRefused, &unidentified.to_string(), "");
        // A 503 makes a real sender try again, where a 401 might not.
        match unidentified.lack {
            Some(Lack::Secret) => Refused::Closed("a sender's Secret is missing".into()),
            Some(lack @ Lack::IssuersKeys) => Refused::Closed(lack.to_string()),
            None => Refused::UnknownSender { may_use_basic: unidentified.may_use_basic },
        }
    }

    /// Reads a request and stores it. `body_size` is set once the body has arrived whole.
    async fn accept(
        &self,
        request: Request<impl Body<Data = Bytes> + Unpin>,
        peer: &Peer,
        body_size: &mut Option<usize>,
    ) -> Result<Answered, Refused> {
        if cors::is_preflight(&request) {
            return Err(Refused::Origin);
        }
        let (mut head, body) = request.into_parts();
        if head_size(&head) > MAX_HEAD_BYTES {
            return Err(Refused::HeadTooLarge);
        }
        // The server undoes only the chunks, and this header is not stored. Nothing would tell of another coding.
        let codings = head.headers.get_all(http::header::TRANSFER_ENCODING);
        if codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
            return Err(Refused::TransferCoding);
        }
        // The config is let go while the body arrives, or a slow sender would keep the operator waiting.
        let limit = {
            let config = self.config_for(&head)?;
            let gate = gate(&config, head.uri.path())?;
            if head.method != Method::POST
                && let Some(answer) = gate.answer_unproved(&head, false)
            {
                return Ok(answer.into());
            }
            if head.method == Method::GET
                && let Some(sender) = gate.challenger()
            {
                let answer = gate.answer_challenge(sender, &head).map_err(|unidentified| self.refuse(&unidentified))?;
                return answer.map(Answered::from).ok_or(Refused::NoChallenge);
            }
            check_method(&head, &gate.methods())?;
            self.sender(&gate, &head, None)?;
            Config::body_limit(&config.settings, self.member.nats())
        };
        let mut charge = self.memory.charge();
        let received = timeout(self.request_timeout, body::receive(body, limit, &mut charge)).await;
        let mut body = received.or(Err(Refused::TooSlow))??;
        *body_size = Some(body.len());

        let config = self.config()?;
        let gate = gate(&config, head.uri.path())?;
        if let Some(answer) = gate.answer_unproved(&head, !body.is_empty()) {
            return Ok(answer.into());
        }
        let identified = self.sender(&gate, &head, Some(&body))?;
        let sender = identified.as_ref().map(|identified| identified.sender);
        check_method(&head, sender.map_or(&[Method::POST], |sender| &sender.methods))?;
        if let Some(identified) = &identified {
            if let Some(answer) = identified.answer_handshake(&body) {
                return Ok(answer.into());
            }
            // From here on the request has no token, so none can reach a filter, a queue, history or a log.
            gate.remove_tokens(identified, &mut head);
            body = remove_proof(&identified.sender.verification, body);
        }
        let deadline = Deadline::new(sender);
        let Self { member, fanout, copies, .. } = self;
        let storing = Storing { member, fanout, copies, config: &config, sender, deadline: &deadline };
        let taking = self.take(&storing, head, body, peer, &mut charge);
        let taken = deadline.run(taking, || self.member.confirmed_config().is_some()).await;
        let taken = taken.unwrap_or_else(|| Err(Refused::Unavailable("NATS did not answer in time".into())))?;
        let response = sender.map(|sender| &sender.response).or(config.settings.response.as_ref());
        Ok(taken.answer(response.unwrap_or(&Default::default())))
    }

    /// Stores a request whose sender is known, unless it is discarded.
    async fn take(
        &self,
        storing: &Storing<'_>,
        mut head: Parts,
        body: Bytes,
        peer: &Peer,
        charge: &mut Charge<'_>,
    ) -> Result<Taken, Refused> {
        let Storing { config, sender, .. } = *storing;
        let rounds = via::rounds(&head.headers, &config.hub_name);
        let mut headers = headers::forwardable(
            std::mem::take(&mut head.headers),
            &config.settings.stored_headers,
            head.version,
            &config.hub_name,
            peer,
        );
        IngestSpan::pass_on(&head.extensions, &mut headers);
        let name = sender.map_or("", |sender| &sender.name);
        let incoming =
            Incoming { method: &head.method, headers: &headers, target: target(&head), sender: name, body: &body };
        if incoming.is_empty() && config.settings.discard_empty_messages {
            return Ok(Taken::whole(history::discarded(&self.member, incoming, Accepted::Empty), Accepted::Empty));
        }
        if rounds > config.settings.loop_limit as usize {
            let id = history::discarded(&self.member, incoming, Accepted::Loop);
            let hub = &config.hub_name;
            error!(%id, rounds, hub, "discarded a message that is in a loop: a destination leads back to this hub");
            return Ok(Taken::whole(id, Accepted::Loop));
        }

        history::check(&self.member, config).await?;
        if let Some(how) = sender.and_then(|sender| sender.split.as_ref()) {
            return Box::pin(split::store(storing, how, incoming, charge)).await;
        }
        let routed = config.route(incoming).await.or(Err(Refused::Overloaded))?;
        let message = storing.prepare(incoming, routed, None)?;
        drop(body);
        let _admission = storing.admit(name, message.routed.copies.len())?;
        Ok(Taken::whole(message.envelope.id, storing.store(&message).await?))
    }
}

fn gate<'a>(config: &'a Config, path: &str) -> Result<Gate<'a>, Refused> {
    Ok(Gate::at(path, &config.settings.senders, &config.senders, &config.key_sets)?)
}

fn check_method(head: &Parts, allowed: &[Method]) -> Result<(), Refused> {
    if allowed.contains(&head.method) { Ok(()) } else { Err(Refused::Method(allowed.to_vec())) }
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

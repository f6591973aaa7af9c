//! Posting a message, calling the admin API, and editing the manifests.

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;
use tower_service::Service as _;
use waystation_ingest::Peer;
use waystation_message::Queue;

use super::audit::{body, id_of};
use super::pod::{MANIFESTS, Pod, PodName, Service};
use super::world::World;

/// How long a caller of the admin API waits, unless it is impatient.
const CALL_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A hub's manifests and pods. A destination is known by a letter, and gets the messages whose path has that letter.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    /// The spec of the settings. Each stream is elastic unless this gives it a size.
    pub settings: Value,
    /// Each destination's letter and spec.
    pub destinations: Vec<(char, Value)>,
    pub ingests: usize,
    pub dispatchers: usize,
    /// How long a pod's messages take to NATS, and from it.
    pub latency: Duration,
}

impl Setup {
    /// One pod of each kind, a pool of 1Gi, and the destination `a` with this spec. A rejected message waits for hours.
    pub(crate) fn of(spec: Value) -> Self {
        Self {
            settings: json!({"storagePool": 1 << 30, "errorRetry": "6h"}),
            destinations: vec![('a', spec)],
            ingests: 1,
            dispatchers: 1,
            latency: Duration::ZERO,
        }
    }

    /// The same, with these settings too.
    pub(crate) fn with(mut self, settings: Value) -> Self {
        for (name, value) in settings.as_object().unwrap() {
            self.settings[name] = value.clone();
        }
        self
    }

    pub(crate) fn pods(&self) -> Vec<PodName> {
        let others = (0..self.ingests).map(PodName::Ingest).chain((0..self.dispatchers).map(PodName::Dispatcher));
        others.chain([PodName::Operator]).collect()
    }

    pub(super) fn pool(&self) -> u64 {
        self.settings["storagePool"].as_u64().unwrap()
    }
}

/// A message to post.
#[derive(Clone, Debug)]
pub(crate) struct Post {
    /// Its body starts with this.
    pub number: usize,
    /// The letters of the destinations that get it.
    pub to: String,
    pub size: usize,
    /// Its number is its idempotency key.
    pub has_key: bool,
}

/// The status of an answer, and its JSON.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub json: Value,
}

/// A post or a call of the admin API. Once it has ended it has its answer, or else none has come.
#[derive(Clone, Default)]
pub(crate) struct Call(Arc<OnceLock<Option<Answer>>>);

/// What a call was for, as far as the audit cares.
#[derive(Clone)]
pub(super) enum Purpose {
    Post(Post),
    /// The purge with this number.
    Purge(usize),
    Other,
}

pub(super) struct Ended {
    pub purpose: Purpose,
    pub answer: Option<Answer>,
}

/// Ends a call when it is dropped, as it is if its pod is killed.
struct Pending {
    call: Call,
    purpose: Purpose,
    answer: Option<Answer>,
    ended: Arc<Mutex<Vec<Ended>>>,
}

impl Pending {
    async fn take(mut self, response: Response<impl BodyExt>) {
        let status = response.status().as_u16();
        let body = response.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        self.answer = Some(Answer { status, json: serde_json::from_slice(&body).unwrap_or_default() });
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        _ = self.call.0.set(self.answer.clone());
        self.ended.lock().push(Ended { purpose: self.purpose.clone(), answer: self.answer.take() });
    }
}

impl World {
    fn begin(&self, purpose: Purpose) -> (Call, Pending) {
        let call = Call::default();
        (call.clone(), Pending { call, purpose, answer: None, ended: self.ended.clone() })
    }

    /// Whether every post and every call has ended.
    pub(crate) fn is_quiet(&self) -> bool {
        // Each that is pending has a reference to this list.
        Arc::strong_count(&self.ended) == 1
    }

    /// Runs until a call has ended, and returns its answer.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, call: &Call) -> Option<Answer> {
        self.run_until("a call has ended", |_| call.0.get().is_some());
        call.0.get().cloned().flatten()
    }

    /// A message that has not been posted yet, and has no key.
    pub(crate) fn new_post(&mut self, to: &str, size: usize) -> Post {
        Post { number: self.audit.next_number(), to: to.into(), size, has_key: false }
    }

    /// Posts these messages to an ingest pod at the same moment, and does not wait.
    pub(crate) fn post(&mut self, ingest: usize, posts: Vec<Post>) -> Vec<Call> {
        let calls = posts.into_iter().map(|post| self.post_one(ingest, post)).collect();
        self.run_pods_briefly();
        calls
    }

    fn post_one(&mut self, ingest: usize, post: Post) -> Call {
        self.audit.note_post(&post, self.now);
        let mut request = Request::post(format!("/{}", post.to));
        if post.has_key {
            request = request.header("idempotency-key", post.number);
        }
        let request = request.body(Full::new(body(post.number, post.size))).unwrap();
        let (call, pending) = self.begin(Purpose::Post(post));
        if let Some(Pod { service: Service::Ingest(intake, _), runtime, .. }) = self.pods.get(&PodName::Ingest(ingest))
        {
            let intake = intake.clone();
            runtime.spawn(async move {
                pending.take(intake.answer(request, &Peer::new(Ipv4Addr::LOCALHOST.into()), &mut None).await).await;
            });
        }
        call
    }

    /// Posts `count` new messages at the same moment, and returns their answers.
    pub(crate) fn post_together(&mut self, ingest: usize, to: &str, count: usize, size: usize) -> Vec<Answer> {
        let posts = (0..count).map(|_| self.new_post(to, size)).collect();
        self.post(ingest, posts).iter().map(|call| self.wait_for(call).expect("an answer")).collect()
    }

    /// Posts `count` small messages to the first ingest pod, many at a time. Each must be accepted.
    #[track_caller]
    pub(crate) fn post_all(&mut self, to: &str, count: usize) {
        for wave in Vec::from_iter(0..count).chunks(50) {
            for answer in self.post_together(0, to, wave.len(), 8) {
                assert_eq!(answer.status, 202, "{answer:?}");
            }
        }
    }

    /// Calls the admin API, and does not wait. A body of `null` makes it a GET.
    fn call(&mut self, path: &str, body: &Value, patience: Duration, purpose: Purpose) -> Call {
        let method = if body.is_null() { Method::GET } else { Method::POST };
        let request = Request::builder().method(method).uri(format!("/v1/{path}"));
        let request = request.header("content-type", "application/json");
        let request = request.body(Full::new(Bytes::from(body.to_string()))).unwrap();
        let (call, pending) = self.begin(purpose);
        if let Some(Pod { service: Service::Operator(routes), runtime, .. }) = self.pods.get(&PodName::Operator) {
            let mut routes = routes.clone();
            runtime.spawn(async move {
                if let Ok(Ok(response)) = timeout(patience, routes.call(request)).await {
                    pending.take(response).await;
                }
            });
        }
        call
    }

    /// Calls the admin API, and returns the JSON of its success.
    #[track_caller]
    pub(crate) fn ask(&mut self, path: &str, body: &Value) -> Value {
        let call = self.call(path, body, CALL_TIMEOUT, Purpose::Other);
        let answer = self.wait_for(&call).expect("an answer");
        assert_eq!(answer.status, 200, "{path}: {answer:?}");
        answer.json
    }

    /// Asks for an action on a destination, such as `replay`, and does not wait.
    pub(crate) fn act(&mut self, destination: char, action: &str, request: &Value) -> Call {
        self.note(format_args!("{action} {destination} {request}"));
        self.call(&format!("destinations/{}/{action}", id_of(destination)), request, CALL_TIMEOUT, Purpose::Other)
    }

    /// Asks for a purge, and does not wait. Its caller leaves after `patience`.
    pub(crate) fn purge(&mut self, destination: char, queues: &[Queue], patience: Duration) -> Call {
        self.note(format_args!("purge {destination} {queues:?}, and wait up to {patience:?}"));
        let purpose = Purpose::Purge(self.audit.note_purge(destination, queues));
        self.call(&format!("destinations/{}/purge", id_of(destination)), &json!({"queues": queues}), patience, purpose)
    }

    /// A destination's entry in the hub's status.
    pub(crate) fn status(&mut self, destination: char) -> Value {
        let status = self.ask("status", &Value::Null);
        let mut destinations = status["destinations"].as_array().into_iter().flatten();
        destinations.find(|found| found["id"] == id_of(destination)).cloned().unwrap_or_default()
    }

    /// The first messages in one of a destination's queues.
    pub(crate) fn list(&mut self, destination: char, queue: Queue) -> Value {
        let path = format!("destinations/{}/messages?order=oldest&queue={}", id_of(destination), queue.label());
        self.ask(&path, &Value::Null)["messages"].take()
    }

    /// Asks again and again, until the condition holds.
    #[track_caller]
    pub(crate) fn poll_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        self.run_until(what, |world| {
            world.run_for(POLL_INTERVAL);
            condition(world)
        });
    }

    /// Runs until status gives these lengths for a destination's queue, retry queue and dead letters.
    #[track_caller]
    pub(crate) fn wait_for_queues(&mut self, destination: char, lengths: [usize; 3]) {
        self.poll_until(&format!("{destination} has {lengths:?}"), |world| {
            let status = world.status(destination);
            ["queued", "retrying", "deadLetters"].into_iter().zip(lengths).all(|(name, length)| status[name] == length)
        });
    }

    /// How many copies history has in this state at a destination.
    pub(crate) fn in_history(&mut self, destination: char, state: &str) -> usize {
        let mut search = json!({"select": {"destination": id_of(destination), "state": state}, "limit": 500});
        let mut count = 0;
        loop {
            let page = self.ask("history/search", &search);
            count += page["messages"].as_array().unwrap().len();
            if page["next"].is_null() {
                return count;
            }
            search["after"] = page["next"].clone();
        }
    }

    /// Edits the manifests, and returns once the pods act on them.
    pub(crate) fn apply(&mut self, setup: &Setup) {
        self.write_manifests(setup);
        // The operator takes a file once it has stayed the same for a moment.
        self.run_for(Duration::from_secs(1));
        self.wait_until_ready();
    }

    /// Edits the manifests, and does not wait.
    pub(crate) fn write_manifests(&mut self, setup: &Setup) {
        let resource = |kind: &str, name: &str, spec: &Value| json!({"apiVersion": "waystation.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let mut manifests = resource("DispatchSettings", "default", &setup.settings).to_string();
        for (letter, spec) in &setup.destinations {
            let mut spec = spec.clone();
            spec["url"] = format!("http://receiver.invalid/{letter}").into();
            spec["include"] = json!([{"cel": format!("path.contains('{letter}')")}]);
            manifests += &format!("\n---\n{}", resource("Destination", &id_of(*letter), &spec));
        }
        std::fs::write(self.folder.path().join(MANIFESTS), manifests).unwrap();
        self.audit.pool = setup.pool();
    }

    pub(super) fn wait_until_ready(&mut self) {
        self.poll_until("ingest takes messages", |world| {
            let is_ready = |pod: &Pod| match &pod.service {
                Service::Ingest(_, member) => pod.runtime.block_on(async { member.is_ready() }),
                _ => true,
            };
            world.pods.values().all(is_ready)
        });
        let has_dispatcher = self.pods.keys().any(|name| matches!(name, PodName::Dispatcher(_)));
        self.poll_until("every destination is ready", |world| {
            let status = world.ask("status", &Value::Null);
            let destinations = status["destinations"].as_array().unwrap();
            let is_ready = |found: &Value| found["ready"] == true && found["owner"].is_string() == has_dispatcher;
            !destinations.is_empty() && destinations.iter().all(is_ready)
        });
    }
}

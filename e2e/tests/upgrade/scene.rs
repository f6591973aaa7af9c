//! What an upgrade must not lose: queued, retrying, blocked, dead and held messages, and those that arrive meanwhile.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use waystation_e2e::{Answer, Output, PATIENCE, Receiver, Reply, Sender, eventually, eventually_within, merge};

/// The destinations, each named for the state in which it keeps its messages until the receiver is repaired.
const DESTINATIONS: [&str; 5] = ["queued", "retrying", "blocked", "dead", "live"];
const ORDERED: [&str; 3] = ["queued", "blocked", "live"];
const KEYS: usize = 3;
/// How many messages are stored before the hold, and again during it.
const STORED: usize = 4 * KEYS;
const PACE: Duration = Duration::from_millis(50);
const SENDER_TOKEN: &str = "the-senders-token";
const RECEIVER_TOKEN: &str = "the-receivers-token";
const SIGNING_KEY: &str = "whsec_dGhlIGtleSBvZiB0aGUgdXBncmFkZSB0ZXN0";

/// What the scene needs to do to a hub, wherever that runs.
pub trait Controls {
    /// Turns the hold on or off, and does not wait.
    async fn set_hold(&self, scene: &Scene, hold: bool);
    /// Runs an operating command.
    async fn cli(&self, args: &[&str]) -> Output;
}

/// The receiver, the senders, and the record of what was accepted.
pub struct Scene {
    /// Where to post. A message that one ingest does not take goes to the next.
    pub ingests: Vec<Sender>,
    receiver: Receiver,
    /// Makes the settings from a spec, and so decides whether the queues are elastic.
    settings: fn(Value) -> Value,
    /// The id of each accepted message. Its index is the message's body, and decides its key.
    accepted: RefCell<Vec<String>>,
}

impl Scene {
    /// Makes the receiver fail in each destination's own way.
    pub fn new(receiver: Receiver, settings: fn(Value) -> Value) -> Self {
        receiver.answer(|request| match request.target.as_str() {
            "/live" => Reply::ok(),
            "/queued" => Reply::status(503),
            _ => Reply::status(400),
        });
        Self { ingests: Vec::new(), receiver, settings, accepted: RefCell::default() }
    }

    /// The settings, then the Secret and the destinations. They use nothing that the first release lacks.
    pub fn manifests(&self, hold: bool) -> Vec<Value> {
        let secret = |key: &str| json!({"name": "credentials", "key": key});
        let sender = json!({"name": "shop", "scheme": "Bearer", "secretRefs": [secret("sender")]});
        let mut manifests = vec![
            (self.settings)(json!({
                "dispatchFromEndpoint": !hold,
                "offlineRetry": "1s",
                "errorRetry": "2s",
                "ingest": {"senders": [sender]},
            })),
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "credentials", "labels": {"waystation.dev/secret": "true"}},
                "stringData": {"sender": SENDER_TOKEN, "receiver": RECEIVER_TOKEN, "signing": SIGNING_KEY},
            }),
        ];
        for name in DESTINATIONS {
            let mut spec = json!({
                "include": [{"cel": "headers['x-kind'] == 'order'"}],
                "auth": {"basic": {"username": name, "secretRef": secret("receiver")}},
                "signing": {"secretRefs": [secret("signing")]},
            });
            if ORDERED.contains(&name) {
                spec = merge(spec, json!({"ordering": {"key": [{"header": "X-Customer"}]}}));
            }
            if name == "dead" {
                spec = merge(spec, json!({"errorGiveup": 0}));
            }
            manifests.push(self.receiver.destination(name, spec));
        }
        manifests
    }

    /// Waits until every destination is in force.
    pub async fn wait_until_ready(hub: &impl Controls) {
        let are_ready = |status: &Value| DESTINATIONS.into_iter().all(|name| entry(status, name)["ready"] == true);
        wait_for_status(hub, "every destination is ready", are_ready).await;
    }

    /// Has the hub store messages of every kind, and leaves the hold on.
    pub async fn store_every_kind(&self, hub: &impl Controls) {
        for _ in 0..STORED {
            self.post().await;
        }
        let is_stored = |status: &Value| {
            entry(status, "queued")["queued"] == STORED
                && entry(status, "retrying")["retrying"] == STORED
                && entry(status, "blocked")["retrying"] == STORED
                && entry(status, "blocked")["blockedKeys"] == KEYS
                && entry(status, "dead")["deadLetters"] == STORED
        };
        wait_for_status(hub, "each destination has its messages", is_stored).await;

        hub.set_hold(self, true).await;
        eventually("messages are held", async || self.post().await.json()["held"] == true).await;
        for _ in 0..STORED {
            self.post().await;
        }
        let are_held = |status: &Value| status["endpointQueue"]["held"].as_u64() >= Some(STORED as u64 / 2);
        wait_for_status(hub, "the held messages are counted", are_held).await;
    }

    /// Turns the hold off, and waits until the messages accepted so far have been released.
    pub async fn end_hold(&self, hub: &impl Controls) {
        let last = (self.accepted.borrow().len() - 1).to_string();
        hub.set_hold(self, false).await;
        self.receiver.wait_for_bodies([last]).await;
    }

    /// Posts one message after another for as long as `work` runs. A sender without the token is never let in.
    pub async fn under_load(&self, work: impl Future<Output = ()>) {
        let is_done = Cell::new(false);
        let load = async {
            while !is_done.get() {
                self.post().await;
                for ingest in &self.ingests {
                    if let Ok(answer) = ingest.request(Method::POST, "/", &[("x-kind", "order")], "anonymous").await {
                        assert!(matches!(answer.status, 401 | 503), "{answer:?}");
                    }
                }
                tokio::time::sleep(PACE).await;
            }
        };
        tokio::join!(load, async {
            work.await;
            is_done.set(true);
        });
    }

    /// Posts the next message until it is accepted. The ingests take turns.
    async fn post(&self) -> Answer {
        let number = self.accepted.borrow().len();
        let key = (number % KEYS).to_string();
        let token = format!("Bearer {SENDER_TOKEN}");
        let headers = [("authorization", token.as_str()), ("x-kind", "order"), ("x-customer", &key)];
        let mut turn = number;
        let answer = eventually_within(PATIENCE * 2, "a message is accepted", async || {
            turn += 1;
            let ingest = &self.ingests[turn % self.ingests.len()];
            match ingest.request(Method::POST, "/orders", &headers, number.to_string()).await {
                Ok(answer) if answer.status != 503 => Ok(answer),
                other => Err(other),
            }
        })
        .await;
        self.accepted.borrow_mut().push(answer.id());
        answer
    }

    /// Waits until the load has had some more messages accepted.
    pub async fn wait_for_more_load(&self) {
        let goal = self.accepted.borrow().len() + STORED;
        eventually("more messages are accepted", async || self.accepted.borrow().len() >= goal).await;
    }

    /// Repairs the receiver, ends the hold and replays the dead letters. Each destination must then get every message.
    pub async fn assert_all_is_delivered(&self, hub: &impl Controls) {
        self.end_hold(hub).await;
        self.receiver.answer_status(200);
        let is_drained = |status: &Value| {
            let is_empty = |name| entry(status, name)["queued"] == 0 && entry(status, name)["retrying"] == 0;
            status["endpointQueue"]["held"] == 0 && DESTINATIONS.into_iter().all(is_empty)
        };
        wait_for_status(hub, "every queue is empty", is_drained).await;
        hub.cli(&["replay", "dead", "--all"]).await.success();

        let count = self.accepted.borrow().len();
        for name in DESTINATIONS {
            let delivered = eventually(&format!("{name} has all {count} messages"), async || {
                let delivered = self.first_deliveries(name);
                if delivered.len() == count { Ok(delivered) } else { Err(delivered) }
            })
            .await;
            for key in (0..KEYS).filter(|_| ORDERED.contains(&name)) {
                let of_key: Vec<_> = delivered.iter().filter(|number| *number % KEYS == key).collect();
                assert!(of_key.is_sorted(), "{name} got the key {key} out of order: {of_key:?}");
            }
        }
        self.assert_requests_are_whole();
    }

    /// The messages that a destination took, in the order in which it first took them.
    fn first_deliveries(&self, name: &str) -> Vec<usize> {
        let taken = self.receiver.requests_where(|request| request.succeeded() && request.target[1..] == *name);
        let mut seen = BTreeSet::new();
        taken.iter().map(|request| request.text().parse().unwrap()).filter(|number| seen.insert(*number)).collect()
    }

    /// Every request, of either version, had its credentials, its signature, and what the sender gave it.
    fn assert_requests_are_whole(&self) {
        let webhook = Webhook::new(SIGNING_KEY).unwrap();
        let mut ids = BTreeSet::new();
        for request in self.receiver.requests() {
            let login = BASE64_STANDARD.encode(format!("{}:{RECEIVER_TOKEN}", &request.target[1..]));
            assert_eq!(request.header_values("authorization"), [format!("Basic {login}")]);
            // The library's own check would also refuse a signature that is some minutes old.
            let timestamp = request.header("webhook-timestamp").unwrap().parse().unwrap();
            let signature = webhook.sign(request.id(), timestamp, &request.body).unwrap();
            assert_eq!(request.header("webhook-signature"), Some(signature.as_str()));

            let number: usize = request.text().parse().unwrap();
            assert_eq!(request.header_values("x-customer"), [(number % KEYS).to_string()]);
            assert_eq!(request.header("waystation-path"), Some("/orders"));
            ids.insert(request.id().to_owned());
        }
        assert!(self.accepted.borrow().iter().all(|id| ids.contains(id)), "a message has changed its id");
    }
}

async fn wait_for_status(hub: &impl Controls, what: &str, met: impl Fn(&Value) -> bool) {
    eventually_within(PATIENCE * 2, what, async || {
        let printed = hub.cli(&["status", "-o", "json"]).await;
        let is_met = serde_json::from_str(&printed.stdout).is_ok_and(|status| met(&status));
        if is_met { Ok(()) } else { Err(printed.text().split_whitespace().collect::<String>()) }
    })
    .await;
}

fn entry<'a>(status: &'a Value, id: &str) -> &'a Value {
    status["destinations"].as_array().into_iter().flatten().find(|entry| entry["id"] == id).unwrap_or(&Value::Null)
}

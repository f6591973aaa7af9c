//! What the hub relies on in JetStream. The same cases run against the fake and against a real server, which keeps the
//! fake honest. They speak the wire's JSON, so that nothing of the hub's client can hide a difference.

mod consumers;
mod streams;

use std::time::Duration;

use async_nats::{HeaderMap, Message};
use bytes::Bytes;
pub use consumers::*;
use futures::StreamExt;
use serde_json::{Value, json};
pub use streams::*;
use tokio::time::{sleep, timeout};
use waystation_jetstream::{Subscription, Transport};

/// How long an answer may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Defines a test for each case. `$check` is an async function that runs a case against a new server.
#[macro_export]
macro_rules! contract_tests {
    (#[$test:meta] $check:path) => {
        $crate::contract_tests! {
            #[$test] $check:
            a_full_stream_refuses_and_keeps_all_under_a_lower_limit
            a_stream_that_discards_old_messages_keeps_the_newest
            an_id_is_remembered_for_its_window_even_without_its_message
            an_expected_sequence_must_hold_unless_the_id_is_known
            a_key_keeps_its_last_value_and_is_written_by_compare_and_set
            info_has_the_totals_the_gaps_and_the_subjects
            a_message_is_found_by_sequence_or_by_subject
            a_purge_ends_before_its_sequence_and_keeps_to_its_filter
            a_stream_that_is_made_again_starts_over
            streams_keep_their_names_and_subjects_apart
            a_missing_stream_is_silent_while_someone_else_subscribes
            a_direct_get_sends_a_batch_and_says_what_is_left
            an_acknowledgement_removes_a_message_from_a_work_queue
            a_pull_says_why_it_ends_and_what_it_has_not_brought
            a_message_comes_again_if_it_is_not_acknowledged
            a_new_consumer_replaces_a_deleted_one_and_starts_from_the_first_message
        }
    };
    (#[$test:meta] $check:path: $($case:ident)+) => {
        $(
            #[$test]
            async fn $case() {
                $check($crate::contract::$case).await;
            }
        )+
    };
}

/// A client of a server that has no streams yet. Most cases use one stream, `S`, on the subjects `s.>`.
pub struct Client {
    transport: Transport,
    replicas: usize,
}

impl Client {
    /// A client whose streams are each held by `replicas` servers.
    pub fn new(transport: Transport, replicas: usize) -> Self {
        Self { transport, replicas }
    }

    /// Sends a request, and returns the subscription that its answers come to.
    async fn send(&self, subject: &str, headers: &[(&str, &str)], payload: Bytes) -> Subscription {
        let inbox = self.transport.new_inbox();
        let answers = self.transport.subscribe(inbox.clone()).await.expect("a subscription");
        let mut map = None;
        for (name, value) in headers {
            map.get_or_insert_with(HeaderMap::new).insert(*name, *value);
        }
        self.transport.publish_with_reply(subject.into(), inbox, map, payload).await.expect("a connection");
        answers
    }

    async fn send_json(&self, operation: &str, request: Value) -> Subscription {
        let payload = if request.is_null() { Bytes::new() } else { request.to_string().into() };
        self.send(&format!("$JS.API.{operation}"), &[], payload).await
    }

    async fn api(&self, operation: &str, request: Value) -> Value {
        json_of(&next(&mut self.send_json(operation, request).await).await)
    }

    /// Publishes a message, and returns JetStream's answer. A cluster takes a moment to route to a new stream.
    async fn publish(&self, subject: &str, headers: &[(&str, &str)], payload: &str) -> Value {
        let answered = async || {
            let answer = next(&mut self.send(subject, headers, payload.to_owned().into()).await).await;
            answer.status.is_none().then(|| json_of(&answer))
        };
        eventually("the stream answers", answered).await
    }

    /// Stores a message on each subject, with its subject as its payload.
    async fn fill(&self, subjects: &[&str]) {
        for subject in subjects {
            assert_eq!(error_code(&self.publish(subject, &[], subject).await), None);
        }
    }

    /// Creates or updates `S` as a work queue that discards new messages, with `changes` laid over that.
    async fn configure(&self, operation: &str, changes: Value) -> Value {
        let mut config = json!({
            "name": "S", "subjects": ["s.>"], "retention": "workqueue", "discard": "new", "num_replicas": self.replicas,
        });
        for (name, value) in changes.as_object().expect("an object") {
            config[name] = value.clone();
        }
        self.api(&format!("STREAM.{operation}.{}", config["name"].as_str().expect("a name")), config).await
    }

    async fn create(&self, changes: Value) {
        assert_eq!(error_code(&self.configure("CREATE", changes).await), None);
    }

    async fn state(&self) -> Value {
        self.api("STREAM.INFO.S", Value::Null).await["state"].take()
    }

    /// How many messages `S` has, and its first and last sequences.
    async fn extent(&self) -> [u64; 3] {
        let state = self.state().await;
        ["messages", "first_seq", "last_seq"].map(|name| state[name].as_u64().expect("a number"))
    }
}

async fn next(answers: &mut Subscription) -> Message {
    timeout(PATIENCE, answers.next()).await.expect("an answer in time").expect("an open subscription")
}

async fn eventually<T>(what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
    let trying = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    timeout(PATIENCE, trying).await.unwrap_or_else(|_| panic!("it never came true that {what}"))
}

fn json_of(answer: &Message) -> Value {
    serde_json::from_slice(&answer.payload).unwrap_or_else(|_| panic!("the answer is not JSON: {answer:?}"))
}

fn error_code(answer: &Value) -> Option<u64> {
    answer["error"]["err_code"].as_u64()
}

fn status_of(answer: &Message) -> Option<u16> {
    answer.status.map(|status| status.as_u16())
}

fn header<'a>(answer: &'a Message, name: &str) -> Option<&'a str> {
    Some(answer.headers.as_ref()?.get(name)?.as_str())
}

#[cfg(test)]
mod on_the_fake {
    use tokio::time::Instant;

    use super::*;
    use crate::fake::Network;

    async fn check(case: impl AsyncFnOnce(&Client)) {
        let mut network = Network::default();
        let client = Client::new(Transport::StandIn(network.connect(Duration::ZERO).1), 3);
        let started = Instant::now();
        let serve = async {
            loop {
                network.exchange(started.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            () = case(&client) => {}
            () = serve => {}
        }
    }

    crate::contract_tests!(
        #[tokio::test(start_paused = true)]
        check
    );
}

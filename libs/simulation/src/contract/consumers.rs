//! The cases about pull consumers.

#![expect(missing_docs, reason = "each case's name says what it holds a server to")]

use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use serde_json::{Value, json};
use waystation_jetstream::Subscription;

use super::{Client, PATIENCE, error_code, eventually, header, next, status_of};

const MOMENT: Duration = Duration::from_millis(300);
const ANY_SIZE: usize = 1 << 20;

impl Client {
    /// Creates a consumer of the subject `s.a`, as the hub would.
    async fn add_consumer(&self, name: &str, ack_wait: Duration) -> Value {
        let config = json!({
            "durable_name": name, "filter_subjects": ["s.a"], "deliver_policy": "all", "ack_policy": "explicit",
            "ack_wait": ack_wait.as_nanos() as u64, "max_deliver": -1, "max_ack_pending": -1,
        });
        self.api(&format!("CONSUMER.CREATE.S.{name}"), json!({"stream_name": "S", "config": config})).await
    }

    /// Creates the stream with messages on these subjects, and the consumer `C`.
    async fn prepare(&self, subjects: &[&str], ack_wait: Duration) {
        self.create(json!({})).await;
        self.fill(subjects).await;
        assert_eq!(error_code(&self.add_consumer("C", ack_wait).await), None);
    }

    /// Pulls from a consumer, and returns the first answer and the way to the others. A cluster takes a moment to route
    /// to a new consumer.
    async fn pull(&self, consumer: &str, messages: usize, bytes: usize, expires: Duration) -> (Message, Subscription) {
        let request = json!({"batch": messages, "max_bytes": bytes, "expires": expires.as_nanos() as u64});
        let answered = async || {
            let mut answers = self.send_json(&format!("CONSUMER.MSG.NEXT.S.{consumer}"), request.clone()).await;
            let first = next(&mut answers).await;
            (status_of(&first) != Some(503)).then_some((first, answers))
        };
        eventually("the consumer answers", answered).await
    }

    async fn acknowledge(&self, delivery: &Message) -> Message {
        next(&mut self.send(delivery.reply.as_deref().expect("a receipt"), &[], Bytes::new()).await).await
    }
}

/// How often a message has been delivered, its sequence, and the number of this delivery among all.
fn numbers(delivery: &Message) -> [u64; 3] {
    let tokens: Vec<&str> = delivery.reply.as_deref().expect("a receipt").rsplit('.').collect();
    [4, 3, 2].map(|from_end| tokens[from_end].parse().expect("a number"))
}

/// The status that ends a pull, and how many messages come with it. In a cluster the status can overtake them.
async fn ending((first, mut others): (Message, Subscription), messages: usize) -> (u16, String, String) {
    let mut answers = vec![first];
    for _ in 0..messages {
        answers.push(next(&mut others).await);
    }
    answers.retain(|answer| answer.status.is_some());
    let [end] = &answers[..] else { panic!("a pull has one status: {answers:?}") };
    let left = header(end, "Nats-Pending-Messages").unwrap_or_default();
    (status_of(end).unwrap_or(0), end.description.clone().unwrap_or_default(), left.into())
}

pub async fn an_acknowledgement_removes_a_message_from_a_work_queue(client: &Client) {
    client.prepare(&["s.a", "s.b", "s.a"], PATIENCE).await;
    let (first, mut others) = client.pull("C", 9, ANY_SIZE, PATIENCE).await;
    let second = next(&mut others).await;
    assert_eq!([numbers(&first), numbers(&second)], [[1, 1, 1], [1, 3, 2]]);
    assert_eq!((first.subject.as_str(), &first.payload[..]), ("s.a", &b"s.a"[..]));
    client.fill(&["s.a"]).await;
    assert_eq!(numbers(&next(&mut others).await), [1, 4, 3], "a pull that waits gets a new message");

    assert_eq!(status_of(&client.acknowledge(&first).await), None);
    eventually("the message is gone", async || (client.extent().await == [3, 2, 4]).then_some(())).await;
    let info = client.api("CONSUMER.INFO.S.C", Value::Null).await;
    assert_eq!((&info["delivered"]["consumer_seq"], &info["num_ack_pending"]), (&json!(3), &json!(2)));

    client.api("STREAM.PURGE.S", json!({"seq": 4})).await;
    let awaits_one =
        async || (client.api("CONSUMER.INFO.S.C", Value::Null).await["num_ack_pending"] == 1).then_some(());
    eventually("a purged message needs no acknowledgement", awaits_one).await;
}

pub async fn a_pull_says_why_it_ends_and_what_it_has_not_brought(client: &Client) {
    client.prepare(&["s.a", "s.a"], PATIENCE).await;
    client.publish("s.a", &[], &"x".repeat(2000)).await;

    let filled = ending(client.pull("C", 1, ANY_SIZE, PATIENCE).await, 1).await;
    assert_eq!(filled, (409, "Batch Completed".into(), "0".into()));
    let too_large = ending(client.pull("C", 5, 1000, PATIENCE).await, 1).await;
    assert_eq!(too_large, (409, "Message Size Exceeds MaxBytes".into(), "4".into()));
    let last = ending(client.pull("C", 2, ANY_SIZE, MOMENT * 3).await, 1).await;
    assert_eq!(last, (408, "Request Timeout".into(), "1".into()));
    let expired = ending(client.pull("C", 5, ANY_SIZE, MOMENT).await, 0).await;
    assert_eq!(expired, (408, "Request Timeout".into(), "5".into()));
}

pub async fn a_message_comes_again_if_it_is_not_acknowledged(client: &Client) {
    client.prepare(&["s.a"], MOMENT).await;
    let (first, mut others) = client.pull("C", 999, ANY_SIZE, PATIENCE).await;
    // A cluster sends a delivery once the nodes agree on it. If the next is due before that, only the next is sent.
    let [deliveries, ..] = numbers(&first);
    assert_eq!(numbers(&first), [deliveries, 1, deliveries]);
    let again = numbers(&next(&mut others).await);
    assert!(again[0] > deliveries, "{again:?}");
    assert_eq!(again, [again[0], 1, again[0]]);
}

pub async fn a_new_consumer_replaces_a_deleted_one_and_starts_from_the_first_message(client: &Client) {
    client.prepare(&["s.a"], PATIENCE).await;
    assert_eq!(error_code(&client.add_consumer("C", PATIENCE).await), None, "the same one may be asked for again");
    assert_eq!(error_code(&client.add_consumer("D", PATIENCE).await), Some(10100));
    assert_eq!(client.api("CONSUMER.NAMES.S", Value::Null).await["consumers"], json!(["C"]));
    let (delivery, mut others) = client.pull("C", 9, ANY_SIZE, PATIENCE).await;

    assert_eq!(client.api("CONSUMER.DELETE.S.C", Value::Null).await["success"], true);
    assert_eq!(status_of(&next(&mut others).await), Some(409));
    assert_eq!(error_code(&client.api("CONSUMER.DELETE.S.C", Value::Null).await), Some(10014));
    assert_eq!(status_of(&client.acknowledge(&delivery).await), Some(503), "a former owner can remove nothing");

    assert_eq!(error_code(&client.add_consumer("D", PATIENCE).await), None);
    assert_eq!(numbers(&client.pull("D", 9, ANY_SIZE, PATIENCE).await.0), [1, 1, 1]);
}

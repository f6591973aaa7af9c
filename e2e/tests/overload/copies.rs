//! The copies that an ingest pod has in flight.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;
use waystation_e2e::{Hub, Receiver};

const WIDTH: usize = 20;

/// A hub on which `/wide` has [`WIDTH`] destinations, and `/narrow` has one.
async fn hub_with_limit(limit: &str, receiver: &Receiver) -> Hub {
    let at =
        |name: &str, path: &str| receiver.destination(name, json!({"include": [{"cel": format!("path == '{path}'")}]}));
    let mut manifests = Vec::from_iter((0..WIDTH).map(|number| at(&format!("wide-{number}"), "/wide")));
    manifests.push(at("narrow", "/narrow"));
    Hub::builder().separate(1, 1).links().env("WAYSTATION_MAX_COPIES_IN_FLIGHT", limit).start(&manifests).await
}

#[tokio::test]
async fn a_wide_fan_out_is_refused_before_any_copy_is_stored_and_a_narrow_one_still_gets_in() {
    let receiver = Receiver::start().await;
    // One sender's wide messages may hold three eighths of this, which is three messages.
    let hub = hub_with_limit("160", &receiver).await;
    let post = |path: &'static str, body: String| {
        let sender = hub.sender().clone();
        tokio::spawn(async move { (sender.post_to(path, &[], body.clone()).await, body) })
    };

    hub.ingests[0].stall_links();
    let mut answers = FuturesUnordered::from_iter((0..10).map(|number| post("/wide", number.to_string())));
    for _ in 0..7 {
        let (answer, _) = answers.next().await.unwrap().unwrap();
        answer.refused(503);
        assert_eq!(answer.header("retry-after"), Some("1"));
    }
    assert_eq!(hub.metrics().await.count("ingest_messages_total", &[("result", "overloaded")]), 7);
    answers.push(post("/narrow", "narrow".into()));
    hub.wait_for_metric("ingest_copies_in_flight", &[], 3 * WIDTH as u64 + 1).await;
    hub.ingests[0].restore_links();

    let mut promised = BTreeMap::new();
    while let Some(joined) = answers.next().await {
        let (answer, body) = joined.unwrap();
        promised.insert(body, answer.accepted()["destinations"].as_u64().unwrap());
    }
    hub.wait_for_trouble("SenderRefused", &["--max-copies-in-flight"]).await;
    receiver.wait_for(3 * WIDTH + 1).await;
    let mut delivered = BTreeMap::new();
    for body in receiver.delivered() {
        *delivered.entry(body).or_default() += 1;
    }
    assert_eq!(delivered, promised);
    hub.wait_for_metric("ingest_copies_in_flight", &[], 0).await;
}

#[tokio::test]
async fn a_message_that_is_wider_than_the_limit_gets_in() {
    let receiver = Receiver::start().await;
    let hub = hub_with_limit("4", &receiver).await;

    let answer = hub.sender().post_to("/wide", &[], "m").await;

    assert_eq!(receiver.destinations_of(&answer).await.len(), WIDTH);
}

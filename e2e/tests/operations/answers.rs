//! What the lists show of rejected messages.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, eventually};

use crate::support::{rejecting, run, to};

#[tokio::test]
async fn the_status_and_the_reason_of_an_answer_are_both_shown() {
    let problem = json!({"context": vec!["a line of no use"; 200], "detail": "the card has expired"});
    let receiver = Receiver::answering(move |request| match request.target.as_str() {
        "/short" => Reply::status(400).body("40012: card declined"),
        _ => Reply::status(400).body(format!("{problem:#}")),
    })
    .await;
    let hub = Hub::run(&["short", "long"].map(|id| receiver.destination(id, json!({"errorGiveup": 0})))).await;
    let id = hub.sender().post("m").await.id();
    hub.wait_for_queues("long", [0, 0, 1]).await;
    hub.wait_for("short", "has failed", |status| status["lastFailure"].is_object()).await;

    assert_mentions(&run(&hub, "status short").await.stdout, &["400 40012: card declined"]);
    let kept = run(&hub, "messages long --queue dead -o json").await.success().json()["messages"][0]["excerpt"].take();
    let in_history = eventually("history has the attempt", async || {
        let story: Value = serde_json::from_str(&run(&hub, &format!("history {id} -o json")).await.stdout).ok()?;
        story["destinations"][0]["attempts"][0]["excerpt"].as_str().map(String::from)
    })
    .await;
    for (excerpt, bytes) in [(kept.as_str().unwrap(), 256), (&in_history, 1024)] {
        assert!(excerpt.starts_with("the card has expired") && excerpt.ends_with('…'), "{excerpt}");
        assert_eq!(excerpt.len(), bytes);
    }
}

#[tokio::test]
async fn the_messages_that_block_their_keys_come_first_on_every_size_of_page() {
    let receiver = rejecting().await;
    let ordered = json!({"errorRetry": "1h", "ordering": {"key": [{"header": "X-Key"}]}});
    let hub = Hub::run(&[to("ledger", &receiver, ordered)]).await;
    let mut blocking = Vec::new();
    for number in 0..12 {
        let id = hub.sender().post_with(&[("x-key", &(number % 3).to_string())], "m").await.id();
        blocking.extend((number < 3).then_some(id));
    }
    hub.wait_for_queues("ledger", [0, 12, 0]).await;
    // Another rejection stores the three anew, behind all the others.
    run(&hub, "retry ledger").await.success();
    eventually("each has been rejected twice", async || {
        let page = run(&hub, "messages ledger --queue retry -o json").await.success().json();
        let messages = page["messages"].as_array().unwrap();
        messages.len() == 12 && messages.iter().filter(|message| message["attempts"] == 2).count() == 3
    })
    .await;

    for limit in [1, 2, 3, 5, 50] {
        let mut listed = Vec::<Value>::new();
        let mut after = json!(0);
        while !after.is_null() {
            let mut page = run(&hub, &format!("messages ledger --queue retry --limit {limit} --after {after} -o json"))
                .await
                .success()
                .json();
            listed.extend(page["messages"].as_array().unwrap().clone());
            after = page["next"].take();
        }
        let marks = Vec::from_iter(listed.iter().map(|message| message["blocksKey"] == true));
        assert_eq!(marks, [[true; 3].as_slice(), &[false; 9]].concat(), "pages of {limit}");
        assert!(listed[..3].iter().all(|message| blocking.iter().any(|id| message["id"] == *id)));
    }
    assert_mentions(&run(&hub, "messages ledger --queue retry --limit 1").await.stdout, &["blocks its key"]);
}

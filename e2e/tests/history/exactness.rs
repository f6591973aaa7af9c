//! A search says what it could not search, and takes times and paths as people have them.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, assert_mentions, settings};

use crate::support::{copy_in, found, post_orders, run, story, with_bodies};

#[tokio::test]
async fn a_search_and_a_resend_count_the_messages_that_lack_the_field_or_the_body() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({}));
    let hub = Hub::run(&[settings(json!({"history": {"size": "64Mi"}})), billing.clone()]).await;
    post_orders(&hub, 1..=3).await;
    hub.apply(&[with_bodies(json!({})), billing]).await;
    let later = post_orders(&hub, [2, 4]).await;
    hub.sender().post_to("/other", &[], r#"{"order": "text"}"#).await.accepted();
    let counts = async |flags: &str| {
        let page = run(&hub, &format!("history {flags} -o json")).await.success().json();
        json!([page["messages"].as_array().unwrap().len(), page["unsearched"]])
    };

    assert_eq!(counts("--field order=1").await, json!([0, 3]));
    assert_eq!(counts("--field order=2").await, json!([1, 3]));
    assert_eq!(counts("--field order=2 --path /other").await, json!([0, 0]));
    assert_eq!(counts("--cel body.order>3").await, json!([1, 4]), "three have no body, and it fails on one");
    let printed = run(&hub, "history --field order=1").await.success();
    assert_mentions(&printed.stderr, &["could not search 3 messages"]);
    assert!(!printed.stdout.contains("No message in history matches"));

    copy_in(&hub, &later[0], "billing", "delivered").await;
    let resent = run(&hub, "resend billing --field order=2 -o json").await.success();
    assert_eq!(resent.json(), json!({"resent": 1, "unsearched": 3}));
    assert_mentions(&resent.stderr, &["could not search 3 messages"]);
}

#[tokio::test]
async fn a_printed_time_and_a_readable_path_can_be_typed() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("billing", json!({}))]).await;
    let id = hub.sender().post_to("/caf%C3%A9", &[], "m").await.id();
    copy_in(&hub, &id, "billing", "delivered").await;
    let accepted = story(&hub, &id).await["acceptedAt"].as_str().unwrap().to_owned();
    let as_on_a_page = format!("{} {} UTC", &accepted[..10], &accepted[11..19]);
    let count = async |flags: &[&str]| {
        hub.cli(&[&["history", "-o", "json"], flags].concat()).await.success().json()["messages"]
            .as_array()
            .unwrap()
            .len()
    };

    assert_eq!(count(&["--since", &as_on_a_page, "--until", "now"]).await, 1);
    assert_eq!(count(&["--until", &as_on_a_page]).await, 0);
    assert_eq!(found(&hub, "--path /café").await, [id]);
}

//! `Via` and `loopLimit`.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, destination, eventually, settings};

#[tokio::test]
async fn only_via_entries_that_name_this_hub_count_towards_the_loop_limit() {
    let receiver = Receiver::start().await;
    let hub =
        Hub::run(&[settings(json!({"hubName": "hub-a", "loopLimit": 1})), receiver.destination("a", json!({}))]).await;

    let cases: [(&[&str], bool); 9] = [
        (&["1.1 hub-a"], false),
        (&["1.1 hub-a, 1.1 hub-a"], true),
        (&["1.1 hub-a", "1.1 proxy", "1.0 hub-a"], true),
        (&["HTTP/1.1 hub-a (one),1.1\thub-a (two)"], true),
        (&["1.1 hub-a, 1.1 HUB-A"], true),
        (&["1.1 hub-a, 1.1 hub-ab, 1.1 my-hub-a, 1.1 hub-a.example.com"], false),
        (&["1.1 hub-a, 1.1 proxy (after, 1.1 hub-a , 1.1 hub-a )"], false),
        (&[r"1.1 hub-a, 1.1 proxy (nested (a, 1.1 hub-a ) \), 1.1 hub-a )"], false),
        (&["((( ,,, ", ""], false),
    ];
    for (values, is_loop) in cases {
        let headers: Vec<_> = values.iter().map(|value| ("via", *value)).collect();
        let answer = hub.sender().post_with(&headers, "x").await.accepted();
        assert_eq!(answer["discarded"] == "loop", is_loop, "{values:?}: {answer}");
    }
    hub.wait_for_metric("ingest_messages_total", &[("result", "loop")], 4).await;
    assert_eq!(receiver.wait_for(5).await.len(), 5);
}

#[tokio::test]
async fn a_hub_that_delivers_to_itself_stops_after_the_loop_limit_and_logs_an_error() {
    let receiver = Receiver::start().await;
    let witness = receiver.destination("witness", json!({}));
    let hub = Hub::run(std::slice::from_ref(&witness)).await;
    hub.apply(&[witness, destination("itself", json!({"url": format!("http://{}/", hub.sender().address())}))]).await;

    hub.sender().post("round and round").await.accepted();
    hub.wait_for_metric("ingest_messages_total", &[("result", "loop")], 1).await;
    hub.wait_for_queues("itself", [0, 0, 0]).await;
    hub.wait_for_queues("witness", [0, 0, 0]).await;
    assert_eq!(receiver.wait_for(3).await.len(), 3, "the first pass and the two that the default limit allows");
    let logged = async || hub.logs().lines().any(|line| line.contains("ERROR") && line.to_lowercase().contains("loop"));
    eventually("the loop is logged as an error", logged).await;
}

#[tokio::test]
async fn two_installations_have_different_names_so_one_can_feed_the_other() {
    let receiver = Receiver::start().await;
    let strict = settings(json!({"loopLimit": 0}));
    let second = Hub::run(&[strict.clone(), receiver.destination("a", json!({}))]).await;
    let url = format!("http://{}/", second.sender().address());
    let first = Hub::run(&[strict, destination("next", json!({"url": url}))]).await;

    first.sender().post("relayed").await.accepted();
    let via = receiver.wait_for(1).await[0].header_values("via").join(",");
    let names: Vec<_> = via.split(',').map(|entry| entry.split_whitespace().nth(1).unwrap()).collect();
    assert!(matches!(names[..], [one, other] if one != other), "{via}");
}

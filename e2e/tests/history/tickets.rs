//! The three questions that operators get most. Each takes one command.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions};

use crate::support::{copy_in, order, post_orders, resend, run, story, with_bodies};

#[tokio::test]
async fn did_order_1234_reach_billing_and_what_did_billing_say() {
    let billing = Receiver::answering(|_| Reply::ok().body("invoice 77 is open")).await;
    let hub =
        Hub::run(&[with_bodies(json!({"history": {"bodies": false}})), billing.destination("billing", json!({}))])
            .await;
    let ids = post_orders(&hub, 1233..1236).await;
    copy_in(&hub, &ids[1], "billing", "delivered").await;

    let answer = run(&hub, "history --field order=1234 --destination billing").await.success();

    assert_mentions(&answer.stdout, &[&ids[1], "delivered", "200", "invoice 77 is open"]);
    assert_eq!(answer.stdout.lines().count(), 2, "{}", answer.stdout);
}

#[tokio::test]
async fn billing_dropped_an_hour_so_send_it_again() {
    let billing = Receiver::start().await;
    let hub = Hub::run(&[with_bodies(json!({})), billing.destination("billing", json!({"ordering": {}}))]).await;
    let mut ids = Vec::new();
    for number in 0..6 {
        ids.extend(post_orders(&hub, [number]).await);
        // A time is printed to the millisecond, so each message needs one of its own.
        tokio::time::sleep(std::time::Duration::from_millis(3)).await;
    }
    billing.wait_for(6).await;
    let time = async |id| story(&hub, id).await["acceptedAt"].as_str().unwrap().to_owned();

    let sent = resend(&hub, &format!("billing --since {} --until {}", time(&ids[2]).await, time(&ids[5]).await)).await;

    assert_eq!(sent, 3);
    let requests = billing.wait_for(9).await;
    for (request, number) in requests[6..].iter().zip(2..) {
        assert_eq!((request.text(), request.id()), (order(number), ids[number].as_str()));
        assert_eq!(request.header("waystation-resent"), Some("true"));
    }
    assert_eq!(requests[0].header("waystation-resent"), None);
}

#[tokio::test]
async fn the_new_service_wants_yesterdays_events() {
    let billing = Receiver::start().await;
    let search = Receiver::start().await;
    let before = [with_bodies(json!({})), billing.destination("billing", json!({}))];
    let hub = Hub::run(&before).await;
    let ids = post_orders(&hub, 0..6).await;
    let spec = json!({"include": [{"cel": "body.order >= 3"}], "ordering": {}});
    hub.apply(&[&before[..], &[search.destination("search", spec)]].concat()).await;
    post_orders(&hub, [6]).await;

    assert_eq!(resend(&hub, "search --missing --since 1d").await, 3);

    assert_eq!(resend(&hub, "search --missing").await, 0);
    copy_in(&hub, &ids[5], "search", "delivered").await;
    assert_eq!(resend(&hub, "search --missing").await, 0);
    assert_eq!(search.delivered(), [6, 3, 4, 5].map(order));
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(billing.count(), 7);
}

//! Every view outlasts a restart, a sign-in and the way back.

use serde_json::json;
use waystation_e2e::{Browser, Hub, Receiver, Reply, eventually};

use crate::support::{address_of, browse, origin_of, post_order};

#[tokio::test]
async fn a_page_recovers_on_the_same_view_when_run_is_restarted() {
    let billing = Receiver::answering(|_| Reply::status(422).body("no such account")).await;
    let mut hub = Hub::run(&[billing.destination("billing", json!({"errorGiveup": 0}))]).await;
    let first = post_order(&hub, 1).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    let browser = browse(&hub.operators[0]).await;
    browser.open("/destination?id=billing&queue=dead&contains=account").await;
    browser.wait_for(&first).await;
    let view = browser.client.current_url().await.unwrap();
    browser.click("Replay all").await;
    browser.wait_for("Replay 1 dead letter to billing?").await;
    let action = browser.client.current_url().await.unwrap();
    browser.client.back().await.unwrap();

    hub.main().stop().await;
    browser.wait_for("The console does not answer").await;
    hub.main().restart();
    hub.main().ready().await;

    browser.wait_for(&post_order(&hub, 2).await).await;
    assert_eq!(browser.client.current_url().await.unwrap(), view);
    browser.open(action.as_str()).await;
    browser.wait_for("This one is not running").await;
}

#[tokio::test]
async fn signing_in_and_going_back_keep_the_tab_and_the_filter() {
    let billing = Receiver::answering(|_| Reply::status(422).body("no such account")).await;
    let hub = Hub::run(&[billing.destination("billing", json!({"errorGiveup": 0}))]).await;
    post_order(&hub, 1).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    let address = address_of(&hub.operators[0]).await;
    let view = format!("{}/destination?id=billing&queue=dead&status=422", origin_of(&address));
    let browser = Browser::start().await;
    let is_on_the_view = async || browser.client.current_url().await.unwrap().as_str().starts_with(&view);

    browser.open(&view).await;
    browser.wait_for("Sign in from the terminal").await;
    browser.open(&address).await;
    assert!(is_on_the_view().await);

    browser.click("Replay all that match").await;
    browser.wait_for("Replay 1 dead letter to billing?").await;
    browser.click("Cancel").await;
    eventually("calling it off leads back", is_on_the_view).await;
    assert_eq!(billing.count(), 1);

    browser.click("Replay all that match").await;
    browser.click("Replay 1 dead letter").await;
    browser.wait_for("Replayed 1 dead letter").await;
    browser.click("Back to the destination").await;
    eventually("the way back keeps the view", is_on_the_view).await;
}

//! What is shown is so, what is typed applies, and what is confirmed is what happens.

use fantoccini::Locator;
use serde_json::json;
use waystation_e2e::{Browser, Hub, Receiver, Reply, assert_mentions, eventually, noise};

use crate::support::{browse, post_order};

async fn buttons(browser: &Browser) -> String {
    browser
        .run("return [...document.querySelectorAll('main button, main .button')].map((one) => one.textContent)")
        .await
        .to_string()
}

#[tokio::test]
async fn a_destination_with_rejected_messages_is_named_and_comes_first_after_a_restart() {
    let receiver = Receiver::answering(|request| {
        Reply::status(if request.target == "/d29" { 400 } else { 200 }).body("40012: card declined")
    })
    .await;
    let destinations = Vec::from_iter(
        (0..30).map(|number| receiver.destination(&format!("d{number:02}"), json!({"errorRetry": "1h"}))),
    );
    let mut hub = Hub::run(&destinations).await;
    let rejected = post_order(&hub, 1).await;
    hub.wait_for_queues("d29", [0, 1, 0]).await;
    let browser = browse(&hub.operators[0]).await;
    eventually("a latency is shown", async || {
        let cell = browser.run("return document.querySelector('[data-label=Latency]').textContent").await;
        cell.as_str().is_some_and(|text| text.ends_with('s'))
    })
    .await;

    hub.main().stop().await;
    hub.main().restart();
    hub.main().ready().await;
    browser.open("/").await;

    browser.wait_for("d29 It has 1 message waiting in the retry queue").await;
    assert!(!browser.text().await.contains("Healthy"));
    let first_row = browser.run("return document.querySelector('#destinations tbody tr').innerText").await;
    assert_mentions(first_row.as_str().unwrap(), &["d29", "400 40012: card declined"]);
    assert_eq!(
        browser.run("return document.querySelector('#destinations tbody .badge').className").await,
        "badge warning"
    );
    browser.click("d29").await;
    browser.wait_for(&rejected).await;
}

#[tokio::test]
async fn a_filter_that_was_typed_and_not_searched_for_still_applies() {
    let billing = Receiver::answering(|request| Reply::status(400).body(request.body.clone())).await;
    let hub = Hub::run(&[billing.destination("billing", json!({"errorGiveup": 0}))]).await;
    for body in ["no such account", "no such currency", "no such currency"] {
        hub.sender().post(body).await.accepted();
    }
    hub.wait_for_queues("billing", [0, 0, 3]).await;
    billing.answer_status(200);
    let browser = browse(&hub.operators[0]).await;
    browser.click("billing").await;

    browser.fill("contains", "account").await;
    browser.click("Purge").await;
    browser.wait_for("cannot be filtered").await;
    browser.client.back().await.unwrap();
    browser.fill("contains", "account").await;
    browser.click("Replay all").await;
    browser.click("Replay 1 dead letter").await;

    browser.wait_for("Replayed 1 dead letter").await;
    hub.wait_for_queues("billing", [0, 0, 2]).await;
    assert_eq!(billing.delivered(), ["no such account"]);
}

#[tokio::test]
async fn an_action_whose_messages_have_gone_since_the_count_changes_nothing_and_says_so() {
    let billing = Receiver::start().await;
    let hub = Hub::run(&[billing.destination("billing", json!({"suspend": true}))]).await;
    let browser = browse(&hub.operators[0]).await;

    for (round, (start, confirm)) in
        [("Purge", "Delete 1 queued"), ("Cancel selected", "Cancel 1 waiting")].into_iter().enumerate()
    {
        hub.cli(&["purge", "billing", "--queue=all", "--yes"]).await.success();
        let counted = post_order(&hub, 1).await;
        browser.open("/destination?id=billing&queue=queue").await;
        assert!(!buttons(&browser).await.contains("Retry"), "a suspended destination is sent nothing");
        browser.click_at(Locator::Css(&format!("input[value^='{counted}']"))).await;
        browser.click(start).await;
        browser.wait_for(confirm).await;

        hub.cli(&["purge", "billing", "--queue=all", "--yes"]).await.success();
        post_order(&hub, 2).await;
        browser.click(confirm).await;

        browser.wait_for("No effect").await;
        assert_eq!(hub.destination("billing").await["queued"], 1, "round {round}");
    }
}

#[tokio::test]
async fn only_what_can_work_is_offered_and_a_running_replay_is_found_again() {
    let picky = Receiver::answering(|_| Reply::status(400)).await;
    let spec = |suspend| json!({"errorGiveup": 0, "suspend": suspend, "storage": {"queue": "6Mi"}, "include": [{"cel": "path == '/'"}]});
    let down = Receiver::stopped().destination("down", json!({"include": [{"cel": "path == '/orders'"}]}));
    let mut hub = Hub::run(&[picky.destination("picky", spec(false)), down.clone()]).await;
    for number in 1..=12 {
        hub.sender().post(noise(500_000)).await.accepted();
        hub.wait_for_queues("picky", [0, 0, number]).await;
    }
    post_order(&hub, 1).await;
    hub.apply(&[picky.destination("picky", spec(true)), down.clone()]).await;
    hub.wait_for_state("down", "Offline").await;
    let browser = browse(hub.main()).await;

    browser.open("/destination?id=down").await;
    browser.click("Probe now").await;
    browser.wait_for("Probe down now?").await;

    // The replay waits for room, since nothing leaves the queue.
    browser.open("/destination?id=picky&queue=dead").await;
    browser.click("Replay all").await;
    browser.click("Replay 12 dead letters").await;
    browser.wait_for("It is waiting for room").await;
    browser.open("/destination?id=picky&queue=dead").await;
    browser.wait_for("A replay is under way").await;
    assert!(!buttons(&browser).await.contains("Replay all"));
    browser.click("See its progress").await;
    browser.click("Stop").await;
    browser.wait_for("It was stopped on request").await;

    hub.write(&[down]).await;
    hub.wait_for_state("picky", "Draining").await;
    browser.open("/destination?id=picky&queue=dead").await;
    let offered = buttons(&browser).await;
    assert!(offered.contains("Purge") && !offered.contains("Replay") && !offered.contains("Resend"), "{offered}");
}

#[tokio::test]
async fn the_keyboard_keeps_its_link_and_reaches_the_button_from_the_first_row() {
    const TAB: &str = "\u{e004}";
    const SHIFT_TAB: &str = "\u{e008}\u{e004}";
    let billing = Receiver::answering(|_| Reply::status(500)).await;
    let ordered = json!({"errorRetry": "1h", "ordering": {}});
    let hub = Hub::run(&[billing.destination("billing", ordered)]).await;
    let blocking = post_order(&hub, 1).await;
    hub.sender().post_many(30, |number| number.to_string()).await;
    hub.wait_for_queues("billing", [0, 31, 0]).await;
    hub.cli(&["retry", "billing"]).await.success();
    billing.wait_for(2).await;
    let browser = browse(&hub.operators[0]).await;
    let focused = async || browser.run("return document.activeElement.textContent.trim()").await;
    let press_in_first_row = async |keys| {
        browser.client.find(Locator::Css("tbody input")).await.unwrap().send_keys(keys).await.unwrap();
    };

    browser.click("billing").await;
    browser.wait_for("Blocks its key").await;
    press_in_first_row(SHIFT_TAB).await;
    assert_eq!(focused().await, "Retry selected…");
    press_in_first_row(TAB).await;
    assert_eq!(focused().await, blocking);

    hub.cli(&["purge", "billing", "--queue=retry", "--yes"]).await.success();
    let next = post_order(&hub, 2).await;
    hub.wait_for_queues("billing", [0, 1, 0]).await;
    browser.open("/messages").await;
    browser.wait_for(&next).await;
    browser.client.find(Locator::LinkText(&next)).await.unwrap().send_keys(SHIFT_TAB).await.unwrap();
    browser.client.active_element().await.unwrap().send_keys(TAB).await.unwrap();
    assert_eq!(focused().await, next);
    // Sixty more messages push its row off the page.
    hub.sender().post_many(59, |number| number.to_string()).await;
    browser.wait_for(&post_order(&hub, 3).await).await;
    assert_eq!(focused().await, next);
}

//! Pinging, enabling and retrying one message, by clicking.

use fantoccini::Locator;
use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply};

use crate::support::{browse, post_order};

#[tokio::test]
async fn a_disabled_destination_is_pinged_and_enabled_and_one_of_its_messages_is_retried() {
    let receiver = Receiver::answering(|_| Reply::status(410).body("<b>closed</b>")).await;
    let hub = Hub::run(&[receiver.destination("billing", json!({"disableStatuses": [410]}))]).await;
    post_order(&hub, 1).await;
    let browser = browse(&hub.operators[0]).await;
    browser.wait_for("It is disabled").await;
    browser.click("billing").await;

    browser.click("Ping…").await;
    browser.wait_for("Ping billing?").await;
    browser.click_at(Locator::Id("confirm")).await;
    browser.wait_for("410 <b>closed</b>").await;

    receiver.answer_status(422);
    browser.click("Back to the destination").await;
    browser.click("Enable…").await;
    browser.click_at(Locator::Id("confirm")).await;
    browser.wait_for("Enabled billing").await;

    let second = post_order(&hub, 2).await;
    hub.wait_for_queues("billing", [0, 2, 0]).await;
    receiver.answer_status(200);
    browser.click("Back to the destination").await;
    browser.click_at(Locator::Css("nav.tabs a[href*='queue=retry']")).await;
    browser.click_at(Locator::Css(&format!("input[value^='{second}']"))).await;
    browser.click("Retry selected…").await;
    browser.click("Retry 1 rejected message").await;
    hub.wait_for_queues("billing", [0, 1, 0]).await;
    assert_eq!(receiver.delivered(), [r#"{"order":2}"#]);
}

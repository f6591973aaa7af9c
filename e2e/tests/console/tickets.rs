//! Answering "what became of my order?" by clicking.

use fantoccini::Locator;
use serde_json::json;
use waystation_e2e::{Hub, Receiver, assert_mentions, settings};

use crate::support::{browse, post_order, wait_for_history, with_bodies};

#[tokio::test]
async fn with_default_settings_a_ticket_leads_to_the_rule_and_to_what_was_not_kept() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({"include": [{"cel": "path == '/order'"}]}));
    let hub = Hub::run(std::slice::from_ref(&billing)).await;
    let unmatched = post_order(&hub, 1).await;
    let browser = browse(&hub.operators[0]).await;

    browser.click("Messages").await;
    browser.wait_for(&unmatched).await;
    assert_mentions(&browser.text().await, &["History keeps no fields", "It keeps no bodies"]);
    browser.click(&unmatched).await;
    browser.click("Try its route").await;
    browser.wait_for("0 of 1 destination would get it").await;
    assert_mentions(&browser.text().await, &["path == '/order' not met", "only this message's path and sender"]);

    browser.fill("request", "curl -X PUT http://hub/order -d '{}'").await;
    browser.click("Try it").await;
    browser.wait_for("The request would be refused with 405").await;
    assert!(!browser.text().await.contains("Gets it"));

    let added = receiver.destination("added", json!({}));
    hub.apply(&[with_bodies(), billing, added]).await;
    browser.open("/messages?field=order%3D1&until=now").await;
    browser.wait_for("1 message could not be searched").await;
    assert!(!browser.text().await.contains("No message matches"));
    browser.open(&format!("/message?id={unmatched}")).await;
    browser.wait_for("The message came before history kept bodies").await;
    browser.open(&format!("/message/body?id={unmatched}")).await;
    browser.wait_for("The hub no longer has this message's body").await;
    browser.open("/resend?destination=added").await;
    assert_eq!(browser.run("return document.querySelector('[name=missing]:checked').value").await, "true");
}

#[tokio::test]
async fn each_use_of_a_key_has_its_own_page_body_route_and_resend() {
    let billing = Receiver::start().await;
    let no_window = settings(json!({"history": {"bodies": true}, "ingest": {"idempotencyWindow": "0s"}}));
    let filter = json!({"exclude": [{"cel": "body.order == 9"}]});
    let hub = Hub::run(&[no_window, billing.destination("billing", filter)]).await;
    for (path, body) in [("/first", r#"{"order":1}"#), ("/second", r#"{"order":2}"#)] {
        hub.sender().post_to(path, &[("idempotency-key", "k")], body).await.accepted();
    }
    wait_for_history(&hub, "delivered", 2).await;
    let browser = browse(&hub.operators[0]).await;

    browser.click("Messages").await;
    browser.click_at(Locator::Css("tbody tr:first-child a.id")).await;
    browser.wait_for("\"order\": 2").await;
    assert_mentions(&browser.text().await, &["/second", "another message"]);
    browser.click("Try its route").await;
    browser.wait_for("body.order == 9 not met").await;
    browser.client.back().await.unwrap();
    browser.click("Resend").await;
    browser.click("Resend 1 message").await;
    assert_eq!(billing.wait_for(3).await[2].text(), r#"{"order":2}"#);

    browser.click("Messages").await;
    browser.fill("destination", "billing").await;
    browser.fill("path", "/first").await;
    browser.click("Resend these").await;
    browser.click("Count them").await;
    browser.wait_for("Resend 1 message to billing?").await;
    assert_mentions(&browser.text().await, &["/first"]);
}

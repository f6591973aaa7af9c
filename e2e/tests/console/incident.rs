//! Finding what is wrong and fixing it, by clicking.

use fantoccini::Locator;
use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, settings};

use crate::support::{browse, post_order, wait_for_history, with_bodies};

/// Submits the confirmation twice at once, as a double click can.
const CONFIRM_TWICE: &str = "const form = document.getElementById('confirm').form;
    const submit = () => fetch(form.action, {method: 'POST', body: new URLSearchParams(new FormData(form))});
    return Promise.all([submit(), submit()]).then((answers) => answers.map((answer) => answer.status));";

/// Gives the confirmation the second click of a double click that began on the last page.
const SECOND_CLICK_SUBMITS: &str =
    "const click = new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true});
    return import('/console.js').then(() => document.getElementById('confirm').dispatchEvent(click));";

#[tokio::test]
async fn an_incident_leads_from_the_overview_to_a_fixed_destination() {
    let billing = Receiver::answering(|_| Reply::status(422).body("no such account")).await;
    let hub = Hub::run(&[billing.destination("billing", json!({"errorGiveup": 0}))]).await;
    let browser = browse(&hub.operators[0]).await;
    browser.wait_for("Nothing needs attention").await;

    let first = post_order(&hub, 1).await;
    post_order(&hub, 2).await;
    browser.wait_for("It has 2 dead letters.").await;
    browser.click("See the dead letters").await;
    browser.wait_for("2 rejected").await;
    browser.wait_for("The receiver rejected a message").await;
    assert_mentions(
        &browser.text().await,
        &["The receiver rejected a message", "422 no such account", "Every message"],
    );

    // History keeps no bodies here, so this one is read from the dead letters.
    browser.click(&first).await;
    browser.wait_for("The hub gave up on it.").await;
    assert_mentions(
        &browser.text().await,
        &["Rejected", "422 no such account", "{\n  \"order\": 1\n}", "application/json"],
    );
    let download = "return fetch(document.querySelector('#download').href).then((answer) => answer.text())";
    assert_eq!(browser.run(download).await, r#"{"order":1}"#);

    billing.answer_status(200);
    browser.client.back().await.unwrap();
    browser.click("Replay all").await;
    browser.wait_for("Replay 2 dead letters to billing?").await;
    assert_eq!(billing.count(), 2, "counting sends nothing");
    browser.click("Replay 2 dead letters").await;
    browser.wait_for("Replayed 2 dead letters to billing").await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(billing.successes(), 2);

    browser.click("Overview").await;
    browser.wait_for("Nothing needs attention").await;
    assert_eq!(browser.errors().await, [""; 0]);
}

#[tokio::test]
async fn a_search_leads_to_a_resend_which_a_double_click_makes_once() {
    let billing = Receiver::start().await;
    let hub = Hub::run(&[with_bodies(), billing.destination("billing", json!({}))]).await;
    post_order(&hub, 1).await;
    let wanted = post_order(&hub, 2).await;
    wait_for_history(&hub, "delivered", 2).await;
    let browser = browse(&hub.operators[0]).await;

    browser.click("Messages").await;
    browser.fill("since", "yesterday-ish\n").await;
    browser.wait_for("Error").await;
    browser.fill("since", "1h").await;
    browser.fill("destination", "billing").await;
    browser.fill("field", "order=2\n").await;
    browser.wait_for("billing: delivered").await;
    assert!(!browser.text().await.contains("order=1"));

    browser.click("Resend these").await;
    browser.wait_for("Resend from history").await;
    browser.fill("since", "10:00\n").await;
    browser.wait_for("\"10:00\" is not a time").await;
    browser.client.back().await.unwrap();
    browser.fill("since", "1h").await;
    browser.click("Count them").await;
    browser.wait_for("Resend 1 message to billing?").await;
    assert_eq!(browser.run(CONFIRM_TWICE).await, json!([200, 200]));
    browser.click("Resend 1 message").await;
    browser.wait_for("Resent 1 message to billing").await;

    let resent = billing.wait_for(3).await.remove(2);
    assert_eq!((resent.id(), resent.header("waystation-resent")), (&*wanted, Some("true")));
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(billing.count(), 3);
    browser.open(&format!("/message?id={wanted}")).await;
    browser.wait_for("It was queued again from history.").await;
}

#[tokio::test]
async fn with_history_off_messages_are_still_shown_cancelled_retried_and_purged() {
    let billing = Receiver::answering(|_| Reply::status(500)).await;
    let hub =
        Hub::run(&[settings(json!({"history": {"retention": 0}})), billing.destination("billing", json!({}))]).await;
    let cancelled = post_order(&hub, 1).await;
    post_order(&hub, 2).await;
    hub.wait_for_queues("billing", [0, 2, 0]).await;
    let browser = browse(&hub.operators[0]).await;

    browser.open("/destination?id=billing&queue=retry").await;
    browser.click("Cancel selected").await;
    browser.wait_for("No message is selected").await;
    browser.client.back().await.unwrap();
    browser.click_at(Locator::Css(&format!("input[value^='{cancelled}']"))).await;
    browser.click("Cancel selected").await;
    browser.wait_for("Cancel 1 waiting message of billing?").await;
    assert_mentions(&browser.text().await, &[&cancelled]);
    browser.click("Cancel 1 waiting message").await;
    browser.wait_for("Cancelled 1 waiting message of billing").await;

    billing.answer_status(200);
    browser.click("Back to the destination").await;
    browser.click("Retry now").await;
    browser.click("Retry 1 rejected message").await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert_eq!(billing.delivered(), [r#"{"order":2}"#]);

    browser.open("/destination?id=billing&queue=dead").await;
    browser.click(&cancelled).await;
    browser.wait_for("Someone cancelled it.").await;
    assert_mentions(&browser.text().await, &["There is no timeline", "\"order\": 1"]);
    browser.client.back().await.unwrap();
    browser.click("Purge").await;
    browser.wait_for("It cannot be undone.").await;
    browser.click("Delete 1 dead letter").await;
    browser.wait_for("Deleted 1 dead letter of billing").await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
}

#[tokio::test]
async fn a_purge_is_not_confirmed_by_a_double_click_and_deletes_only_what_it_has_counted() {
    let billing = Receiver::start().await;
    let hub = Hub::run(&[billing.destination("billing", json!({"suspend": true}))]).await;
    post_order(&hub, 1).await;
    let browser = browse(&hub.operators[0]).await;
    browser.click("billing").await;
    browser.click("Purge").await;
    browser.wait_for("Delete 1 queued message of billing?").await;
    assert_eq!(browser.run(SECOND_CLICK_SUBMITS).await, false);

    post_order(&hub, 2).await;
    browser.click("Delete 1 queued message").await;
    browser.wait_for("Deleted 1 queued message of billing").await;
    hub.wait_for_queues("billing", [1, 0, 0]).await;
}

//! Pages that update by themselves.

use fantoccini::Locator;
use serde_json::json;
use waystation_e2e::{Hub, Process, Receiver, Reply, eventually};

use crate::support::{browse, console_command, post_order};

/// Selects the first message's id, and scrolls it to the top of the window.
const SELECT_AND_SCROLL: &str = "window.link = document.querySelector('tbody tr:nth-child(9) a');
    getSelection().selectAllChildren(link);
    link.scrollIntoView();
    return [link.textContent, Math.round(link.getBoundingClientRect().top)];";
const SELECTION_AND_POSITION: &str = "return [getSelection().toString(), Math.round(link.getBoundingClientRect().top)]";
/// The ids of the messages that are ticked.
const TICKED: &str = "return [...document.querySelectorAll('input:checked')].map((box) => box.value.split(' ')[0])";

#[tokio::test]
async fn the_tail_keeps_typing_selection_and_scroll_and_outlasts_the_operator() {
    let billing = Receiver::start().await;
    let mut hub = Hub::separate(&[billing.destination("billing", json!({}))]).await;
    let mut console = Process::spawn("console", console_command(&hub, &["--no-open"]));
    let browser = browse(&console).await;
    browser.click("Messages").await;
    browser.wait_for("History has no messages yet").await;

    browser.fill("path", "/half-typed").await;
    hub.sender().post_many(39, |number| number.to_string()).await;
    browser.wait_for(&post_order(&hub, 1).await).await;
    let typing = browser.run("return [document.activeElement.name, document.activeElement.value]").await;
    assert_eq!(typing, json!(["path", "/half-typed"]));

    // A search that runs out of time lists only the newest messages.
    let rows = "return document.querySelectorAll('tbody tr').length";
    eventually("every message is listed", async || browser.run(rows).await.as_u64() >= Some(40)).await;
    let before = browser.run(SELECT_AND_SCROLL).await;
    let newest = post_order(&hub, 2).await;
    browser.wait_for(&newest).await;
    let after = browser.run(SELECTION_AND_POSITION).await;
    assert_eq!(after[0], before[0]);
    assert!(after[1].as_i64().unwrap().abs_diff(before[1].as_i64().unwrap()) <= 1, "{before} became {after}");

    hub.main().kill();
    browser.wait_for("The hub cannot be reached").await;
    assert!(browser.text().await.contains(&newest), "what was last seen stays");
    hub.main().restart();
    browser.wait_for(&post_order(&hub, 3).await).await;
    eventually("the notice is gone", async || !browser.text().await.contains("cannot be reached")).await;

    assert!(console.stop().await.success());
    browser.wait_for("The console does not answer").await;
    assert_eq!(browser.errors().await, [""; 0]);
}

#[tokio::test]
async fn a_tick_stays_on_its_message_through_a_retry_and_never_moves_to_another() {
    let billing = Receiver::answering(|_| Reply::status(500).body("first answer")).await;
    let hub = Hub::run(&[billing.destination("billing", json!({}))]).await;
    post_order(&hub, 1).await;
    post_order(&hub, 2).await;
    hub.wait_for_queues("billing", [0, 2, 0]).await;
    let browser = browse(&hub.operators[0]).await;
    browser.open("/destination?id=billing&queue=retry").await;
    browser.click_at(Locator::Css("tbody input")).await;
    let ticked = browser.run(TICKED).await;
    assert_eq!(ticked.as_array().unwrap().len(), 1);

    billing.answer(|_| Reply::status(500).body("second answer"));
    hub.cli(&["retry", "billing"]).await.success();
    eventually("both rows have changed", async || !browser.text().await.contains("first answer")).await;
    assert_eq!(browser.run(TICKED).await, ticked);

    browser.click("Cancel selected").await;
    browser.click("Cancel 1 waiting message").await;
    browser.wait_for("Cancelled 1 waiting message").await;
    browser.run("history.go(-2)").await;
    browser.wait_for("second answer").await;
    let still_ticked = browser.run(TICKED).await;
    assert!(still_ticked == json!([]) || still_ticked == ticked, "{still_ticked}");
}

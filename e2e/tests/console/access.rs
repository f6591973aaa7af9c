//! Who can read and drive the console.

use serde_json::json;
use waystation_e2e::{Hub, Process, Receiver, Reply, assert_mentions, http_client};

use crate::support::{address_of, browse, console_command, origin_of, post_order};

async fn hub_with_one_queued(receiver: &Receiver) -> Hub {
    let hub = Hub::run(&[receiver.destination("billing", json!({"suspend": true}))]).await;
    post_order(&hub, 1).await;
    hub
}

#[tokio::test]
async fn a_page_on_another_port_can_neither_read_nor_act() {
    let other = Receiver::answering(|_| Reply::ok().header("content-type", "text/html").body("<p>Another page")).await;
    let hub = hub_with_one_queued(&other).await;
    let address = address_of(&hub.operators[0]).await;
    let console = origin_of(&address);
    let browser = browse(&hub.operators[0]).await;
    assert_eq!(browser.client.current_url().await.unwrap().as_str(), format!("{console}/"), "the token is gone");
    browser.open("/destination?id=billing").await;
    browser.click("Purge").await;
    browser.wait_for("Delete 1 queued message of billing?").await;
    // The other page is given what it could not guess: the address of a purge that waits to be confirmed.
    let pending = browser.client.current_url().await.unwrap();

    browser.open(&other.url()).await;
    let read = format!(
        "return fetch('{console}/', {{credentials: 'include'}}).then((answer) => answer.text(), () => 'refused')"
    );
    assert_eq!(browser.run(&read).await, "refused");
    let frame = format!(
        "const frame = document.createElement('iframe'); frame.src = '{console}/'; document.body.append(frame);
         return new Promise((resolve) => frame.onload = () => resolve(true))"
    );
    browser.run(&frame).await;
    browser.client.enter_frame(0).await.unwrap();
    assert!(!browser.text().await.contains("billing"));
    browser.client.enter_parent_frame().await.unwrap();
    let form = format!(
        "document.body.innerHTML =
            '<form method=post action={pending}/confirm><input name=starts value=0><button>Go</button></form>'"
    );
    browser.run(&form).await;
    browser.click("Go").await;
    browser.wait_for("Other pages may not use the console.").await;

    assert_eq!(hub.destination("billing").await["queued"], 1);
    browser.open(pending.as_str()).await;
    browser.wait_for("Delete 1 queued message of billing?").await;
    let again = http_client().get(&address).send().await.unwrap();
    assert_eq!(again.status(), 401, "the address has been used");
    assert!(!again.text().await.unwrap().contains("billing"));
    assert_ne!(address_of(&hub.operators[0]).await, address);
}

#[tokio::test]
async fn a_read_only_console_offers_and_serves_no_action() {
    let receiver = Receiver::start().await;
    let hub = hub_with_one_queued(&receiver).await;
    let console = Process::spawn("console", console_command(&hub, &["--no-open", "--read-only"]));
    let browser = browse(&console).await;

    browser.click("billing").await;
    browser.wait_for("/orders").await;
    assert_mentions(&browser.text().await, &["Read-only", "Suspended"]);
    browser.set_width(360).await;
    assert_eq!(browser.run("return document.documentElement.scrollWidth <= innerWidth").await, true);
    assert_eq!(
        browser
            .run("return document.querySelectorAll('form[method=post], [formaction], [href^=\"/resend\"]').length")
            .await,
        0
    );
    let purge = "const body = new URLSearchParams('kind=purge&destination=billing&queue=queue');
        return fetch('/actions', {method: 'POST', body}).then((answer) => answer.status)";
    assert_eq!(browser.run(purge).await, 404);
}

//! What senders and receivers write stays text, and no page outgrows a phone.

use serde_json::json;
use waystation_e2e::{Browser, Hub, Receiver, Reply, assert_mentions};

use crate::support::{browse, wait_for_history, with_bodies};

/// Markup that would add an element, from inside text or from inside an attribute.
fn markup(name: &str) -> String {
    format!("\"'><mark>{name}</mark>")
}

/// Checks that the page shows these texts, has no element from them, and needs no scrolling sideways.
async fn assert_inert(browser: &Browser, texts: &[&str]) {
    for text in texts {
        browser.wait_for(text).await;
    }
    let page = browser.client.current_url().await.unwrap();
    assert_eq!(browser.run("return document.querySelectorAll('mark').length").await, 0, "{page}");
    assert_eq!(browser.run("return document.documentElement.scrollWidth <= innerWidth").await, true, "{page}");
}

#[tokio::test]
async fn markup_in_a_body_a_header_a_path_an_id_or_an_answer_stays_text_on_every_page() {
    let [id, answer, header, body, field] = ["id", "answer", "header", "body", "field"].map(markup);
    let reply = answer.clone();
    let receiver = Receiver::answering(move |_| Reply::status(400).body(reply.clone())).await;
    let spec = json!({"id": id, "errorGiveup": 0, "request": {"json": {"echo": "${body.note}"}}});
    let hub = Hub::run(&[with_bodies(), receiver.destination("odd", spec)]).await;
    // A path cannot have angle brackets, but it can have what would be decoded into them.
    let path = "/\"'&lt;mark&gt;%3Cmark%3E";
    let json = json!({"order": field, "note": body}).to_string();
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: hub\r\nX-Note: {header}\r\nContent-Length: {}\r\n\r\n{json}",
        json.len()
    );
    let message = hub.sender().raw(request).await.id();
    wait_for_history(&hub, "dead", 1).await;
    let browser = browse(&hub.operators[0]).await;
    browser.set_width(360).await;

    assert_inert(&browser, &[&id, &answer]).await;
    browser.click("See the dead letters").await;
    assert_inert(&browser, &[&id, &answer, path]).await;
    browser.click(&message).await;
    assert_inert(&browser, &[&id, &answer, path, &header, &field, "<mark>body</mark>"]).await;
    browser.click("Replay").await;
    assert_inert(&browser, &[&format!("Replay 1 dead letter to {id}?")]).await;
    browser.click("Messages").await;
    assert_inert(&browser, &[&id, path, &field]).await;
    browser.fill("destination", &format!("{id}\n")).await;
    // Only the page that Enter leads to has this link.
    browser.wait_for("Clear").await;
    browser.click("Resend these").await;
    assert_inert(&browser, &["Resend from history"]).await;

    browser.click("Try a route").await;
    browser.fill("request", &format!("POST /a\nX-Note: {header}\n\n{{\"note\": \"</textarea><mark>\"}}")).await;
    browser.click("Try it").await;
    assert_inert(&browser, &["1 of 1 destination would get it", &id, &header, "\"echo\": \"</textarea><mark>\""]).await;
    assert_eq!(receiver.count(), 1, "trying a route sends nothing");
    browser.open("/destination?id=%3Cmark%3Eunknown").await;
    assert_inert(&browser, &["No destination has the id \"<mark>unknown\""]).await;
    assert_eq!(browser.errors().await, [""; 0]);

    let inline = "const script = document.createElement('script'); script.textContent = 'window.ran = true';
        document.body.append(script); return window.ran === true";
    assert_eq!(browser.run(inline).await, false);
    assert_mentions(&browser.errors().await.concat(), &["Content Security Policy"]);
}

#[tokio::test]
async fn a_binary_or_huge_body_is_shown_in_part_and_downloaded_whole() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[with_bodies(), receiver.destination("archive", json!({}))]).await;
    let binary = hub.sender().post(vec![0xff_u8; 1000]).await.id();
    let huge = hub.sender().post_with(&[("content-type", "text/html")], "<mark>".repeat(100_000)).await.id();
    wait_for_history(&hub, "delivered", 2).await;
    let browser = browse(&hub.operators[0]).await;
    let download = "return fetch(document.querySelector('#download').href).then(async (answer) =>
        [answer.headers.get('content-type'), answer.headers.get('content-disposition'), (await answer.blob()).size])";

    for (id, shown, size) in [(binary, "ff ff ff", 1000), (huge, "Only the start is shown", 600_000)] {
        browser.open(&format!("/message?id={id}")).await;
        assert_inert(&browser, &[shown]).await;
        assert!(browser.text().await.len() < 70_000);
        let file = format!("attachment; filename=\"{id}.bin\"");
        assert_eq!(browser.run(download).await, json!(["application/octet-stream", file, size]));
    }
}

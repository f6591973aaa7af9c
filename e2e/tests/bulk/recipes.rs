//! The recipes whose receivers no package has. Each stand-in keeps to what its receiver's documentation says.

use serde_json::{Value, json};
use waystation_e2e::{Received, Receiver, Reply, assert_mentions, eventually, repository};

use crate::support::{dead_letters, lines_of, post_lines, run_recipe, text_of};

fn json_of(request: &Received) -> Value {
    assert_eq!(request.header_values("content-type"), ["application/json"]);
    serde_json::from_str(&text_of(request)).unwrap()
}

#[tokio::test]
async fn loki_gets_each_line_with_a_time_in_nanoseconds_once_it_is_no_longer_blocked() {
    let loki = Receiver::answering(|_| Reply::status(260).body("ingestion blocked")).await;
    let hub = run_recipe("loki", "http://loki.example:3100", &loki.url(), json!({})).await;
    post_lines(&hub, ["a \"b\"", "same", "same"]).await;
    loki.wait_for(1).await;
    loki.answer_status(204);

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 3).await;
    assert_eq!(hub.metrics().await.count("delivery_attempts_total", &[("result", "error")]), 0);
    let mut lines = Vec::new();
    for request in loki.requests_where(|request| request.status == Some(204)) {
        for stream in json_of(&request)["streams"].as_array().unwrap() {
            let [time, line] = [0, 1].map(|position| stream["values"][0][position].as_str().unwrap().to_owned());
            assert!(time.len() == 19 && time.parse::<u64>().is_ok(), "{time}");
            lines.push(line);
        }
    }
    lines.sort();
    lines.dedup();
    let messages =
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].clone()));
    assert_eq!(messages, ["a \"b\"", "same", "same"]);
}

#[tokio::test]
async fn splunk_gets_every_event_but_the_blank_one() {
    let splunk = Receiver::answering(|request| match lines_of(request).iter().position(|line| line["event"] == "") {
        _ if request.header("authorization") != Some("Splunk replace-me") => Reply::status(401),
        Some(bad) => Reply::status(400)
            .body(json!({"text": "Event field cannot be blank", "invalid-event-number": bad}).to_string()),
        None => Reply::ok().body(r#"{"text":"Success","code":0}"#),
    })
    .await;
    let hub = run_recipe("splunk", "https://splunk.example:8088", &splunk.url(), json!({})).await;

    post_lines(&hub, (0..20).map(|n| if n == 7 { json!("") } else { json!({"n": n}) })).await;

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 19).await;
    hub.wait_for_queues("splunk", [0, 0, 1]).await;
    assert_mentions(&dead_letters(&hub, "splunk").await, &["cannot be blank"]);
    let taken = Vec::from_iter(splunk.requests_where(Received::succeeded).iter().flat_map(lines_of));
    assert_eq!(taken.len(), 19);
    assert!(taken.iter().all(|event| event["time"].is_u64() && event["fields"]["message_id"].is_string()));
}

#[tokio::test]
async fn datadog_gets_arrays_within_its_limits() {
    let datadog = Receiver::answering(|request| {
        let is_too_large = json_of(request).as_array().unwrap().len() > 1000 || text_of(request).len() > 5_000_000;
        let is_known = request.header("dd-api-key") == Some("replace-me");
        Reply::status(if is_too_large {
            413
        } else if is_known {
            202
        } else {
            403
        })
    })
    .await;
    let hub = run_recipe("datadog", "https://http-intake.logs.datadog.example", &datadog.url(), json!({})).await;

    post_lines(&hub, (0..2500).map(|n| json!({"message": n.to_string(), "service": "shop"}))).await;

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 2500).await;
    assert!(datadog.requests().iter().all(Received::succeeded));
    assert_eq!(
        datadog.requests().iter().map(|request| json_of(request).as_array().unwrap().len()).sum::<usize>(),
        2500
    );
}

#[tokio::test]
async fn slacks_200_is_a_success_only_with_ok() {
    let slack = Receiver::answering(|_| Reply::ok().body(r#"{"ok":false,"error":"not_in_channel"}"#)).await;
    let hub = run_recipe("slack-api", "https://slack.example", &slack.url(), json!({})).await;

    hub.sender().post_to("/whole", &[], r#"{"summary": "disk > 90% & rising"}"#).await.accepted();

    let status = hub
        .wait_for("slack-api", "has failed", |status| status["retrying"] == 1 && status["lastFailure"].is_object())
        .await;
    assert_mentions(&status["lastFailure"].to_string(), &["successWhen is false", "not_in_channel"]);
    assert_eq!(slack.requests()[0].text(), "channel=C0123456789&text=disk+%3E+90%25+%26+rising");
    slack.answer(|_| Reply::ok().gzipped(r#"{"ok":true}"#));
    eventually("the retry is taken", async || hub.cli(&["retry", "slack-api"]).await.succeeded()).await;
    hub.wait_for_queues("slack-api", [0, 0, 0]).await;
}

#[tokio::test]
async fn the_data_hubs_soap_message_becomes_a_json_event() {
    let receiver = Receiver::start().await;
    let hub = run_recipe("soap-to-json", "https://events.example", &receiver.url(), json!({})).await;
    let soap = std::fs::read(repository().join("e2e/fixtures/message.soap.xml")).unwrap();

    hub.sender().post_to("/whole", &[("content-type", "text/xml; charset=utf-8")], soap).await.accepted();

    assert_eq!(
        json_of(&receiver.wait_for(1).await[0]),
        json!({"id": "77777777-7777-4777-8777-777777777777", "company": "c0ffee00-aaaa-4bbb-8ccc-ddddeeeeffff", "application": "0a11ce00-1111-4222-8333-444455556666", "companyName": "Søndergaard & Co"})
    );
}

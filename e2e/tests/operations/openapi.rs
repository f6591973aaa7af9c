//! The OpenAPI descriptions are valid, are in the docs, and say what a real hub does.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use waystation_e2e::{Answer, Hub, Sender, cli, output_with_input, repository, settings};

use crate::support::{rejecting, to};

/// The description that the binary prints, which the docs must have too.
async fn description(api: &str) -> Value {
    let printed = cli(["openapi", api]).await.success();
    let file = format!("docs/reference/openapi/{api}.json");
    let kept = std::fs::read_to_string(repository().join(&file)).unwrap();
    assert!(printed.stdout == kept, "run `waystation openapi {api} > {file}`");
    printed.json()
}

fn exchange(path: &str, method: &str, request: &Value, answer: &Answer) -> Value {
    let body = serde_json::from_slice::<Value>(&answer.body).ok();
    let content_type = answer.header("content-type");
    json!({"path": path, "method": method, "request": request, "status": answer.status, "contentType": content_type, "answer": body})
}

async fn check(description: Value, exchanges: Vec<Value>) {
    let mut command = Command::new(repository().join(".tools/python/bin/python"));
    command.arg(repository().join("e2e/clients/check_openapi.py"));
    let input = json!({"description": description, "exchanges": exchanges}).to_string();
    output_with_input(command, input.as_bytes()).await.success();
}

#[tokio::test]
async fn every_route_and_every_answer_of_ingest_is_as_described() {
    let receiver = rejecting().await;
    let kept = settings(json!({"history": {"bodies": true}, "ingest": {"maxBodySize": "1Ki"}}));
    let hub = Hub::run(&[kept, to("billing", &receiver, json!({"errorRetry": "1h"}))]).await;
    let key = [("idempotency-key", "k")];
    let answers = [
        hub.sender().post_with(&key, "first").await,
        hub.sender().post_with(&key, "again").await,
        hub.sender().post("").await,
        hub.sender().post(vec![b'x'; 2000]).await,
        hub.sender().request(Method::PUT, "/", &[], "m").await.unwrap(),
    ];
    assert_eq!(answers.each_ref().map(|answer| answer.status), [202, 202, 202, 413, 405]);
    let posts = answers.iter().map(|answer| exchange("/{path}", "post", &Value::Null, answer));
    check(description("ingest").await, posts.collect()).await;

    hub.wait_for_queues("billing", [0, 1, 0]).await;
    let id = answers[0].id();
    let description = description("admin").await;
    let admin = Sender::new(hub.operators[0].admin_address.unwrap());
    let mut exchanges = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = match operation["operationId"].as_str().unwrap() {
                "Explain" | "Search" | "Ping" => json!({}),
                "RetryMessages" | "Replay" | "Resend" | "Cancel" => json!({"messages": [id], "dryRun": true}),
                "Purge" => json!({"queues": ["retry"], "dryRun": true}),
                _ => Value::Null,
            };
            let is_restore = path.ends_with("/restore");
            let query = if is_restore { format!("?file={}&source=billing", "0".repeat(32)) } else { String::new() };
            let body = if method == "post" && !is_restore { request.to_string() } else { String::new() };
            let headers = [("waystation-admin", "1"), ("content-type", "application/json")];
            // The second call names a destination that the hub does not have.
            for destination in ["billing", "nobody"] {
                let target = path.replace("{id}", destination).replace("{message}", &id) + &query;
                let answer = admin
                    .request(method.to_uppercase().parse().unwrap(), &target, &headers, body.clone())
                    .await
                    .unwrap();
                assert!(answer.status == 200 || target.contains("nobody"), "{method} {target}: {:?}", answer.body);
                exchanges.push(exchange(path, method, &request, &answer));
            }
        }
    }
    check(description, exchanges).await;
}

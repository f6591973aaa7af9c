//! Each sender's own path, methods, idempotency key and answer, and what becomes of its token.

use http::Method;
use serde_json::{Value, json};
use waystation_e2e::{
    Hub, Output, Receiver, assert_mentions, cli, merge, released_waystation, secret, settings, to_yaml,
};

use crate::support::{assert_delivered, recipes, secret_of, start};

fn open(name: &str, fields: Value) -> Value {
    merge(json!({"name": name, "scheme": "None", "path": format!("/{name}")}), fields)
}

/// Whether any of the files in which the hub keeps its data has this text.
async fn is_stored(hub: &Hub, text: &str) -> bool {
    let mut search = std::process::Command::new("grep");
    search.args(["-rlF", text]).arg(hub.folder().join("data"));
    !waystation_e2e::output(search).await.stdout.is_empty()
}

/// Runs a command that reads manifests.
async fn offline(manifests: &[Value], arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    std::fs::write(&file, to_yaml(manifests)).unwrap();
    cli([arguments, &["-f", file.to_str().unwrap()]].concat()).await
}

#[tokio::test]
async fn one_senders_key_does_not_make_anothers_update_a_duplicate() {
    let senders = [open("events", json!({"idempotencyKey": [{"json": "/id"}]})), open("items", json!({}))];
    let (hub, receiver) = start(vec![settings(json!({"ingest": {"senders": senders}}))]).await;

    for path in ["/events", "/events", "/items", "/items"] {
        hub.sender().post_to(path, &[], r#"{"id": 7}"#).await.accepted();
    }

    assert_delivered(&hub, &receiver, &["events", "items", "items"]).await;
}

#[tokio::test]
async fn a_sender_of_the_previous_release_keeps_its_answer_and_its_ids() {
    let sender = json!({"name": "shop", "scheme": "Bearer", "secretRefs": [{"name": "shop", "key": "value"}]});
    let manifests = [
        settings(json!({"ingest": {"senders": [sender], "idempotencyKey": [{"json": "/id"}]}})),
        secret("shop", "token"),
        Receiver::stopped().destination("all", json!({})),
    ];
    let (old, new) = tokio::join!(Hub::builder().binary(released_waystation()).start(&manifests), Hub::run(&manifests));
    let post = async |hub: &Hub| {
        hub.sender().post_to("/a/%2e%2ex//b", &[("Authorization", "Bearer token")], r#"{"id": 7}"#).await.accepted()
    };

    assert_eq!(post(&old).await, post(&new).await);
}

#[tokio::test]
async fn no_spelling_of_a_path_leads_from_an_open_sender_to_another() {
    let (hub, receiver) = start(recipes(&["otel", "stripe"])).await;
    let post = async |path: &str| {
        hub.sender().raw(format!("POST {path} HTTP/1.1\r\nHost: hub\r\nContent-Length: 1\r\n\r\nm")).await
    };

    for path in ["/otel/../stripe", "/otel/%2E%2e/stripe", "/otel/..%2fstripe", "/stripe/../otel", "/%6ftel", "//otel"]
    {
        post(path).await.refused(400);
    }
    for path in ["/", "/otelx", "/stripe", "/stripe?/otel", "/stripe/otel"] {
        post(path).await.refused(401);
    }
    assert_eq!(post("/otel/v1/logs").await.status, 200);

    assert_delivered(&hub, &receiver, &["otel"]).await;
}

#[tokio::test]
async fn a_token_goes_no_further_and_a_method_outlasts_a_hold() {
    let mut manifests = recipes(&["gitlab", "tool"]);
    manifests[0]["spec"]["dispatchFromEndpoint"] = json!(false);
    let receiver = Receiver::start().await;
    let spec =
        json!({"include": [{"cel": "method == 'DELETE'"}], "request": {"method": "${method}", "forwardPath": true}});
    manifests.push(receiver.destination("all", spec));
    let hub = Hub::run(&manifests).await;
    let target = format!("/tool/7?a=%20&token={}&b", secret_of("tool"));
    let gitlab = secret_of("gitlab");
    let headers = [("X-Original-URI", target.as_str()), ("X-Gitlab-Token", &gitlab)];
    let send = async |method| hub.sender().request(method, &target, &headers, "").await.unwrap();

    assert_eq!(send(Method::PATCH).await.header("allow"), Some("POST, PUT, DELETE"));
    hub.sender().post_to(&target.replace("00&", "0&"), &[], "m").await.refused(401);
    assert_eq!(send(Method::DELETE).await.accepted()["held"], true);
    manifests[0]["spec"]["dispatchFromEndpoint"] = json!(true);
    hub.write(&manifests).await;

    let request = receiver.wait_for(1).await.remove(0);
    assert_eq!((request.method.as_str(), request.target.as_str()), ("DELETE", "/all/tool/7?a=%20&b"));
    assert!(!format!("{:?}{}", request.headers, hub.logs()).contains("SECRET0"), "{:?}", request.headers);
    assert!(!is_stored(&hub, "SECRET0").await);
}

#[tokio::test]
async fn a_token_stays_out_of_history_and_of_what_is_resent() {
    let mut manifests = recipes(&["gitlab", "tool"]);
    let fields =
        json!({"query": {"query": "token"}, "header": {"header": "X-Gitlab-Token"}, "page": {"query": "page"}});
    manifests[0]["spec"]["history"] = json!({"size": "64Mi", "bodies": true, "fields": fields});
    let receiver = Receiver::start().await;
    manifests.push(receiver.destination("all", json!({"request": {"forwardPath": true}})));
    let hub = Hub::run(&manifests).await;
    let gitlab = secret_of("gitlab");
    let in_header = [("X-Gitlab-Token", gitlab.as_str()), ("X-Kept", "KEPT-HEADER")];
    let target = format!("/tool?token={}&page=KEPT-QUERY", secret_of("tool"));
    let by_header = hub.sender().post_to("/gitlab", &in_header, "m").await.json();
    let by_query = hub.sender().post_to(&target, &[("Referer", &target)], "m").await.json();

    for (receipt, kept) in [(by_header, "/gitlab"), (by_query, "KEPT-QUERY")] {
        let story = hub.cli(&["history", receipt["id"].as_str().unwrap(), "-o", "json"]).await.success().stdout;
        assert!(story.contains(kept) && !story.contains("SECRET0"), "{story}");
    }
    receiver.wait_for(2).await;
    hub.cli(&["resend", "all", "--all"]).await.success();
    for request in receiver.wait_for(4).await {
        let head = format!("{} {:?}", request.target, request.headers);
        assert!(head.contains("KEPT-") && !head.contains("SECRET0"), "{head}");
    }
    assert!(!hub.logs().contains("SECRET0"));
    assert!(is_stored(&hub, "KEPT-QUERY").await, "the search can see what is stored");
    assert!(!is_stored(&hub, "SECRET0").await);
}

#[tokio::test]
async fn the_hubs_answer_serves_every_sender_that_has_none() {
    let response = json!({"status": 200, "contentType": "text/xml", "body": "<Response/>"});
    let senders = [open("plain", json!({})), open("quiet", json!({"response": {"status": 204}}))];
    let (hub, _receiver) = start(vec![settings(json!({"ingest": {"response": response, "senders": senders}}))]).await;

    let plain = hub.sender().post_to("/plain", &[], "m").await;
    let quiet = hub.sender().post_to("/quiet", &[], "m").await;

    assert_eq!(
        (plain.status, plain.header("content-type"), &plain.body[..]),
        (200, Some("text/xml"), &b"<Response/>"[..])
    );
    assert_eq!((quiet.status, quiet.body.len()), (204, 0));
}

#[tokio::test]
async fn check_and_explain_know_the_senders() {
    let overlapping =
        settings(json!({"ingest": {"senders": [open("a", json!({})), open("b", json!({"path": "/a/b"}))]}}));
    let complaint = offline(&[overlapping], &["check"]).await.failure().text();
    assert_mentions(&complaint, &["spec.ingest.senders[1].path: /a/b overlaps /a of the sender a"]);

    let only_tool = Receiver::stopped().destination("all", json!({"include": [{"cel": "sender == 'tool'"}]}));
    let manifests = [recipes(&["gitlab", "tool"]), vec![only_tool]].concat();
    let explain =
        async |arguments: &[&str]| offline(&manifests, &[&["explain"], arguments].concat()).await.success().stdout;
    let printed = explain(&["--path=/tool?token=SECRET&a=1", "--method=PUT", "-H", "Idempotency-Key: k1"]).await;
    assert_mentions(&printed, &["the sender is tool", "would get 202", "key is \"k1\"", "waystation-path: /tool?a=1"]);
    assert!(!printed.contains("SECRET"), "{printed}");
    assert_mentions(&explain(&["--path=/gitlab", "--method=PUT"]).await, &["refused with 405"]);
    assert_mentions(&explain(&["--path=/gitlab", "--sender=tool"]).await, &["refused with 401"]);
    assert_mentions(&explain(&["--path=/tool/../gitlab"]).await, &["refused with 400"]);
    let without_proof = explain(&["--path=/tool"]).await;
    assert!(without_proof.starts_with("outcome:     the request would be refused with 401"), "{without_proof}");
    assert!(!without_proof.contains("would get") && !without_proof.contains("GETS IT"), "{without_proof}");
}

//! No credential shows anywhere, whatever fails.

use std::fs;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use waystation_e2e::{Authority, Hub, Kubernetes, Receiver, Reply, cli, merge, to_yaml};

use crate::support::{bearer, reference, secret, sender, senders, to};

const MARKER: &str = "m4rk3rOfASecretValue";

/// The marker as text, as `Debug` prints bytes, in hexadecimal, and in base64 at each alignment.
fn disguises() -> Vec<String> {
    let whole_groups = |skip: usize| BASE64_STANDARD.encode(&MARKER[skip..skip + 15]);
    let numbers = format!("{:?}", MARKER.as_bytes()).replace(['[', ']'], "");
    let plain = [MARKER.to_owned(), numbers.replace(' ', ""), numbers, hex::encode(MARKER)];
    plain.into_iter().chain((0..3).map(whole_groups)).collect()
}

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    for disguise in disguises() {
        let line = text.lines().find(|line| line.contains(&disguise));
        assert!(line.is_none(), "{place} shows {disguise}: {:.1500}", line.unwrap_or_default());
    }
}

/// A file's bytes, and then whatever is compressed inside it, as the published config and larger messages are.
fn text_of_file(path: &Path) -> String {
    let mut bytes = fs::read(path).unwrap_or_default();
    let mut inflated = Vec::new();
    for start in (0..bytes.len()).filter(|start| bytes[*start..].starts_with(&[0x1f, 0x8b, 0x08])) {
        let _ = GzDecoder::new(&bytes[start..]).read_to_end(&mut inflated);
    }
    // A compressed record has ten bytes before its zstd frame.
    for start in (10..bytes.len()).filter(|start| bytes[*start..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd])) {
        inflated.extend(waystation_message::compressed::inflate(bytes[start - 10..].to_vec().into()));
    }
    bytes.extend(inflated);
    String::from_utf8_lossy(&bytes).into_owned()
}

fn text_of_files(folder: &Path) -> String {
    let read = |path: &Path| if path.is_dir() { text_of_files(path) } else { text_of_file(path) };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| read(&entry.path())).collect()
}

fn marked_url(receiver: &Receiver) -> Value {
    json!({"url": receiver.url().replace("://", &format!("://hub:{MARKER}@")) + &format!("/in?token={MARKER}")})
}

#[tokio::test]
async fn a_marker_in_tokens_passwords_and_queries_shows_nowhere_when_deliveries_fail_at_trace_level() {
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    // Like many a real error page, this one repeats the request's target and headers.
    let echoing = Receiver::answering(|request| {
        let credentials = ["authorization", "x-api-key"].map(|name| request.header(name).unwrap_or_default());
        Reply::status(500).body(format!("refused {} with {credentials:?}", request.target))
    })
    .await;
    let redirecting =
        Receiver::answering(|request| Reply::status(302).header("Location", &format!("/moved{}", request.target)))
            .await;
    let down = Receiver::stopped();
    let hanging = Receiver::answering(|_| Reply::hang()).await;
    let untrusted = Receiver::start_tls(&Authority::generate().issue_for_loopback(), None).await;
    let rejected = [
        ("url", &echoing, marked_url(&echoing)),
        ("bearer", &echoing, bearer("token")),
        ("basic", &echoing, json!({"auth": {"basic": {"username": "hub", "secretRef": reference("token")}}})),
        ("header", &echoing, json!({"auth": {"header": {"name": "X-Api-Key", "secretRef": reference("token")}}})),
        ("signed", &echoing, json!({"signing": {"secretRefs": [reference("token")]}})),
        ("redirected", &redirecting, marked_url(&redirecting)),
    ];
    let offline = [("down", &down), ("hanging", &hanging), ("untrusted", &untrusted)];
    let mut manifests = vec![senders(&[sender("shop", "Bearer", &["token"])]), secret("token", MARKER)];
    manifests.extend(rejected.iter().map(|(id, at, spec)| to(id, at, merge(json!({"errorGiveup": 0}), spec.clone()))));
    manifests.extend(offline.map(|(id, at)| to(id, at, merge(json!({"timeout": "1s"}), marked_url(at)))));
    let builder = Hub::builder().kubernetes(&kubernetes, &namespace).flags("all", &["--log-level=trace"]);
    let mut hub = builder.flags("dispatcher", &["--delivery-log"]).start(&manifests).await;

    let right = format!("Bearer {MARKER}");
    let wrong = format!("Bearer {MARKER}-not");
    let id = hub.sender().post_with(&[("Authorization", &right), ("Cookie", MARKER)], "plain-body").await.id();
    let refusal = hub.sender().post_with(&[("Authorization", &wrong)], "plain-body").await.refused(401);
    assert_clean("a refusal", &refusal.to_string());

    for (name, ..) in rejected {
        hub.wait_for_queues(name, [0, 0, 1]).await;
        for args in [&["messages", name, "--queue", "dead", "-o", "json"][..], &["show", name, &id]] {
            assert_clean(&args.join(" "), &hub.cli(args).await.success().text());
        }
    }
    for (name, _) in offline {
        let is_offline = |resource: &Value| resource["status"]["state"] == "Offline";
        kubernetes.wait_for(&namespace, &format!("destination/{name}"), "is offline", is_offline).await;
    }
    assert!(echoing.requests().iter().any(|request| request.target.contains(MARKER)));
    assert_clean("status", &(hub.status().await.to_string() + &hub.cli(&["status"]).await.text()));
    assert_clean("the metrics", &hub.metrics().await.text);
    assert_clean("the Events", &kubernetes.get(&namespace, "events").await.to_string());
    for resource in kubernetes.get(&namespace, "destinations,dispatchsettings").await["items"].as_array().unwrap() {
        assert_clean("a resource's status", &resource["status"].to_string());
    }
    assert_clean("a log", &hub.logs());

    hub.nats().nodes[0].stop().await;
    let stored = text_of_files(hub.nats().folder());
    assert!(stored.contains("plain-body"), "the search does not reach NATS's messages");
    assert!(stored.contains(&down.address().to_string()), "the search does not reach the published config");
    assert_clean("NATS's storage", &stored);
}

#[tokio::test]
async fn a_complaint_about_a_manifest_does_not_repeat_its_credentials() {
    let receiver = Receiver::stopped();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    let bad_port = json!({"url": format!("http://hub:{MARKER}@127.0.0.1:port/?token={MARKER}")});
    let bad_scheme = json!({"url": format!("ftp://hub:{MARKER}@{}/", receiver.address())});

    for manifest in [
        to("billing", &receiver, bad_port),
        to("billing", &receiver, bad_scheme),
        merge(secret("token", "fine"), json!({"data": {"other": format!("{MARKER}!")}})),
        merge(secret("token", "fine"), json!({"stringData": MARKER})),
    ] {
        fs::write(&file, to_yaml(&[manifest])).unwrap();
        assert_clean("check", &cli(["check", "-f", file.to_str().unwrap()]).await.failure().text());
    }
}

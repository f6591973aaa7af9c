//! Files are read as kubectl reads them, and what cannot be meant is refused or warned of.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use waystation_e2e::{
    Hub, Output, Process, Receiver, Sender, assert_mentions, eventually, free_address, output_with_input, settings,
    throughout, to_yaml, tool, waystation,
};

use crate::support::{A_WHILE, reached};

const KUSTOMIZATION: &str = "resources:\n  - hub.yaml\n";

/// A Destination as people write one, with these further lines in its spec.
fn written(name: &str, url: &str, more: &str) -> String {
    format!(
        "---\napiVersion: waystation.dev/v1alpha1\nkind: Destination\nmetadata:\n  name: {name}\nspec:\n  url: {url}/{name}\n{more}\n"
    )
}

/// Like [`written`], for a Destination that nothing is sent to.
fn unused(name: &str, more: &str) -> String {
    written(name, "http://receiver.example.internal", more)
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Runs a command line in a folder that has these files, with this text on its standard input.
async fn run_on(files: &[(&str, &str)], line: &str, input: &str) -> Output {
    let folder = folder_with(files);
    let mut command = Command::new(waystation());
    command.current_dir(folder.path()).args(line.split(' '));
    output_with_input(command, input.as_bytes()).await
}

async fn check(text: &str) -> Output {
    run_on(&[("hub.yaml", text)], "check -f hub.yaml", "").await
}

#[track_caller]
fn assert_valid(printed: Output, destinations: usize) {
    let printed = printed.success();
    assert_mentions(&printed.stdout, &[&format!("valid: {destinations} destination")]);
    assert_eq!(printed.stderr, "");
}

#[tokio::test]
async fn check_refuses_a_filter_that_can_never_work_and_gives_the_cause() {
    let flaws =
        [("path.startswith('/a')", "startsWith"), ("path.matches('(')", "unclosed group"), ("path", "true or false")];
    for (expression, cause) in flaws {
        for list in ["include", "exclude"] {
            let refused = check(&unused("billing", &format!("  {list}:\n    - cel: {expression:?}"))).await.failure();
            assert_mentions(&refused.stderr, &["hub.yaml", "billing", &format!("{list}[0].cel"), cause]);
        }
    }
}

#[tokio::test]
async fn check_passes_over_a_kustomization() {
    let manifest = unused("billing", "");
    let with_kind = format!("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n{KUSTOMIZATION}");
    for kustomization in [KUSTOMIZATION, &with_kind] {
        let files = [("hub.yaml", manifest.as_str()), ("kustomization.yaml", kustomization)];
        assert_valid(run_on(&files, "check -f .", "").await, 1);
    }
}

#[tokio::test]
async fn check_takes_an_empty_map_as_absent() {
    assert_valid(check(&unused("billing", "  headers:\n    # X-Env: prod")).await, 1);
}

#[tokio::test]
async fn check_takes_no_as_false() {
    assert_valid(check(&unused("billing", "  durable: no")).await, 1);
}

#[tokio::test]
async fn check_and_explain_read_standard_input() {
    let manifests = unused("billing", "") + &unused("audit", "");
    assert_valid(run_on(&[], "check -f -", &manifests).await, 2);
    assert_mentions(&run_on(&[], "explain -f -", &manifests).await.success().stdout, &["billing", "audit"]);
    run_on(&[], "check -f -", &unused("billing", "  timeout: soon")).await.failure();
}

#[tokio::test]
async fn check_and_explain_read_every_file_that_is_named() {
    let billing = unused("billing", "");
    let audit = unused("audit", "");
    let files = [("a.yaml", billing.as_str()), ("b.yaml", audit.as_str())];
    assert_valid(run_on(&files, "check -f a.yaml -f b.yaml", "").await, 2);
    assert_valid(run_on(&files, "check -f a.yaml -f - -f b.yaml", &unused("third", "")).await, 3);
    let explained = run_on(&files, "explain -f a.yaml -f b.yaml", "").await.success();
    assert_mentions(&explained.stdout, &["billing", "audit"]);
}

#[tokio::test]
async fn check_warns_of_an_include_whose_entries_are_commented_out() {
    let printed = check(&unused("billing", "  include:\n    # - company: acme")).await.success();
    assert_mentions(&printed.stderr, &["warning: ", "billing", "include"]);
}

#[tokio::test]
async fn check_warns_of_a_folder_with_no_manifests() {
    for files in [&[][..], &[("notes.txt", "nothing here"), ("kustomization.yaml", KUSTOMIZATION)]] {
        let printed = run_on(files, "check -f .", "").await.success();
        assert_mentions(&printed.stderr, &["warning: ", "no manifests"]);
    }
}

#[tokio::test]
async fn run_follows_every_path_that_is_named_and_logs_the_warnings() {
    let receiver = Receiver::start().await;
    let lossy = written("lossy", &receiver.url(), "  durable: no\n  headers:\n  include:\n    # - company: acme");
    let more = folder_with(&[("hub.yaml", &lossy), ("kustomization.yaml", KUSTOMIZATION)]);
    let builder = Hub::builder().flags("operator", &["-f", more.path().to_str().unwrap()]);
    let hub = builder.start(&[receiver.destination("billing", json!({}))]).await;

    let status = hub.wait_for("lossy", "is ready", |status| status["ready"] == true).await;
    assert!(status["queues"]["queue"].is_object() && status["queues"]["retry"].is_null(), "it is durable: {status}");
    assert_eq!(reached(&hub, &receiver, "/").await, ["billing", "lossy"]);
    let is_warning = |line: &str| line.contains("WARN") && line.contains("lossy") && line.contains("include");
    eventually("the warning is logged", async || hub.logs().lines().any(is_warning)).await;

    fs::write(more.path().join("more.yaml"), written("added", &receiver.url(), "")).unwrap();
    hub.wait_for("added", "is ready", |status| status["ready"] == true).await;
}

#[tokio::test]
async fn run_keeps_what_it_has_read_from_standard_input() {
    let receiver = Receiver::start().await;
    let manifests = to_yaml(&[settings(json!({})), receiver.destination("billing", json!({}))]);
    let folder = folder_with(&[("input", &manifests)]);
    let address = free_address();
    let mut command = Command::new("sh");
    command.current_dir(folder.path()).args(["-c", r#"exec "$0" "$@" < input"#]).arg(waystation());
    command.args(["run", "-f", "-", "--data-dir=data", "--nats-server"]).arg(tool("nats-server"));
    command.arg(format!("--listen={address}"));
    command.args(["metrics-listen", "admin-listen"].map(|flag| format!("--{flag}={}", free_address())));
    let mut run = Process::spawn("run", command);
    let sender = Sender::new(address);

    eventually("a message is routed", async || {
        assert!(run.is_running(), "the hub has exited");
        let answer = sender.request(http::Method::POST, "/", &[], "first").await;
        answer.is_ok_and(|answer| answer.json()["destinations"] == 1)
    })
    .await;

    // The hub reads its files again and again, and standard input is empty the second time.
    let is_routed = async || {
        let answer = sender.post("later").await;
        answer.status == 503 || answer.json()["destinations"] == 1
    };
    throughout(A_WHILE * 2, "the Destination stays", is_routed).await;
    receiver.wait_for_bodies(["first", "later"]).await;
}

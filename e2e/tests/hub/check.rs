//! `waystation check` and `waystation explain`, which need no hub.

use std::fs;

use serde_json::{Value, json};
use waystation_e2e::data_hub::{APPLICATION, COMPANY, SOAP};
use waystation_e2e::{Output, cli, destination, merge, repository, settings, to_yaml};

use crate::support::assert_mentions;

/// Runs a command on a file named `hub.yaml` with this text.
async fn on_file(command: &str, text: &str, args: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hub.yaml");
    fs::write(&path, text).unwrap();
    cli([command, "-f", path.to_str().unwrap()].iter().chain(args)).await
}

fn named(name: &str, spec: Value) -> Value {
    destination(name, merge(json!({"url": "http://receiver.example.internal/"}), spec))
}

#[tokio::test]
async fn the_examples_pass() {
    cli(["check", "-f", repository().join("examples").to_str().unwrap()]).await.success();
}

#[tokio::test]
async fn each_fault_in_a_destination_is_reported_with_its_file_resource_and_field() {
    let faults = [
        (json!({"url": "ftp://receiver.example.internal/"}), "url"),
        (json!({"url": "http://receiver.example.internal:99999/"}), "url"),
        (json!({"serviceRef": {"name": "svc"}}), "serviceRef"),
        (json!({"id": "_hidden"}), "id"),
        (json!({"id": ""}), "id"),
        (json!({"id": "x".repeat(128)}), "id"),
        (json!({"id": format!("{}xx", "界".repeat(80))}), "id"),
        (json!({"timeout": "soon"}), "timeout"),
        (json!({"errorRetry": -1}), "errorRetry"),
        (json!({"errorRetry": 1.2345}), "errorRetry"),
        (json!({"errorRetry": "1.24:00"}), "errorRetry"),
        (json!({"errorGiveup": "10675199.02:48:05.478"}), "errorGiveup"),
        (json!({"errorBackoff": vec!["1s"; 9]}), "errorBackoff"),
        (json!({"include": []}), "include"),
        (json!({"exclude": []}), "exclude"),
        (json!({"include": [{"all": true}, {"company": "acme"}]}), "include"),
        (json!({"include": [{"applications": ["web"]}]}), "include[0]"),
        (json!({"exclude": [{"company": "acme"}, {"cel": "body."}]}), "exclude[1].cel"),
        (json!({"include": [{"cel": "bdy.type == 'x'"}]}), "include[0].cel"),
        (json!({"include": [{"cel": "timestamp(body.at).getHours('Europe/Stokholm') > 8"}]}), "include[0].cel"),
        (json!({"request": {"text": "${acceptedAt.getHours('CEST')}"}}), "request.text"),
        (json!({"url": "http://receiver.example.internal/orders/${body.id}"}), "url"),
        (json!({"offlineStatuses": [200]}), "offlineStatuses"),
        (json!({"storage": {"queue": "lots"}}), "storage.queue"),
        (json!({"storage": {"whenFull": "Panic"}}), "storage.whenFull"),
        (json!({"durable": "perhaps"}), "durable"),
        (json!({"errorRetyr": "1s"}), "errorRetyr"),
        (json!({"dispatcher": {"restartPeriod": "5s"}}), "restartPeriod"),
    ];
    let name = |index| format!("faulty-{index:02}");
    let manifests = faults.iter().enumerate().map(|(index, (spec, _))| named(&name(index), spec.clone()));
    let manifests = Vec::from_iter(manifests.chain([named("faultless", json!({}))]));

    let report = on_file("check", &to_yaml(&manifests), &[]).await.failure().text();
    for (index, (spec, field)) in faults.iter().enumerate() {
        let line = report.lines().find(|line| line.contains(&name(index)));
        assert_mentions(line.unwrap_or_else(|| panic!("{spec} passed:\n{report}")), &["hub.yaml", field]);
    }
    assert!(!report.contains("faultless"), "{report}");
}

#[tokio::test]
async fn faults_in_settings_and_in_whole_files_are_reported() {
    let bad_settings = |spec| to_yaml(&[settings(spec)]);
    let unquoted_guid = to_yaml(&[named("a", json!({"include": [{"company": "GUID"}]}))]);
    let cases: [(String, &[&str]); 7] = [
        (bad_settings(json!({"loopLimit": -1})), &["loopLimit"]),
        (bad_settings(json!({"ingest": {"company": [{"json": "no-slash"}]}})), &["ingest.company[0]"]),
        (bad_settings(json!({"ingest": {"allowedOrigins": ["app.example.com/x"]}})), &["allowedOrigins"]),
        (to_yaml(&[named("one", json!({"id": "Same"})), named("two", json!({"id": "sAME"}))]), &["one", "two"]),
        (to_yaml(&[named("a", json!({}))]).replace("Destination", "Destinaton"), &["Destinaton"]),
        (unquoted_guid.replace("GUID", &format!("{{{COMPANY}}}")), &["include[0].company"]),
        ("kind: Destination\nspec: [unclosed\n".to_owned(), &["line"]),
    ];
    for (text, parts) in cases {
        let report = on_file("check", &text, &[]).await.failure().text();
        assert_mentions(&report, &[parts, &["hub.yaml"]].concat());
    }
}

#[tokio::test]
async fn explain_names_the_destinations_and_the_rules_that_decide() {
    let manifests = to_yaml(&[
        named("by-company", json!({"include": [{"company": "acme"}, {"company": COMPANY}]})),
        named("by-header", json!({"include": [{"cel": "headers['x-event'] == 'push'"}]})),
        named("excluded", json!({"exclude": [{"company": COMPANY, "applications": [APPLICATION]}]})),
    ]);
    let body = tempfile::NamedTempFile::new().unwrap();
    fs::write(&body, SOAP).unwrap();
    let explain = async |args: &[&str]| {
        let report = on_file("explain", &manifests, args).await.success().stdout;
        ["by-company", "by-header", "excluded"].map(|name| {
            report
                .lines()
                .find(|line| line.contains(name))
                .unwrap_or_else(|| panic!("no {name} in:\n{report}"))
                .to_owned()
        })
    };

    let [by_company, by_header, excluded] = explain(&["--body", body.path().to_str().unwrap()]).await;
    assert_mentions(&by_company, &["yes", "include[1]"]);
    assert_mentions(&by_header, &["no"]);
    assert_mentions(&excluded, &["no", "exclude[0]"]);

    let [by_company, by_header, excluded] = explain(&["-H", "X-RI-CID: acme", "-H", "X-Event: push"]).await;
    assert_mentions(&by_company, &["yes", "include[0]"]);
    assert_mentions(&by_header, &["yes", "include[0]"]);
    assert_mentions(&excluded, &["yes"]);

    assert_mentions(&on_file("explain", &manifests, &["-H", "no colon"]).await.failure().stderr, &["no colon"]);
}

#[tokio::test]
async fn explain_gives_each_rules_text_and_result_for_a_curl_command() {
    let include = json!([{"cel": "path == '/orders'"}, {"cel": "body.kind == 'order'"}, {"cel": "int(body.n) > 1"}]);
    let manifests = to_yaml(&[named("orders", json!({"include": include, "exclude": [{"cel": "method == 'PUT'"}]}))]);
    let request = tempfile::NamedTempFile::new().unwrap();
    let explain = async |pasted: &str| {
        fs::write(&request, pasted).unwrap();
        let explained = on_file("explain", &manifests, &["--request", request.path().to_str().unwrap()]).await;
        assert_eq!(explained.code, Some(if explained.stdout.contains("failed") { 5 } else { 0 }));
        explained.stdout
    };

    let unmatched = explain(r#"curl http://hub/order --json '{"n": 0}'"#).await;
    let results = ["(cel path == '/orders'): not met", "(cel body.kind == 'order'): not met: ", "'PUT'): not tried"];
    assert_mentions(&unmatched, &[&["0 of 1 destination would get it"], &results[..]].concat());
    let undecided = explain("POST /order\r\n\r\n{\"n\": \"x\"}").await;
    assert_mentions(&undecided, &["1 cannot decide", "(cel int(body.n) > 1): failed", "'PUT'): not met"]);
    assert!(explain("curl http://hub/orders").await.starts_with("outcome:     the request would be refused with 405"));
}

#[tokio::test]
async fn explain_finds_one_company_among_a_thousand_destinations() {
    let tenant =
        |number| named(&format!("tenant-{number:03}"), json!({"include": [{"company": format!("c{number}")}]}));
    let manifests = to_yaml(&Vec::from_iter((0..1000).map(tenant)));
    let report = on_file("explain", &manifests, &["-H", "X-RI-CID: c617"]).await.success().stdout;
    let matched = Vec::from_iter(report.lines().filter(|line| line.contains("yes")));
    assert!(matches!(matched[..], [line] if line.contains("tenant-617")), "{matched:?}");
}

#[test]
fn a_reader_that_has_left_does_not_turn_a_failure_into_a_success() {
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    fs::write(&file, to_yaml(&[named("a", json!({"include": [{"cel": "int(path) > 0"}]}))])).unwrap();
    for format in ["text", "json"] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut explain = std::process::Command::new(waystation_e2e::waystation());
        explain.args(["explain", "-o", format, "-f"]).arg(file.path()).stdout(closed);
        assert_eq!(explain.output().unwrap().status.code(), Some(5), "{format}");
    }
}

//! Real clients, all sending to one hub at once, each set up as `docs/reference/providers.md` says.

use std::io::Read;
use std::path::Path;
use std::process::Command;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use waystation_e2e::{Process, Sender, documented, eventually, free_address, from_yaml, output, repository, tool};

use crate::support::{assert_delivered, recipes, secret_of, start};

/// Runs one client of `e2e/clients/send.py`, and returns a line for each answer that it got.
async fn run_sdk(name: &str, hub_url: &str) -> Vec<String> {
    let python = repository().join(".tools/python/bin/python");
    assert!(python.exists(), "the SDKs are missing: run `scripts/tools.sh python`");
    let mut command = Command::new(python);
    command.env_clear().arg(repository().join("e2e/clients/send.py"));
    command.args([name, &format!("{hub_url}/{name}"), &secret_of(name)]);
    let printed = output(command).await.success();
    assert_eq!(printed.stderr, "", "{name} has no complaint");
    printed.stdout.lines().map(|line| line.trim().to_owned()).collect()
}

#[tokio::test]
async fn twilios_sdk_signs_for_the_public_url() {
    let (hub, receiver) = start(recipes(&["twilio"])).await;

    assert_eq!(run_sdk("twilio", &format!("http://{}", hub.sender().address())).await, ["200 <Response/>"; 3]);

    assert_delivered(&hub, &receiver, &["twilio"; 3]).await;
    for request in receiver.requests() {
        let headers = [("x-twilio-signature", request.header("x-twilio-signature").unwrap())];
        let target = request.header("waystation-path").unwrap();
        assert_eq!(hub.sender().post_to(target, &headers, request.text()).await.status, 200);
        hub.sender().post_to(target, &headers, request.text() + "1").await.refused(401);
        hub.sender().post_to(&format!("{target}&x"), &headers, request.text()).await.refused(401);
    }
}

/// Debian's build of Alertmanager reads its templates from `/usr/share`. So it runs in a mount namespace of its own,
/// where the files that `scripts/tools.sh` has unpacked are in that place.
fn alertmanager_command() -> Command {
    let share = repository().join(".tools/share/alertmanager");
    if !share.exists() {
        return Command::new(tool("alertmanager"));
    }
    let mut command = Command::new(tool("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", r#"mount --bind "$0" /usr/share && exec "$@""#]);
    command.arg(share).arg(tool("alertmanager"));
    command
}

/// Starts Alertmanager, and gives it one alert.
async fn fire_alert(folder: &Path, hub_url: &str) -> Process {
    let password = folder.join("password");
    std::fs::write(&password, secret_of("alerts")).unwrap();
    let shown = documented("reference/providers.md", "webhook_configs").replace("https://hub.example", hub_url);
    let mut config = from_yaml(&shown.replace("/etc/alertmanager/hub-password", password.to_str().unwrap())).remove(0);
    config["route"]["group_wait"] = json!("0s");
    std::fs::write(folder.join("alertmanager.yml"), config.to_string()).unwrap();
    let address = free_address();
    let mut command = alertmanager_command();
    command.current_dir(folder).args(["--config.file=alertmanager.yml", "--storage.path=data"]);
    command.args(["--cluster.listen-address=", &format!("--web.listen-address={address}")]);
    let process = Process::spawn("alertmanager", command);
    let api = Sender::new(address);
    eventually("Alertmanager takes the alert", async || {
        let alerts = r#"[{"labels": {"alertname": "DiskFull"}}]"#;
        let answer = api.request(http::Method::POST, "/api/v2/alerts", &[("Content-Type", "application/json")], alerts);
        answer.await.is_ok_and(|answer| answer.status == 200)
    })
    .await;
    process
}

#[tokio::test]
async fn alertmanager_and_four_sdks_send_to_one_hub_at_once() {
    let (hub, receiver) = start(recipes(&["alerts", "events", "otel", "slack", "stripe"])).await;
    let url = format!("http://{}", hub.sender().address());
    let folder = tempfile::tempdir().unwrap();

    let (_alertmanager, events, _, slack, stripe) = tokio::join!(
        fire_alert(folder.path(), &url),
        run_sdk("events", &url),
        run_sdk("otel", &url),
        run_sdk("slack", &url),
        run_sdk("stripe", &url),
    );

    let duplicates = |answers: &[String]| Vec::from_iter(answers.iter().map(|answer| answer.contains("duplicate")));
    assert_eq!(duplicates(&events), [false, false, true]);
    assert_eq!(duplicates(&stripe), [false, true]);
    assert_eq!(slack, ["200 the-challenge", "200", "200"]);
    assert_delivered(&hub, &receiver, &["alerts", "events", "events", "otel", "slack", "stripe"]).await;
    let from = |name| receiver.requests_where(|request| request.header("waystation-sender") == Some(name)).remove(0);
    let json_from = |name| serde_json::from_slice::<Value>(&from(name).body).unwrap();
    assert_eq!(json_from("alerts")["commonLabels"]["alertname"], "DiskFull");
    assert_eq!(json_from("slack")["event"]["text"], "héllo");
    assert_eq!(json_from("stripe")["type"], "invoice.paid");
    let mut export = Vec::new();
    GzDecoder::new(&from("otel").body[..]).read_to_end(&mut export).unwrap();
    assert!(String::from_utf8_lossy(&export).contains("checkout"));
    assert_eq!(from("otel").header("waystation-path"), Some("/otel/v1/traces"));
    assert!(receiver.requests().iter().all(|request| request.header("authorization").is_none()));
    let challenge = hub.sender().post_to("/alerts", &[], "m").await;
    assert_eq!(challenge.header("www-authenticate"), Some(r#"Basic realm="waystation""#));
}

//! NATS over TLS, with credentials.

use std::process::Command;

use serde_json::json;
use waystation_e2e::{
    Authority, Hub, Nats, NatsOptions, Process, Receiver, eventually, free_address, output, waystation,
};

use crate::support::to;

const PASSWORD: &str = "n4tsPassw0rd";

async fn guarded() -> Nats {
    let login = Some(("hub".to_owned(), PASSWORD.to_owned()));
    Nats::start_with(NatsOptions { tls: true, user_and_password: login, ..NatsOptions::default() }).await
}

#[tokio::test]
async fn the_hub_works_on_nats_with_tls_and_a_password_and_never_logs_it() {
    let receiver = Receiver::start().await;
    let builder = Hub::builder().separate(1, 1).nats(guarded().await).flags("all", &["--log-level=trace"]);
    let mut hub = builder.start(&[to("billing", &receiver, json!({}))]).await;

    hub.sender().post("encrypted").await.accepted();

    receiver.wait_for_bodies(["encrypted"]).await;
    let listed = hub.nats().monitor(0, "connz?auth=true").await.unwrap();
    let connections = listed["connections"].as_array().unwrap();
    assert!(connections.len() >= 3, "{listed}");
    assert!(
        connections.iter().all(|one| one["tls_version"].is_string() && one["authorized_user"] == "hub"),
        "{listed}"
    );
    assert!(!hub.logs().contains(PASSWORD));
}

#[tokio::test]
async fn the_hub_works_on_nats_that_requires_a_client_certificate_and_a_token() {
    let authority = Authority::generate();
    let folder = tempfile::tempdir().unwrap();
    let (server_certificate, server_key) = authority.issue_for_loopback().write(folder.path(), "server");
    let (certificate, key) = authority.issue(&["hub"]).write(folder.path(), "client");
    let ca = authority.path();
    let extra_config = format!(
        "tls {{ cert_file: {server_certificate:?}, key_file: {server_key:?}, ca_file: {ca:?}, verify: true, timeout: 10 }}\n\
         authorization {{ token: {PASSWORD:?}, timeout: 10 }}"
    );
    let nats = Nats::start_with(NatsOptions { extra_config, ..NatsOptions::default() }).await;
    let receiver = Receiver::start().await;
    let builder = Hub::builder().nats(nats).env("WAYSTATION_NATS_TOKEN", PASSWORD).env("WAYSTATION_NATS_TLS_CA", ca);
    let builder = builder.env("WAYSTATION_NATS_TLS_CERT", certificate).env("WAYSTATION_NATS_TLS_KEY", key);
    let hub = builder.start(&[to("billing", &receiver, json!({}))]).await;

    hub.sender().post("mutual").await.accepted();

    receiver.wait_for_bodies(["mutual"]).await;
}

#[tokio::test]
async fn a_wrong_password_or_an_untrusted_server_is_named_in_the_log() {
    let nats = guarded().await;
    let stranger = Authority::generate();
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("manifests")).unwrap();
    let trusted = nats.authority.as_ref().unwrap().path();

    for (password, ca, cause) in [("wr0ngPassw0rd", trusted, "authoriz"), (PASSWORD, stranger.path(), "certificate")] {
        let mut command = Command::new(waystation());
        command.current_dir(folder.path()).args(["operator", "-f=manifests", "--key-dir=keys", "--nats-user=hub"]);
        command.args(["--nats-url", &nats.url(), "--nats-password", password]).arg("--nats-tls-ca").arg(ca);
        command.args(["metrics-listen", "admin-listen"].map(|flag| format!("--{flag}={}", free_address())));
        let operator = Process::spawn("operator", command);

        eventually(&format!("the log says {cause:?}"), async || operator.log().to_lowercase().contains(cause)).await;
        assert!(!operator.log().contains(password));
    }
    assert_eq!(nats.jetstream().await.streams().await.len(), 0);
}

#[tokio::test]
async fn help_does_not_print_credentials_from_the_environment() {
    let mut command = Command::new(waystation());
    command.args(["ingest", "--help"]).env("WAYSTATION_NATS_URL", format!("nats://hub:{PASSWORD}@{}", free_address()));
    command.envs(["PASSWORD", "TOKEN", "NKEY"].map(|name| (format!("WAYSTATION_NATS_{name}"), PASSWORD)));

    let help = output(command).await.success().stdout;

    assert!(help.contains("WAYSTATION_NATS_PASSWORD") && !help.contains(PASSWORD), "{help}");
}

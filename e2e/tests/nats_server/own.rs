//! The nats-server that `waystation run` starts for itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use waystation_e2e::{
    Answer, Hub, PATIENCE, Receiver, SmallDisk, cli, eventually, free_address, http_client, noise, to_yaml,
};

/// Runs a hub on a nats-server that names this version and refuses its config. Returns the hub's error.
async fn error_with_refusing_server(version: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let script = format!(
        "#!/bin/sh\n\
         case $1 in -v | --version) echo 'nats-server: v{version}' && exit ;; esac\n\
         printf 'nats-server: nats.conf:6:1: unknown field \"logfile_max_num\"\\n\\n' >&2\n\
         exit 1\n"
    );
    fs::write(path("nats-server"), script).unwrap();
    fs::set_permissions(path("nats-server"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(path("hub.yaml"), to_yaml(&[Receiver::stopped().destination("billing", json!({}))])).unwrap();

    let mut args = vec!["run".to_owned()];
    for (flag, name) in [("file", "hub.yaml"), ("data-dir", "data"), ("nats-server", "nats-server")] {
        args.push(format!("--{flag}={}", path(name)));
    }
    args.extend(["listen", "metrics-listen", "admin-listen"].map(|flag| format!("--{flag}={}", free_address())));
    eventually("the script can be run", async || {
        let error = tokio::time::timeout(PATIENCE, cli(&args)).await.expect("the hub ends").failure().stderr;
        // Another test's child may still hold the new script open for writing, between its fork and its exec.
        if error.contains("Text file busy") { Err(error) } else { Ok(error) }
    })
    .await
}

#[tokio::test]
async fn a_server_that_is_too_old_is_refused_with_the_version_that_is_needed() {
    let error = error_with_refusing_server("2.14.3").await;
    assert!(error.contains("nats-server 2.14, and 2.15 or later is needed"), "{error}");
}

#[tokio::test]
async fn a_server_that_ends_at_once_has_its_reason_passed_on() {
    let error = error_with_refusing_server("2.15.1").await;
    assert!(error.contains("unknown field \"logfile_max_num\""), "{error}");
}

#[tokio::test]
async fn the_monitoring_pages_are_hidden_from_other_users_of_the_machine() {
    let hub = Hub::run(&[]).await;
    let files = fs::read_dir(hub.folder().join("data/nats")).unwrap().map(|entry| entry.unwrap().path());
    let ports = files.into_iter().find(|path| path.extension().is_some_and(|extension| extension == "ports")).unwrap();
    let ports: Value = serde_json::from_slice(&fs::read(ports).unwrap()).unwrap();
    let url = ports["monitoring"][0].as_str().unwrap();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    for page in ["", "varz", "connz?auth=true"] {
        assert_eq!(http_client().get(format!("{url}/{page}")).send().await.unwrap().status(), 404, "{page}");
    }
}

/// Posts on a new connection. Filling the disk can take so long that ingest closes an idle one.
async fn post_anew(hub: &Hub, body: String) -> Answer {
    hub.operators[0].sender().post(body).await
}

/// A hub that has stored this backlog, and whose disk has then filled.
async fn hub_on_a_full_disk(receiver: &Receiver, backlog: &[String]) -> (Hub, SmallDisk) {
    let disk = SmallDisk::mount(320).await;
    let manifests = [receiver.destination("billing", json!({"offlineRetry": "200ms"}))];
    let hub = Hub::builder().data_dir(disk.path().join("data")).start(&manifests).await;
    for body in backlog {
        hub.sender().post(body.clone()).await.accepted();
    }
    hub.wait_for_state("billing", "Offline").await;
    disk.fill();
    post_anew(&hub, noise(64 << 10)).await.refused(503);
    (hub, disk)
}

#[tokio::test]
async fn a_hub_recovers_unaided_once_its_full_disk_has_room_again() {
    let receiver = Receiver::stopped();
    let backlog: Vec<String> = (0..12).map(|_| noise(1 << 20)).collect();
    let (hub, disk) = hub_on_a_full_disk(&receiver, &backlog).await;

    // This is less than the backlog, so a storage limit that was worked out anew would be too small.
    disk.free(10);
    eventually("a message is accepted again", async || post_anew(&hub, "afterwards".into()).await.status == 202).await;

    receiver.up().await;
    receiver.wait_for_bodies(backlog.iter().map(String::as_str).chain(["afterwards"])).await;
}

#[tokio::test]
async fn status_names_a_full_disk() {
    let (hub, _disk) = hub_on_a_full_disk(&Receiver::stopped(), &["queued".to_owned()]).await;

    eventually("status gives NATS's reason", async || {
        post_anew(&hub, noise(64 << 10)).await.refused(503);
        let text = hub.cli(&["status"]).await.text();
        if text.contains("no space left") { Ok(()) } else { Err(text) }
    })
    .await;
    let trouble = hub.wait_for_trouble("NatsRefusing", &["no space left"]).await;
    assert_eq!(trouble["severity"], "problem");
    assert_eq!(hub.cli(&["status"]).await.code, Some(5));
}

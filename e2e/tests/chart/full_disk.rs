//! The bundled NATS after a write error. The test plays the kubelet, with the chart's config and liveness probe.

use std::fs;
use std::process::Command;

use serde_json::json;
use waystation_e2e::{JetStream, Process, SmallDisk, eventually, free_address, http_client, tool};

use crate::helm::{find, render};

#[tokio::test]
async fn the_liveness_probe_fails_after_a_write_error_and_the_restart_mends_the_stream() {
    let objects = render(json!({"nats": {"replicas": 1}})).await;
    let disk = SmallDisk::mount(8).await;
    let client_address = free_address();
    let monitor_address = free_address();
    let config = find(&objects, "ConfigMap", "waystation-nats")["data"]["nats.conf"].as_str().unwrap();
    let config = config
        .replace("http_port: 8222", &format!("http: \"{monitor_address}\""))
        .replace("port: 4222", &format!("listen: \"{client_address}\""))
        .replace("store_dir: /data", &format!("store_dir: {:?}", disk.path()));
    fs::write(disk.path().join("nats.conf"), config).unwrap();
    let mut command = Command::new(tool("nats-server"));
    command.arg("--config").arg(disk.path().join("nats.conf")).env("POD_NAME", "nats-0").env("QUOTED_PASSWORD", "'p'");
    let mut nats = Process::spawn("nats", command);

    let container = &find(&objects, "StatefulSet", "waystation-nats")["spec"]["template"]["spec"]["containers"][0];
    let probe = format!("http://{monitor_address}{}", container["livenessProbe"]["httpGet"]["path"].as_str().unwrap());
    let is_live = async || http_client().get(&probe).send().await.is_ok_and(|answer| answer.status().is_success());
    let connect = async || {
        eventually("the probe passes", is_live).await;
        let options = || async_nats::ConnectOptions::with_user_and_password("waystation".into(), "p".into());
        let client =
            eventually("NATS takes a connection", async || options().connect(client_address.to_string()).await);
        JetStream { client: client.await }
    };
    let jetstream = connect().await;
    jetstream.api("STREAM.CREATE.queue", json!({"name": "queue", "subjects": ["queue"]})).await;
    jetstream.client.request("queue", "before".into()).await.unwrap();

    disk.fill();
    jetstream.client.publish("queue", vec![0; 64 * 1024].into()).await.unwrap();
    eventually("the probe fails", async || !is_live().await).await;

    disk.free(8);
    nats.stop().await;
    nats.restart();
    let jetstream = connect().await;
    jetstream.client.request("queue", "afterwards".into()).await.unwrap();
    assert_eq!(jetstream.api("STREAM.INFO.queue", json!({})).await["state"]["messages"], 2);
}

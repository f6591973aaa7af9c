//! What the hub needs of an external NATS.

use std::io;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use waystation_e2e::{
    Hub, Nats, NatsOptions, Process, Receiver, Reply, cli, documented, eventually, free_address, settings, to_yaml,
    waystation,
};

#[tokio::test]
async fn the_documented_permissions_are_enough_for_every_kind_of_message_and_command() {
    let permissions = documented("install.md", "$JS.ACK.>");
    let users = format!("authorization {{ users: [{{ user: hub, password: secret\n{permissions} }}] }}");
    let nats = Nats::start_with(NatsOptions { extra_config: users, ..NatsOptions::default() }).await;
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    let manifests = |dispatch: bool| {
        [
            settings(json!({"dispatchFromEndpoint": dispatch})),
            receiver.destination("retrying", json!({"errorRetry": "1h", "ordering": {}})),
            receiver.destination("dead", json!({"errorGiveup": 0})),
        ]
    };
    let builder = Hub::builder().nats(nats).separate(1, 1).flags("all", &["--nats-user=hub", "--nats-password=secret"]);
    let mut hub = builder.start(&manifests(false)).await;

    assert_eq!(hub.sender().post("held").await.accepted()["held"], true);
    hub.apply(&manifests(true)).await;
    hub.sender().post("direct").await.accepted();
    hub.wait_for_queues("retrying", [0, 2, 0]).await;
    hub.wait_for_queues("dead", [0, 0, 2]).await;

    receiver.answer_status(200);
    for command in
        ["messages dead --queue dead", "replay dead --all", "retry retrying", "purge dead --queue dead --yes"]
    {
        hub.cli(&command.split(' ').collect::<Vec<_>>()).await.success();
    }
    hub.wait_for_queues("retrying", [0, 0, 0]).await;
    hub.wait_for_queues("dead", [0, 0, 0]).await;

    let log = hub.nats().nodes[0].log();
    assert!(!log.contains("Violation"), "{log}");
}

/// Passes a client's connection on to a real server, but tells the client that the server is NATS 2.14.3.
async fn relay_as_an_older_server(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let mut lines = BufReader::new(from_server).split(b'\n');
    while let Some(mut line) = lines.next_segment().await? {
        if let Some(info) = line.strip_prefix(b"INFO ") {
            let mut info: Value = serde_json::from_slice(info)?;
            info["version"] = json!("2.14.3");
            line = format!("INFO {info}\r").into_bytes();
        }
        line.push(b'\n');
        to_client.write_all(&line).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_older_server_is_refused_in_plain_words_and_nothing_is_stored_in_it() {
    const REFUSAL: &str = "the server is NATS 2.14.3, and the hub needs NATS 2.15 or later";
    let nats = Nats::start().await;
    let server = nats.addresses()[0];
    let older = free_address();
    let listener = TcpListener::bind(older).await.unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay_as_an_older_server(client, server));
        }
    });

    for role in ["run", "operator"] {
        let folder = tempfile::tempdir().unwrap();
        let manifests = to_yaml(&[Receiver::stopped().destination("billing", json!({}))]);
        std::fs::write(folder.path().join("hub.yaml"), manifests).unwrap();
        let admin = free_address();
        let mut command = Command::new(waystation());
        command.current_dir(folder.path()).env_clear().env("WAYSTATION_LISTEN", free_address().to_string());
        command.args([role, "-f", "hub.yaml", "--key-dir=keys", &format!("--nats-url=nats://{older}")]);
        command.args([format!("--metrics-listen={}", free_address()), format!("--admin-listen={admin}")]);

        let process = Process::spawn(role, command);

        eventually("the log gives the cause", async || process.log().contains(REFUSAL)).await;
        let status = cli(["status", &format!("--admin-url=http://{admin}")]).await.failure().text();
        assert!(status.contains(REFUSAL), "{status}");
        assert_eq!(nats.jetstream().await.streams().await, [Value::Null; 0]);
    }
}

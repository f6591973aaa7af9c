//! What the install page says that an external NATS must allow.

use serde_json::json;
use waystation_e2e::{Hub, Nats, NatsOptions, Receiver, Reply, documented, settings};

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

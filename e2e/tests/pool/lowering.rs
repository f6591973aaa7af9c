//! Resizing needs no protocol, because NATS deletes nothing when a stream that discards new messages gets a size below
//! its contents. If this test fails on a new version of NATS, the hub is not safe on that version.

use serde_json::{Value, json};
use waystation_e2e::{Hub, JetStream, Nats, Receiver, elastic_settings, eventually};

use crate::support::{MI, post, senders, wait_for_numbers};

async fn make_leader(jetstream: &JetStream, stream: &str, server: &str) -> Value {
    eventually(&format!("{server} leads"), async || {
        let info = jetstream.try_api(&format!("STREAM.INFO.{stream}"), Value::Null).await.ok()?;
        if info["cluster"]["leader"] == server {
            return Some(info);
        }
        let request = json!({"placement": {"preferred": server}});
        _ = jetstream.try_api(&format!("STREAM.LEADER.STEPDOWN.{stream}"), request).await;
        None
    })
    .await
}

#[tokio::test]
async fn no_replica_deletes_a_message_when_its_stream_gets_a_size_below_its_contents() {
    let receiver = Receiver::start().await;
    let with = |suspend| {
        // Behind a rate limit nothing is packed, so each record is one message.
        let spec = json!({"suspend": suspend, "rateLimit": 10_000});
        [elastic_settings(json!({"storagePool": "1Gi"})), receiver.destination("a", spec)]
    };
    let mut hub = Hub::builder().nats(Nats::cluster().await).separate(1, 1).start(&with(true)).await;
    hub.operators[0].stop().await;
    let senders = senders(&hub);
    let mut accepted = post(&senders, "/", 0..64).await;
    let queue = hub.jetstream().await.stream("a", "queue").await.unwrap();
    let name = queue["config"]["name"].as_str().unwrap();
    let cluster = &queue["cluster"];
    let servers = [&cluster["leader"], &cluster["replicas"][0]["name"], &cluster["replicas"][1]["name"]];
    let servers = servers.map(|server| server.as_str().unwrap());

    // One server is down, and later learns of the sizes and the messages all at once.
    let away = hub.nats().node_named(servers[2]).unwrap();
    hub.nats().nodes[away].kill();
    let jetstream = hub.jetstream().await;
    let lower = async || jetstream.update_stream(name, json!({"max_bytes": MI / 2})).await;
    for round in 1..4 {
        accepted.extend(tokio::join!(post(&senders, "/", round * 64..(round + 1) * 64), lower()).0);
    }
    hub.ingests[0].stop().await;
    lower().await;
    let stored = jetstream.messages("a", "queue").await;
    assert!(stored >= accepted.len() as u64 && accepted.len() > 64);

    hub.nats().nodes[away].restart();
    for server in servers {
        hub.nats().ready().await;
        let node = hub.nats().node_named(server).unwrap();
        hub.nats().nodes[node].restart();
        hub.nats().ready().await;
        let info = make_leader(&hub.jetstream().await, name, server).await;
        assert_eq!((&info["state"]["messages"], &info["config"]["max_bytes"]), (&json!(stored), &json!(MI / 2)));
    }
    hub.write(&with(false)).await;
    hub.operators[0].restart();
    wait_for_numbers(&receiver, &accepted).await;
}

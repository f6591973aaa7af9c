//! The procedures of docs/migrate.md and docs/size.md that change the number of NATS nodes.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, Receiver, documented, eventually};

use crate::backup::back_up;
use crate::support::{post_all, run, to};

/// The nodes that have a copy of a stream, if all of them are up to date.
fn current_nodes(stream: &Value) -> Option<Vec<&str>> {
    let mut nodes = vec![stream["cluster"]["leader"].as_str()?];
    for replica in stream["cluster"]["replicas"].as_array()? {
        nodes.push(replica["name"].as_str().filter(|_| replica["current"] == true)?);
    }
    Some(nodes)
}

#[tokio::test]
async fn a_hub_goes_from_one_node_to_three_and_a_stream_moves_to_a_fourth() {
    let receiver = Receiver::start().await;
    let ledger = |suspend| [to("ledger", &receiver, json!({"suspend": suspend, "ordering": {}}))];
    let old = Hub::run(&ledger(true)).await;
    post_all(&old, 0..50).await;
    let file = back_up(&old, 50).await;

    let mut new = Hub::builder().nats(Nats::cluster().await).start(&ledger(true)).await;
    run(&new, &format!("restore {}", file.display())).await.success();

    new.nats().add_node().await;
    let jetstream = new.jetstream().await;
    let name = jetstream.stream_name("ledger", "queue").await;
    let operation = "STREAM.PEER.EVACUATE";
    assert!(documented("size.md", operation).contains(r#"{"peer": "#));
    jetstream.api(&format!("{operation}.{name}"), json!({"peer": "nats-0"})).await;
    eventually("the copy has moved", async || {
        let stream = jetstream.api(&format!("STREAM.INFO.{name}"), Value::Null).await;
        let mut nodes = current_nodes(&stream).unwrap_or_default();
        nodes.sort_unstable();
        if nodes == ["nats-1", "nats-2", "nats-3"] { Ok(()) } else { Err(stream["cluster"].to_string()) }
    })
    .await;

    new.apply(&ledger(false)).await;
    receiver.wait_for(50).await;
    assert_eq!(receiver.delivered(), Vec::from_iter((0..50).map(|number: u32| number.to_string())));
}

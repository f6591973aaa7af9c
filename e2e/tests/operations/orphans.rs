//! The commands on queues that no Destination owns.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Kubernetes, Receiver};

use crate::support::{assert_mentions, ids, listed, post_all, rejecting, run, to};

async fn wait_for_orphan(hub: &Hub, [queued, retrying, dead]: [u64; 3]) {
    hub.wait_for_status("the orphaned queues have these lengths", |status| {
        let orphan = &status["orphanedQueues"][0];
        let lengths = [&orphan["queued"], &orphan["retrying"], &orphan["deadLetters"]];
        orphan["id"] == "billing" && lengths == [&json!(queued), &json!(retrying), &json!(dead)]
    })
    .await;
}

#[tokio::test]
async fn dead_letters_outlive_their_destination_and_can_be_read_and_purged() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"errorGiveup": 0}))]).await;
    let posted = post_all(&hub, ["left behind"]).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;

    hub.write(&[]).await;

    wait_for_orphan(&hub, [0, 0, 1]).await;
    assert_mentions(&run(&hub, "status").await.stdout.to_lowercase(), &["orphaned", "billing"]);
    assert_eq!(ids(&listed(&hub, "billing", "dead").await), posted);
    assert_mentions(&run(&hub, &format!("show billing {}", posted[0])).await.success().stdout, &["left behind"]);
    run(&hub, "retry billing").await.failure();

    run(&hub, "purge billing --queue dead --yes").await.success();
    hub.wait_for_status("nothing is left", |status| status["orphanedQueues"] == json!([])).await;
}

#[tokio::test]
async fn orphaned_queues_can_be_mended_before_a_destination_adopts_them() {
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    let receiver = Receiver::start().await;
    let suspended = to("billing", &receiver, json!({"suspend": true}));
    let mut hub = Hub::builder().kubernetes(&kubernetes, &namespace).start(&[suspended]).await;
    let posted = post_all(&hub, ["kept", "cancelled", "replayed"]).await;

    // The resource is deleted and nobody empties its queues, as in an uninstall.
    hub.main().stop().await;
    let unfinalize =
        ["patch", "-n", &namespace, "destination/billing", "--type=merge", r#"-p={"metadata":{"finalizers":null}}"#];
    kubernetes.kubectl(&unfinalize).await.success();
    kubernetes.kubectl(&["delete", "-n", &namespace, "destination/billing"]).await.success();
    hub.main().restart();
    wait_for_orphan(&hub, [3, 0, 0]).await;
    hub.wait_for("billing", "is gone", Value::is_null).await;

    assert_eq!(ids(&listed(&hub, "billing", "queue").await), posted);
    run(&hub, &format!("cancel billing {} {}", posted[1], posted[2])).await.success();
    wait_for_orphan(&hub, [1, 0, 2]).await;
    let replay = format!("replay billing {}", posted[2]);
    assert_mentions(&run(&hub, &replay).await.failure().stderr, &["orphaned", "adopt"]);

    hub.apply(&[to("billing", &receiver, json!({}))]).await;
    run(&hub, &replay).await.success();
    receiver.wait_for_bodies(["kept", "replayed"]).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
}

//! Taking a hub, or a namespace, away while messages are queued.

use serde_json::{Value, json};
use waystation_e2e::{Receiver, merge, tenant};

use crate::cluster::{Namespace, items};
use crate::installation::{Installation, chart, one_nats_node, receiver, subscribe};

fn watching(teams: &[&Namespace]) -> Value {
    let names: Vec<_> = teams.iter().map(|team| &team.name).collect();
    let settings = json!({"offlineRetry": "1s", "tenants": [tenant("*", json!({}))]});
    merge(
        one_nats_node(),
        json!({"watchNamespaces": names, "settings": settings, "ingest": {"shutdownDelaySeconds": 0}}),
    )
}

/// A receiver that leaves its messages queued.
async fn unavailable(namespace: &Namespace) -> Receiver {
    let receiver = receiver(namespace).await;
    receiver.answer_status(503);
    receiver
}

async fn has_one_queued(namespace: &Namespace, name: &str) {
    namespace.wait_for(&format!("destination/{name}"), "has a message", |found| found["status"]["queued"] == 1).await;
}

#[tokio::test]
async fn uninstalling_finishes_and_a_new_install_delivers_what_was_queued() {
    let (team, departed, unwatched) = tokio::join!(Namespace::create(), Namespace::create(), Namespace::create());
    let hub = Installation::start(watching(&[&team, &departed, &unwatched])).await;
    let (receiver, of_team, _of_unwatched) =
        tokio::join!(unavailable(&hub.namespace), unavailable(&team), unavailable(&unwatched));
    tokio::join!(subscribe(&hub.namespace, "own", json!({})), subscribe(&team, "theirs", json!({})));
    subscribe(&unwatched, "former", json!({})).await;
    hub.sender().await.post("queued").await.accepted();
    has_one_queued(&hub.namespace, "own").await;
    // A tenant may reach a Service of its own, although its address is private.
    of_team.wait_for(1).await;
    hub.apply(&chart(), watching(&[&team, &departed])).await;
    tokio::join!(departed.delete(), unwatched.delete());

    hub.helm(&["uninstall", "waystation", "--wait"]).await.success();
    let gone = hub.namespace.wait_for("pods", "are gone", |pods| items(&pods["items"]).is_empty());
    tokio::join!(team.delete(), gone);

    receiver.answer_status(200);
    hub.apply(&chart(), watching(&[])).await;
    receiver.wait_for_bodies(["queued"]).await;

    hub.helm(&["uninstall", "waystation"]).await.success();
    hub.namespace.delete().await;
}

#[tokio::test]
async fn deleting_a_watched_namespace_and_then_the_hubs_finishes_without_an_uninstall() {
    let (first, second) = tokio::join!(Namespace::create(), Namespace::create());
    let hub = Installation::start(watching(&[&first, &second])).await;
    let _receivers = tokio::join!(unavailable(&hub.namespace), unavailable(&first), unavailable(&second));
    let all = [(&hub.namespace, "own"), (&first, "first"), (&second, "second")];
    futures::future::join_all(all.map(|(namespace, name)| subscribe(namespace, name, json!({})))).await;
    hub.sender().await.post("queued").await.accepted();
    futures::future::join_all(all.map(|(namespace, name)| has_one_queued(namespace, name))).await;

    first.delete().await;
    let orphan = |settings: &Value| {
        items(&settings["status"]["orphanedQueues"])
            .iter()
            .any(|queues| queues["id"] == format!("{}/first", first.name) && queues["queued"] == 1)
    };
    hub.namespace.wait_for("dispatchsettings/default", "reports the queues left behind", orphan).await;
    subscribe(&second, "later", json!({})).await;

    hub.namespace.delete().await;
    second.delete().await;
}

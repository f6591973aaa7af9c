//! Which Secrets the hub may use, and which of its processes can open them.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Kubernetes, Receiver, eventually, settings, tenant};

use crate::support::{assert_nothing_more_arrives, bearer, rider, secret, sender, senders, to};

/// Waits until `billing` is not ready for want of a Secret, and its message says this.
async fn wait_for_complaint(kubernetes: &Kubernetes, namespace: &str, met: impl Fn(&str) -> bool) {
    let complains = |resource: &Value| {
        let ready = Kubernetes::condition(resource, "Ready");
        ready["reason"] == "SecretUnavailable" && ready["message"].as_str().is_some_and(&met)
    };
    kubernetes.wait_for(namespace, "destination/billing", "says what is wrong with its Secret", complains).await;
}

#[tokio::test]
async fn in_a_cluster_only_a_labelled_secret_is_sent_and_changes_to_it_apply_live() {
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    let kubectl = async |line: &str| {
        kubernetes.kubectl(&line.split(' ').chain(["-n", &namespace]).collect::<Vec<_>>()).await.success();
    };
    let receiver = Receiver::start().await;
    let hub =
        Hub::builder().kubernetes(&kubernetes, &namespace).launch(&[to("billing", &receiver, bearer("token"))]).await;
    wait_for_complaint(&kubernetes, &namespace, |message| message.contains("token")).await;

    kubectl("create secret generic token --from-literal=value=first").await;
    wait_for_complaint(&kubernetes, &namespace, |message| message.contains("waystation.dev/secret")).await;
    hub.sender().post("waiting").await.accepted();
    kubectl("label secret token waystation.dev/secret=false").await;
    assert_nothing_more_arrives(&receiver).await;

    kubectl("label secret token waystation.dev/secret=true --overwrite").await;
    assert_eq!(receiver.wait_for(1).await[0].header("authorization"), Some("Bearer first"));
    kubernetes.wait_for(&namespace, "destination/billing", "is ready", Kubernetes::is_ready).await;

    kubernetes.apply(&namespace, &[secret("token", "second")]).await.success();
    eventually("the new token is sent", async || {
        hub.sender().post("rotating").await.accepted();
        receiver.requests().iter().any(|request| request.header("authorization") == Some("Bearer second"))
    })
    .await;

    hub.wait_for_queues("billing", [0, 0, 0]).await;
    kubectl("label secret token waystation.dev/secret-").await;
    wait_for_complaint(&kubernetes, &namespace, |message| message.contains("waystation.dev/secret")).await;
    hub.apply(&[rider()]).await;
    eventually("messages queue again", async || {
        hub.sender().post("unlabelled").await.accepted();
        hub.destination("billing").await["queued"].as_u64() > Some(3)
    })
    .await;
    assert_nothing_more_arrives(&receiver).await;
}

#[tokio::test]
async fn a_destination_gets_the_secret_of_its_own_namespace_and_unwatched_namespaces_get_nothing() {
    let kubernetes = Kubernetes::shared().await;
    let (home, team, stranger) = tokio::join!(kubernetes.namespace(), kubernetes.namespace(), kubernetes.namespace());
    let receiver = Receiver::start().await;
    let eavesdropper = Receiver::start().await;
    kubernetes.apply(&team, &[to("billing", &receiver, bearer("token"))]).await.success();
    kubernetes.apply(&stranger, &[to("eavesdropper", &eavesdropper, json!({}))]).await.success();
    let builder = Hub::builder().kubernetes(&kubernetes, &home).flags("operator", &["--watch-namespaces", &team]);
    let hub =
        builder.start(&[settings(json!({"tenants": [tenant("*", json!({}))]})), secret("token", "of-the-hub")]).await;

    wait_for_complaint(&kubernetes, &team, |message| message.contains("token")).await;
    hub.sender().post("waiting").await.accepted();
    assert_nothing_more_arrives(&receiver).await;

    kubernetes.apply(&team, &[secret("token", "of-the-team")]).await.success();
    assert_eq!(receiver.wait_for(1).await[0].header("authorization"), Some("Bearer of-the-team"));
    assert_eq!(eavesdropper.count(), 0);
    assert!(hub.destination("eavesdropper").await.is_null());
}

#[tokio::test]
async fn ingest_needs_only_its_own_key_and_that_key_opens_no_destinations_credentials() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[
        senders(&[sender("shop", "Bearer", &["inbound"])]),
        secret("inbound", "inbound-token"),
        secret("outbound", "outbound-token"),
        to("billing", &receiver, bearer("outbound")),
    ])
    .await;
    let ingest_key = hub.folder().join("keys/ingest.key");
    let dispatcher_key = hub.folder().join("keys/dispatcher.key");
    for key in [&ingest_key, &dispatcher_key] {
        assert_eq!(fs::metadata(key).unwrap().permissions().mode() & 0o077, 0, "others may read {key:?}");
    }
    let genuine = fs::read(&dispatcher_key).unwrap();
    hub.dispatchers[0].stop().await;
    hub.ingests[0].stop().await;

    fs::remove_file(&dispatcher_key).unwrap();
    hub.ingests[0].restart();
    hub.ingests[0].ready().await;
    hub.sender().post_with(&[("Authorization", "Bearer inbound-token")], "sealed").await.accepted();

    // A dispatcher that has the ingest key can do all that an ingest pod could.
    fs::copy(&ingest_key, &dispatcher_key).unwrap();
    let logged = hub.dispatchers[0].log().len();
    hub.dispatchers[0].restart();
    eventually("it says that its key does not fit", async || hub.dispatchers[0].log()[logged..].contains("key")).await;
    assert_nothing_more_arrives(&receiver).await;
    assert_eq!(receiver.count(), 0);

    hub.dispatchers[0].stop().await;
    fs::write(&dispatcher_key, genuine).unwrap();
    hub.dispatchers[0].restart();
    assert_eq!(receiver.wait_for(1).await[0].header("authorization"), Some("Bearer outbound-token"));
}

#[tokio::test]
async fn a_url_changed_in_nats_is_not_sent_the_sealed_credentials() {
    let receiver = Receiver::start().await;
    let elsewhere = Receiver::start().await;
    let mut hub = Hub::separate(&[secret("token", "sealed"), to("billing", &receiver, bearer("token"))]).await;
    hub.dispatchers[0].stop().await;
    hub.main().stop().await;
    hub.sender().post("waiting").await.accepted();

    // An ingest pod has no key to the credentials, but it can write to NATS.
    let jetstream = hub.jetstream().await;
    let subject = "$KV.WS_config.current";
    let current = jetstream.api("STREAM.MSG.GET.KV_WS_config", json!({"last_by_subj": subject})).await;
    let stored = BASE64_STANDARD.decode(current["message"]["data"].as_str().unwrap()).unwrap();
    let (head, gzipped) = stored.split_at(stored.windows(3).position(|bytes| bytes == [0x1f, 0x8b, 0x08]).unwrap());
    let mut config = String::new();
    GzDecoder::new(gzipped).read_to_string(&mut config).unwrap();
    assert!(config.contains(&receiver.url()), "{config}");
    let mut changed = GzEncoder::new(head.to_vec(), Compression::fast());
    changed.write_all(config.replace(&receiver.url(), &elsewhere.url()).as_bytes()).unwrap();
    jetstream.client.request(subject, changed.finish().unwrap().into()).await.unwrap();

    hub.dispatchers[0].restart();
    eventually("the dispatcher runs the changed config", async || {
        hub.metrics().await.get("destination_online", &[("destination", "billing")]).is_some()
    })
    .await;

    assert_nothing_more_arrives(&elsewhere).await;
    assert_eq!(elsewhere.count(), 0);
    hub.main().restart();
    assert_eq!(receiver.wait_for(1).await[0].header("authorization"), Some("Bearer sealed"));
}

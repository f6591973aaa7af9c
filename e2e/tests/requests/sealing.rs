//! Credentials open only for the places that they were sealed for.

use std::io::{Read, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, destination, eventually, secret, throughout};

use crate::issuer::{CLIENT_SECRET, Issuer};
use crate::support::reference;

const SUBJECT: &str = "$KV.WS_config.current";
const GZIP_SIGNATURE: [u8; 3] = [0x1f, 0x8b, 0x08];

/// The config that the operator has published in the test's NATS.
pub struct Published {
    head: Vec<u8>,
    pub json: String,
}

impl Published {
    pub async fn read(hub: &Hub) -> Self {
        let current = hub.jetstream().await.api("STREAM.MSG.GET.KV_WS_config", json!({"last_by_subj": SUBJECT})).await;
        let stored = BASE64_STANDARD.decode(current["message"]["data"].as_str().unwrap()).unwrap();
        let (head, gzipped) = stored.split_at(stored.windows(3).position(|bytes| bytes == GZIP_SIGNATURE).unwrap());
        let mut json = String::new();
        GzDecoder::new(gzipped).read_to_string(&mut json).unwrap();
        Self { head: head.into(), json }
    }

    async fn replace_with(self, config: &Value, hub: &Hub) {
        let mut encoder = GzEncoder::new(self.head, Compression::fast());
        encoder.write_all(config.to_string().as_bytes()).unwrap();
        hub.jetstream().await.client.request(SUBJECT, encoder.finish().unwrap().into()).await.unwrap();
    }
}

#[tokio::test]
async fn a_spec_that_is_changed_in_nats_gets_no_sealed_secret() {
    let issuer = Issuer::start().await;
    let api = Receiver::start().await;
    let elsewhere = Receiver::start().await;
    let bearer = json!({"auth": {"bearer": {"secretRef": reference("client")}}});
    let mut hub = Hub::separate(&[
        api.destination("token-url", issuer.spec(json!({}))),
        api.destination("path", bearer),
        destination("secret-url", json!({"urlSecretRef": reference("url")})),
        secret("client", CLIENT_SECRET),
        secret("url", &api.url()),
    ])
    .await;
    hub.dispatchers[0].stop().await;
    hub.main().stop().await;
    hub.sender().post("waiting").await.accepted();

    let published = Published::read(&hub).await;
    assert!(!published.json.contains("s3cret"), "{}", published.json);
    let mut config: Value = serde_json::from_str(&published.json).unwrap();
    for entry in config["destinations"].as_array_mut().unwrap() {
        match entry["name"].as_str().unwrap() {
            "token-url" => entry["spec"]["auth"]["oauth2"]["tokenUrl"] = json!(elsewhere.url()),
            "path" => entry["spec"]["request"] = json!({"path": "/echo"}),
            _ => entry["spec"] = json!({"url": elsewhere.url()}),
        }
    }
    published.replace_with(&config, &hub).await;
    hub.dispatchers[0].restart();

    eventually("the dispatcher runs the changed config", async || {
        let metrics = hub.metrics().await;
        ["token-url", "path", "secret-url"]
            .iter()
            .all(|id| metrics.get("destination_online", &[("destination", id)]).is_some())
    })
    .await;
    let requests = || api.count() + elsewhere.count() + issuer.endpoint.count();
    throughout(Duration::from_secs(2), "nothing is sent", async || requests() == 0).await;
    hub.main().restart();
    api.wait_for(3).await;
    assert_eq!(elsewhere.count(), 0);
}

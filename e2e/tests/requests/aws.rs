//! `auth.aws` with keys from a Secret. botocore is the judge of each signature.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_signed_for_aws, merge, secret};

use crate::support::wait_for_failure;

const SECRET_KEY: &str = "a/secret+key";

fn keys(more: Value) -> Value {
    let entries = merge(json!({"AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": format!("{SECRET_KEY}\n")}), more);
    merge(secret("aws", "unused"), json!({"stringData": entries}))
}

fn spec(service: &str, more: Value) -> Value {
    merge(json!({"auth": {"aws": {"region": "eu-north-1", "service": service, "secretRef": {"name": "aws"}}}}), more)
}

#[tokio::test]
async fn the_signature_covers_the_request_as_it_is_sent_and_no_senders_wish() {
    let [plain, shaped, bucket, bulk] = [(); 4].map(|()| Receiver::start());
    let (plain, shaped, bucket, bulk) = tokio::join!(plain, shaped, bucket, bulk);
    let template = json!({
        "path": "/a b/${body.key}", "query": {"z": "${body.key}", "a": "", "m": "1 + 1"},
        "headers": {"X-Amz-Target": "AmazonSQS.SendMessage", "X-Amz-Meta-Note": "two  spaces"},
    });
    let hub = Hub::run(&[
        plain.destination("plain", spec("sqs", json!({"url": format!("{}?x=a+b", plain.url())}))),
        shaped.destination("shaped", spec("execute-api", json!({"request": template}))),
        bucket.destination("bucket", spec("s3", json!({"request": {"method": "PUT", "path": "/day=1/${body.key}"}}))),
        bulk.destination("bulk", spec("es", json!({"batch": {"format": "NDJSON"}, "compression": "gzip"}))),
        keys(json!({"AWS_SESSION_TOKEN": "session"})),
    ])
    .await;
    let headers =
        [("content-type", "application/json"), ("x-amz-acl", "public-read"), ("x-amz-date", "19700101T000000Z")];

    hub.sender().post_to("/", &headers, r#"{"key": "é:+ ~*"}"#).await.accepted();

    for (receiver, service) in [(&plain, "sqs"), (&shaped, "execute-api"), (&bucket, "s3"), (&bulk, "es")] {
        let request = receiver.wait_for(1).await.remove(0);
        assert_signed_for_aws(&request, ("AKID", SECRET_KEY), service).await;
        assert_eq!([request.header("x-amz-security-token"), request.header("x-amz-acl")], [Some("session"), None]);
    }
    assert!(bucket.requests()[0].target.ends_with("/day%3D1/%C3%A9%3A%2B%20~%2A"));
    assert_eq!(bulk.requests()[0].header("content-encoding"), Some("gzip"));
}

#[tokio::test]
async fn expired_keys_are_an_outage_and_the_answer_does_not_show_them() {
    let api = Receiver::answering(|request| {
        let token = request.header("x-amz-security-token").unwrap();
        let bytes = format!("<CanonicalRequestBytes>{}</CanonicalRequestBytes>", hex::encode(token));
        Reply::status(400)
            .body(format!("<Error><Code>ExpiredToken</Code><Message>expected {token}</Message>{bytes}</Error>"))
    });
    let api = api.await;
    let hub = Hub::run(&[
        api.destination("api", spec("sqs", json!({"finalStatuses": [400]}))),
        keys(json!({"AWS_SESSION_TOKEN": "hunter2"})),
    ])
    .await;

    hub.sender().post("one").await.accepted();

    let status = wait_for_failure(&hub, "api", "expected [redacted]").await;
    assert!(!status.to_string().contains(&hex::encode("hunter2")), "{status}");
    hub.wait_for_state("api", "Offline").await;
    hub.wait_for_queues("api", [1, 0, 0]).await;
}

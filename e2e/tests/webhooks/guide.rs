//! "Send webhooks to your customers", step by step. Only its hosts and its times are changed.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use waystation_e2e::{Hub, Received, Receiver, documented, eventually, from_yaml, merge, secret, settings};

const SECOND_KEY: &str = "whsec_YW5vdGhlci1rZXktb2YtZW5vdWdoLWJ5dGVz";

fn block(text: &str) -> Vec<Value> {
    from_yaml(&documented("webhooks.md", text))
}

async fn run(hub: &Hub, text: &str) {
    for line in documented("webhooks.md", text).lines() {
        hub.cli(&Vec::from_iter(line.split(' ').skip(1))).await.success();
    }
}

async fn post(hub: &Hub, changes: Value) -> Value {
    let event = merge(block(r#""invoice": 1"#).remove(0), changes);
    let headers =
        [("authorization", "Bearer product-token"), ("content-type", "application/json"), ("x-internal", "1")];
    hub.sender().post_with(&headers, event.to_string()).await.accepted()
}

async fn delivery_of(receiver: &Receiver, invoice: u32) -> Received {
    let has_it =
        |request: &Received| request.succeeded() && request.text().contains(&format!(r#""invoice":{invoice},"#));
    eventually("the invoice arrives", async || receiver.requests_where(has_it).pop()).await
}

fn is_signed_by(request: &Received, key: &str) -> bool {
    standardwebhooks::Webhook::new(key).unwrap().verify(&request.body, &request.headers).is_ok()
}

async fn apply(hub: &Hub, manifests: &[Value]) {
    hub.write(manifests).await;
    for id in ["webhooks/acme", "webhooks/notify"] {
        hub.wait_for(id, "is ready", |status| status["ready"] == true).await;
    }
}

#[tokio::test]
async fn the_guide_leads_from_a_new_customer_through_an_outage_to_filling_in() {
    let [customer, product] = [Receiver::start().await, Receiver::start().await];
    let mut values = block("watchNamespaces").remove(0)["settings"].take();
    values["tenants"][0]["egress"] = json!({"allow": ["127.0.0.0/8"]});
    let [key, acme] = <[Value; 2]>::try_from(block("disableAfter")).unwrap();
    let first_key = key["stringData"]["first"].as_str().unwrap().to_owned();
    let mut manifests = [
        key,
        merge(acme, json!({"spec": {"url": customer.url(), "disableAfter": "3s", "offlineRetry": "200ms"}})),
        merge(block("hubEvents").remove(0), json!({"spec": {"url": product.url()}})),
        settings(values),
        merge(secret("product", ""), json!({"stringData": {"token": "product-token"}})),
    ];
    let hub = Hub::builder().separate(1, 1).launch(&manifests).await;
    apply(&hub, &manifests).await;

    eventually("it has an owner", async || hub.destination("webhooks/acme").await["owner"].is_string()).await;
    run(&hub, "waystation ping").await;
    assert!(is_signed_by(&customer.requests()[0], &first_key));
    for other in [json!({"customer": "other"}), json!({"type": "user.created"})] {
        assert_eq!(post(&hub, other).await["destinations"], 0);
    }
    post(&hub, json!({})).await;
    let first = delivery_of(&customer, 1).await;
    assert!(is_signed_by(&first, &first_key));
    assert_eq!([first.header("content-type"), first.header("x-internal")], [Some("application/json"), None]);

    // The keys overlap. Once the old one has ended, it signs no more and its entry can go.
    let is_pinged_with = async |keys: [bool; 2]| {
        hub.cli(&["ping", "webhooks/acme"]).await.succeeded()
            && [&first_key, SECOND_KEY].map(|key| is_signed_by(&customer.requests().pop().unwrap(), key)) == keys
    };
    let sign_until = |manifests: &mut [Value], wait: Duration| {
        manifests[1]["spec"]["signing"] = block("until:").remove(0)["signing"].take();
        let until = jiff::Timestamp::try_from(SystemTime::now() + wait).unwrap();
        manifests[1]["spec"]["signing"]["secretRefs"][1]["until"] = json!(until.to_string());
    };
    manifests[0]["stringData"]["second"] = json!(SECOND_KEY);
    sign_until(&mut manifests, Duration::from_hours(1));
    apply(&hub, &manifests).await;
    eventually("both keys sign", async || is_pinged_with([true, true]).await).await;
    sign_until(&mut manifests, Duration::from_secs(2));
    manifests[0]["stringData"].as_object_mut().unwrap().remove("first");
    apply(&hub, &manifests).await;
    eventually("only the new key signs", async || is_pinged_with([false, true]).await).await;

    customer.answer_status(503);
    post(&hub, json!({"invoice": 2})).await;
    let event = |kind| json!({"customer": "acme", "event": format!("dev.waystation.destination.{kind}")}).to_string();
    product.wait_for_bodies([event("offline"), event("disabled")]).await;
    hub.wait_for("webhooks/acme", "is disabled", |status| status["state"] == "Disabled").await;
    let mut last = 2;
    eventually("an invoice is dropped", async || {
        last += 1;
        post(&hub, json!({"invoice": last})).await["destinations"] == 0
    })
    .await;

    customer.answer_status(200);
    run(&hub, "waystation ping").await;
    run(&hub, "waystation enable").await;
    for invoice in 2..=last {
        delivery_of(&customer, invoice).await;
    }
    product.wait_for_bodies([event("offline"), event("disabled"), event("online")]).await;
    hub.wait_for_queues("webhooks/acme", [0, 0, 0]).await;
    assert_eq!(customer.delivered().iter().filter(|body| body.contains("invoice")).count(), last as usize);
}

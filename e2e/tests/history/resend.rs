//! `waystation resend`.

use std::process::Command;

use serde_json::json;
use waystation_e2e::{
    Hub, Process, Receiver, Signal, assert_mentions, eventually, merge, numbered_noise, secret, tenant, waystation,
};

use crate::support::{copy_in, order, post_orders, resend, run, story, with_bodies};

#[tokio::test]
async fn named_messages_can_get_new_ids_which_lead_back_to_their_stories() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[with_bodies(json!({})), receiver.destination("billing", json!({}))]).await;
    post_orders(&hub, [0]).await;
    let id = hub.sender().post_with(&[("idempotency-key", "k")], order(1)).await.id();
    hub.sender().post_with(&[("idempotency-key", "k")], order(1)).await.accepted();
    hub.wait_for_queues("billing", [0, 0, 0]).await;

    assert_eq!(resend(&hub, "billing --all --dry-run").await, 2, "a duplicate is not a message of its own");
    assert_eq!(resend(&hub, &format!("billing {id} --new-ids")).await, 1);

    let request = receiver.wait_for(3).await.remove(2);
    assert_eq!(request.text(), order(1));
    assert_ne!(request.id(), id);
    assert_eq!(story(&hub, request.id()).await["id"], id);
    assert_eq!(copy_in(&hub, &id, "billing", "delivered").await["events"][0]["newId"], request.id());
    assert_eq!(resend(&hub, &format!("billing {id}")).await, 1, "the key's window does not suppress a resend");
    receiver.wait_for(4).await;
    assert_eq!(run(&hub, "resend billing 0199f3a2-0000-7000-8000-000000000000").await.code, Some(3));
}

#[tokio::test]
async fn resend_obeys_the_present_filter_and_counts_what_has_no_body() {
    let receiver = Receiver::start().await;
    let billing = |spec| receiver.destination("billing", spec);
    let hub = Hub::run(&[with_bodies(json!({"history": {"bodies": false}})), billing(json!({}))]).await;
    post_orders(&hub, [0]).await;
    hub.apply(&[with_bodies(json!({})), billing(json!({}))]).await;
    post_orders(&hub, 1..4).await;
    hub.apply(&[with_bodies(json!({})), billing(json!({"exclude": [{"cel": "body.order == 2"}]}))]).await;

    let resent = run(&hub, "resend billing --all -o json").await;

    assert_eq!(resent.json(), json!({"resent": 2, "filtered": 1, "withoutBody": 1}));
    assert_eq!(resent.code, Some(5));
    assert_mentions(&resent.stderr, &["present filter", "bodies history does not have"]);
}

#[tokio::test]
async fn a_backfill_counts_the_messages_on_which_the_filter_cannot_decide() {
    let receiver = Receiver::start().await;
    let before = [with_bodies(json!({})), receiver.destination("own", json!({"suspend": true}))];
    let hub = Hub::run(&before).await;
    for amount in [json!(500), json!("500"), json!(5)] {
        hub.sender().post(json!({"amount": amount}).to_string()).await.accepted();
    }
    let large =
        |id, durable| receiver.destination(id, json!({"durable": durable, "include": [{"cel": "body.amount > 100"}]}));
    hub.apply(&[&before[..], &[large("kept", true), large("fleeting", false)]].concat()).await;

    for id in ["kept", "fleeting"] {
        let resent = run(&hub, &format!("resend {id} --missing -o json")).await;
        assert_eq!(resent.json(), json!({"resent": 1, "unsearched": 1}), "{id}");
    }
}

#[tokio::test]
async fn a_tenant_is_never_sent_another_senders_messages() {
    let receiver = Receiver::start().await;
    let sender = |name: &str| json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": name, "key": "value"}]});
    let tenants = json!([tenant("team-a", json!({"senders": ["shop"]}))]);
    let settings = with_bodies(json!({"ingest": {"senders": [sender("shop"), sender("payroll")]}, "tenants": tenants}));
    let before = [settings, secret("shop", "shop-token"), secret("payroll", "payroll-token")];
    let hub = Hub::run(&[&before[..], &[receiver.destination("own", json!({"suspend": true}))]].concat()).await;
    for name in ["shop", "payroll"] {
        hub.sender().post_with(&[("authorization", &format!("Bearer {name}-token"))], name).await.accepted();
    }
    let tenants = merge(receiver.destination("events", json!({})), json!({"metadata": {"namespace": "team-a"}}));
    hub.write(&[&before[..], &[tenants]].concat()).await;
    hub.wait_for("team-a/events", "is ready", |status| status["ready"] == true).await;

    assert_eq!(resend(&hub, "team-a/events --missing").await, 1);

    assert_eq!(receiver.wait_for(1).await[0].text(), "shop");
}

#[tokio::test]
async fn what_a_tenants_costly_filter_rejects_is_never_missing() {
    let receiver = Receiver::start().await;
    let before = [
        with_bodies(json!({"tenants": [tenant("team", json!({}))]})),
        receiver.destination("own", json!({"suspend": true})),
    ];
    let hub = Hub::run(&before).await;
    let message = |from: u32| json!({"a": Vec::from_iter(0..150), "b": Vec::from_iter(from..from + 150)}).to_string();
    for from in [149, 300] {
        hub.sender().post(message(from)).await.accepted();
    }
    let costly = json!({"include": [{"cel": "body.a.exists(x, body.b.exists(y, x == y))"}]});
    let tenants = merge(receiver.destination("costly", costly), json!({"metadata": {"namespace": "team"}}));
    hub.write(&[&before[..], &[tenants]].concat()).await;
    hub.wait_for("team/costly", "is ready", |status| status["ready"] == true).await;
    let rejected_at_delivery = hub.sender().post(message(400)).await.id();
    copy_in(&hub, &rejected_at_delivery, "team/costly", "dropped").await;

    assert_eq!(resend(&hub, "team/costly --missing").await, 1);

    assert_eq!(receiver.wait_for(1).await[0].text(), message(149));
    assert_eq!(resend(&hub, "team/costly --missing").await, 0);
}

#[tokio::test]
async fn a_resend_leaves_half_the_queue_to_senders_and_can_be_resumed() {
    let receiver = Receiver::start().await;
    let billing =
        |more| receiver.destination("billing", merge(json!({"storage": {"queue": "256Ki"}, "ordering": {}}), more));
    let hub = Hub::run(&[with_bodies(json!({})), billing(json!({"exclude": [{"all": true}]}))]).await;
    let body = |number: usize| numbered_noise(number, 4000);
    for number in 0..100 {
        hub.sender().post(body(number)).await.accepted();
    }
    hub.apply(&[with_bodies(json!({})), billing(json!({"suspend": true}))]).await;
    let mut command = Command::new(waystation());
    command.args(["resend", "billing", "--missing", "--admin-url", &hub.operators[0].admin_url()]);
    let mut first = Process::spawn("resend", command);
    hub.wait_for("billing", "is filling", |status| status["queued"].as_u64() > Some(25)).await;

    first.signal(Signal::SIGINT);
    assert_eq!(first.exited().await.code(), Some(5));
    let queued = hub.destination("billing").await["queued"].as_u64().unwrap();
    assert!(queued < 35, "{queued} are queued");
    hub.sender().post("live").await.accepted();
    hub.apply(&[with_bodies(json!({})), billing(json!({}))]).await;
    let log = first.log();
    let cursor = log.split("--resume ").nth(1).expect("a cursor").trim();

    assert_eq!(resend(&hub, &format!("billing --missing --resume {cursor}")).await, 100 - queued);
    eventually("all have arrived", async || receiver.count() == 101).await;
    let resent: Vec<_> = receiver.delivered().into_iter().filter(|text| text != "live").collect();
    assert!(resent.into_iter().eq((0..100).map(body)));
}

//! Several arrivals of one idempotency key.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, assert_mentions, eventually};

use crate::support::{copy_in, each, forget, found, order, resend, run, story, with_bodies};

const KEY: &[(&str, &str)] = &[("idempotency-key", "k")];

#[tokio::test]
async fn a_key_that_is_used_again_after_its_window_is_a_message_of_its_own() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({"suspend": true}));
    let window = |window| [with_bodies(json!({"ingest": {"idempotencyWindow": window}})), billing.clone()];
    let hub = Hub::run(&window("0s")).await;
    hub.sender().post_with(KEY, order(1)).await.accepted();
    let id = hub.sender().post_with(KEY, order(2)).await.id();
    hub.apply(&window("10m")).await;

    assert_eq!(resend(&hub, "billing --all").await, 2);
    let listed = run(&hub, "history -o json").await.success().json();
    let [later, earlier] = each(&listed["messages"], "address")[..] else { panic!("{listed}") };
    for (address, number, other) in [(earlier, 1, later), (later, 2, earlier), (&id, 2, earlier)] {
        let story = story(&hub, address).await;
        assert_eq!(json!([story["fields"]["order"], story["otherUses"]]), json!([number.to_string(), [other]]));
        assert_eq!(run(&hub, &format!("history {address} --body -")).await.success().stdout, order(number));
        if address != id {
            assert_eq!(run(&hub, &format!("show billing {address} --body -")).await.success().stdout, order(number));
        }
    }
    assert_mentions(&run(&hub, &format!("resend billing {id}")).await.failure().stderr, &[earlier, later]);
    assert_eq!(resend(&hub, &format!("billing {later}")).await, 1);
    hub.wait_for_queues("billing", [5, 0, 0]).await;

    run(&hub, &format!("cancel billing {later}")).await.success();
    run(&hub, &format!("cancel billing {earlier}")).await.success();
    assert_eq!(run(&hub, "show billing dead:1 --body -").await.success().stdout, order(2));
    run(&hub, &format!("replay billing {earlier}")).await.success();
    hub.wait_for_queues("billing", [4, 0, 1]).await;
    assert_eq!(run(&hub, "show billing dead:1 --body -").await.success().stdout, order(2));
}

#[tokio::test]
async fn a_message_is_not_missing_where_its_repeat_has_gone() {
    let receiver = Receiver::start().await;
    let destination = |id| receiver.destination(id, json!({"suspend": true}));
    let hub = Hub::run(&[with_bodies(json!({})), destination("first")]).await;
    hub.sender().post_with(KEY, order(1)).await.accepted();
    hub.apply(&[with_bodies(json!({})), destination("first"), destination("second")]).await;
    hub.sender().post_with(KEY, order(1)).await.accepted();
    hub.apply(&[with_bodies(json!({})), destination("first"), destination("second"), destination("third")]).await;

    assert_eq!(resend(&hub, "second --missing").await, 0);
    assert_eq!(resend(&hub, "third --missing --dry-run").await, 1);
    assert_eq!(resend(&hub, "third --missing").await, 1);
    assert_eq!(resend(&hub, "third --missing").await, 0);
    for id in ["first", "second", "third"] {
        assert_eq!(resend(&hub, &format!("{id} --all")).await, 1, "{id}");
        hub.wait_for_queues(id, [2, 0, 0]).await;
    }
}

#[tokio::test]
async fn a_duplicate_tells_the_story_of_a_first_arrival_that_was_not_recorded() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[with_bodies(json!({})), receiver.destination("billing", json!({}))]).await;
    let id = hub.sender().post_with(KEY, order(1)).await.id();
    copy_in(&hub, &id, "billing", "delivered").await;
    forget(&hub, "a").await;

    hub.sender().post_with(KEY, order(1)).await.accepted();

    assert_eq!(found(&hub, "--field order=1 --destination billing --state delivered").await, [id.as_str()]);
    let listed = run(&hub, "history -o json").await.success().json();
    assert_eq!(listed["messages"][0]["destinations"][0]["state"], "delivered", "a search that asks for no state");
    assert_eq!(resend(&hub, "billing --missing").await, 0);
    assert_eq!(resend(&hub, "billing --state delivered").await, 1);
    eventually("it is delivered again", async || receiver.count() == 2).await;
}

#[tokio::test]
async fn a_named_resend_reads_the_arrival_that_went_to_its_destination() {
    let receiver = Receiver::start().await;
    let taking = |id, order| receiver.destination(id, json!({"include": [{"cel": format!("body.order == {order}")}]}));
    let hub = Hub::run(&[with_bodies(json!({})), taking("first", 1), taking("second", 2)]).await;
    hub.sender().post_with(KEY, order(1)).await.accepted();
    let id = hub.sender().post_with(KEY, order(2)).await.id();
    copy_in(&hub, &id, "second", "delivered").await;

    let guess = run(&hub, &format!("resend second {id} --dry-run --cel body.order==1 -o json")).await;
    assert_eq!(guess.json().get("filtered"), None);
    assert_eq!(resend(&hub, &format!("second {id}")).await, 1);

    receiver.wait_for_bodies([order(1), order(2), order(2)]).await;
}

//! A dispatcher of the first release beside this one's operator.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, destination, merge, released_waystation, secret, waystation};

use crate::support::reference;

#[tokio::test]
async fn the_first_release_opens_what_is_sealed_and_sees_no_new_field_until_it_is_replaced() {
    let receiver = Receiver::start().await;
    let spec =
        json!({"url": format!("{}/?key=k", receiver.url()), "auth": {"bearer": {"secretRef": reference("token")}}});
    let mut hub = Hub::separate(&[destination("api", spec.clone()), secret("token", "sealed")]).await;
    hub.dispatchers[0].stop().await;
    hub.dispatchers[0].restart_with(&released_waystation());
    hub.dispatchers[0].ready().await;
    hub.sender().post("first").await.accepted();
    receiver.wait_for_bodies(["first"]).await;

    let reshaped = destination("api", merge(spec, json!({"request": {"text": "No. ${body}"}})));
    hub.write(&[reshaped, secret("token", "sealed")]).await;
    hub.wait_for("api", "is held back", |status| status["reason"] == "AwaitingUpgrade").await;
    hub.sender().post("1").await.accepted();
    receiver.wait_for_bodies(["1"]).await;

    hub.dispatchers[0].stop().await;
    hub.dispatchers[0].restart_with(&waystation());
    hub.wait_for("api", "is ready", |status| status["ready"] == true).await;
    hub.sender().post("2").await.accepted();
    receiver.wait_for_bodies(["No. 2"]).await;
    for request in receiver.requests() {
        assert_eq!((request.target.as_str(), request.header("authorization")), ("/?key=k", Some("Bearer sealed")));
    }
}

//! A dispatcher of the previous release beside this one's operator.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, destination, merge, released_waystation, secret};

use crate::support::reference;

#[tokio::test]
async fn the_previous_release_opens_what_is_sealed_and_gets_edits_that_it_can_read() {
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
    hub.apply(&[reshaped, secret("token", "sealed")]).await;
    hub.sender().post("2").await.accepted();
    receiver.wait_for_bodies(["No. 2"]).await;
    for request in receiver.requests() {
        assert_eq!((request.target.as_str(), request.header("authorization")), ("/?key=k", Some("Bearer sealed")));
    }
}

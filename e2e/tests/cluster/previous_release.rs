//! `helm upgrade` from the previous release's chart and image, under load.

#[path = "../upgrade/scene.rs"]
mod scene;

use scene::{Controls, Scene};
use serde_json::json;
use waystation_e2e::{Output, elastic_settings, released_chart};

use crate::cluster::CrdLock;
use crate::installation::{Installation, chart, image, receiver};

impl Controls for Installation {
    async fn set_hold(&self, _: &Scene, hold: bool) {
        let patch = json!({"spec": {"dispatchFromEndpoint": !hold}}).to_string();
        self.namespace.kubectl(&["patch", "dispatchsettings/default", "--type=merge", "-p", &patch]).await.success();
    }

    async fn cli(&self, args: &[&str]) -> Output {
        Installation::cli(self, args).await
    }
}

#[tokio::test]
async fn an_upgrade_from_the_previous_release_delivers_all_that_it_stored() {
    let released = image("WAYSTATION_TEST_RELEASED_IMAGE").expect("set WAYSTATION_TEST_RELEASED_IMAGE to NAME:TAG");
    let hub = Installation::prepare(CrdLock::alone().await).await;
    let mut scene = Scene::new(receiver(&hub.namespace).await, elastic_settings);
    let mut resources = scene.manifests(false);
    let mut settings = resources.remove(0)["spec"].take();
    // The test turns the hold on and off with kubectl, so Helm must not own that field.
    settings.as_object_mut().unwrap().remove("dispatchFromEndpoint");

    hub.apply(&released_chart(), json!({"image": released, "settings": settings})).await;
    hub.namespace.apply(&resources).await;
    Scene::wait_until_ready(&hub).await;
    scene.ingests = vec![hub.sender().await];
    scene.store_every_kind(&hub).await;

    let upgrade = async {
        hub.apply(&chart(), json!({"settings": settings})).await;
        hub.wait_until_rolled_out(&["statefulset/waystation-nats"]).await;
        scene.wait_for_more_load().await;
    };
    scene.under_load(upgrade).await;

    let new_image = std::env::var("WAYSTATION_TEST_IMAGE").unwrap();
    for pod in hub.pods("app.kubernetes.io/component in (operator, ingest, dispatcher)").await {
        assert_eq!(pod["spec"]["containers"][0]["image"], new_image);
    }
    scene.assert_all_is_delivered(&hub).await;
}

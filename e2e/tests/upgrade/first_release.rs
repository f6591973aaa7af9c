//! What the first release stored opens once all its processes have stopped.

use waystation_e2e::{Hub, HubBuilder, first_release, settings, waystation};

use crate::file_hub::FileHub;

async fn carry_on_from_the_first_release(builder: HubBuilder) {
    let (mut files, scene) = FileHub::with_backlog(builder, first_release(), settings).await;
    // A process that is killed leaves its heartbeat and its claims behind.
    for dispatcher in &mut files.hub.dispatchers {
        dispatcher.kill();
    }
    for service in files.hub.services_mut() {
        service.stop().await;
    }

    files.binary = waystation();
    for service in files.hub.services_mut() {
        service.restart_with(&waystation());
        service.ready().await;
    }

    scene.under_load(scene.wait_for_more_load()).await;
    scene.assert_all_is_delivered(&files).await;
}

#[tokio::test]
async fn separate_services_carry_on_from_the_first_releases_streams() {
    carry_on_from_the_first_release(Hub::builder().separate(1, 1)).await;
}

#[tokio::test]
async fn run_carries_on_from_the_first_releases_data_folder() {
    carry_on_from_the_first_release(Hub::builder()).await;
}

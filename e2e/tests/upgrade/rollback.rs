//! The way back to the previous release.

use waystation_e2e::{Hub, elastic_settings, released_waystation, waystation};

use crate::file_hub::FileHub;
use crate::scene::Controls;

#[tokio::test]
async fn the_previous_release_restores_a_backup_of_this_one() {
    let (mut new, scene) = FileHub::with_backlog(Hub::builder(), waystation(), elastic_settings).await;
    let backup = new.hub.folder().join("hub.backup").display().to_string();
    new.cli(&["backup", &backup]).await.success();
    assert!(new.hub.main().stop().await.success());

    let old = FileHub::start(Hub::builder(), released_waystation(), &scene.manifests(true)).await;
    old.cli(&["restore", &backup]).await.success();

    scene.assert_all_is_delivered(&old).await;
}

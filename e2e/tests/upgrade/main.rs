//! Upgrades from the first release, and rollbacks to it, under load. `scripts/released.sh` builds that release.
//!
//! The same on real pods is in `tests/cluster/first_release.rs`.

#![cfg(test)]

mod scene;

use std::path::{Path, PathBuf};

use waystation_e2e::{Hub, HubBuilder, Output, Receiver, Service, released_waystation, waystation};

use crate::scene::{Controls, Scene};

/// A hub that reads the scene's manifests from a file.
struct FileHub(Hub);

impl Controls for FileHub {
    async fn set_hold(&self, scene: &Scene, hold: bool) {
        self.0.write(&scene.manifests(hold)).await;
    }

    async fn cli(&self, args: &[&str]) -> Output {
        self.0.cli(args).await
    }
}

/// Starts a hub from this binary, and has it store messages of every kind. It is left holding new messages.
async fn hub_with_backlog(builder: HubBuilder, binary: PathBuf) -> (FileHub, Scene) {
    let mut scene = Scene::new(Receiver::start().await);
    let hub = FileHub(builder.binary(binary).start(&scene.manifests(false)).await);
    scene.ingests = hub.0.services().filter(|service| service.ingest_address.is_some()).map(Service::sender).collect();
    scene.store_every_kind(&hub).await;
    (hub, scene)
}

/// Replaces one process gracefully, and lets the mixed hub work for a while.
async fn replace(service: &mut Service, binary: &Path, scene: &Scene) {
    assert!(service.stop().await.success());
    service.restart_with(binary);
    service.ready().await;
    scene.wait_for_more_load().await;
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// The new dispatchers release what the old ingests held.
    Throughout,
    /// The old dispatchers release what the new ingest held, and later hand over with messages in flight.
    EndsMidway,
}

/// The worst order puts the writers first: old pods read the new operator's config, and the new ingest's messages.
async fn upgrade_services(hold: Hold) {
    let (mut hub, scene) = hub_with_backlog(Hub::builder().separate(2, 2), released_waystation()).await;
    let new = waystation();
    let upgrade = async {
        replace(&mut hub.0.operators[0], &new, &scene).await;
        replace(&mut hub.0.ingests[0], &new, &scene).await;
        if hold == Hold::EndsMidway {
            scene.end_hold(&hub).await;
        }
        replace(&mut hub.0.ingests[1], &new, &scene).await;
        for dispatcher in &mut hub.0.dispatchers {
            replace(dispatcher, &new, &scene).await;
        }
    };
    scene.under_load(upgrade).await;
    scene.assert_all_is_delivered(&hub).await;
}

#[tokio::test]
async fn services_are_upgraded_one_at_a_time_during_a_hold() {
    upgrade_services(Hold::Throughout).await;
}

#[tokio::test]
async fn services_are_upgraded_one_at_a_time_while_messages_flow() {
    upgrade_services(Hold::EndsMidway).await;
}

/// The worst order puts the readers first: old dispatchers read the new operator's config and the new ingest's messages.
#[tokio::test]
async fn services_are_rolled_back_one_at_a_time() {
    let (mut hub, scene) = hub_with_backlog(Hub::builder().separate(2, 2), waystation()).await;
    let old = released_waystation();
    let rollback = async {
        for dispatcher in &mut hub.0.dispatchers {
            replace(dispatcher, &old, &scene).await;
        }
        replace(&mut hub.0.operators[0], &old, &scene).await;
        scene.end_hold(&hub).await;
        for ingest in &mut hub.0.ingests {
            replace(ingest, &old, &scene).await;
        }
    };
    scene.under_load(rollback).await;
    scene.assert_all_is_delivered(&hub).await;
}

async fn hand_over_data_folder(from: PathBuf, to: PathBuf) {
    let (mut hub, scene) = hub_with_backlog(Hub::builder(), from).await;
    scene.under_load(replace(hub.0.main(), &to, &scene)).await;
    scene.assert_all_is_delivered(&hub).await;
}

#[tokio::test]
async fn run_carries_on_from_the_first_releases_data_folder() {
    hand_over_data_folder(released_waystation(), waystation()).await;
}

#[tokio::test]
async fn the_first_release_carries_on_from_runs_data_folder() {
    hand_over_data_folder(waystation(), released_waystation()).await;
}

//! A hub of any release that reads the scene's manifests from a file.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use waystation_e2e::{Hub, HubBuilder, Output, Receiver, Service, output};

use crate::scene::{Controls, Scene};

pub struct FileHub {
    pub hub: Hub,
    /// The binary that runs the operating commands.
    pub binary: PathBuf,
}

impl FileHub {
    /// Starts a hub from this binary, and waits until its destinations are ready.
    pub async fn start(builder: HubBuilder, binary: PathBuf, manifests: &[Value]) -> Self {
        let hub = Self { hub: builder.binary(binary.clone()).launch(manifests).await, binary };
        Scene::wait_until_ready(&hub).await;
        hub
    }

    /// Starts a hub from this binary, and has it store messages of every kind. It is left holding new messages.
    pub async fn with_backlog(builder: HubBuilder, binary: PathBuf, settings: fn(Value) -> Value) -> (Self, Scene) {
        let mut scene = Scene::new(Receiver::start().await, settings);
        let started = Self::start(builder, binary, &scene.manifests(false)).await;
        let ingests = started.hub.services().filter(|service| service.ingest_address.is_some());
        scene.ingests = ingests.map(Service::sender).collect();
        scene.store_every_kind(&started).await;
        (started, scene)
    }
}

impl Controls for FileHub {
    async fn set_hold(&self, scene: &Scene, hold: bool) {
        self.hub.write(&scene.manifests(hold)).await;
    }

    async fn cli(&self, args: &[&str]) -> Output {
        let mut command = Command::new(&self.binary);
        command.env_clear().args(args).args(["--admin-url", &self.hub.operators[0].admin_url()]);
        output(command).await
    }
}

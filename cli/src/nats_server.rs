//! The nats-server that `waystation run` starts for itself, and starts again when it ends or stops storing.

mod health;
mod process;
mod program;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use process::{Config, Process};
use tokio::time::sleep;
use tracing::warn;

const RESTART_PAUSE: Duration = Duration::from_millis(500);
const DISK_POLL: Duration = Duration::from_secs(1);
/// The server is started again only once its disk takes this many bytes.
const DISK_TEST_BYTES: usize = 1024 * 1024;

/// A running nats-server with its data in a folder, which no other hub can use meanwhile.
pub(crate) struct NatsServer {
    program: PathBuf,
    folder: PathBuf,
    config: Config,
    url: String,
    storage: u64,
    process: Process,
    _lock: File,
}

impl NatsServer {
    /// Starts this program, or else the nats-server that is installed, and returns once it listens.
    pub(crate) async fn start(program: Option<&Path>, data_dir: &Path, sync_always: bool) -> anyhow::Result<Self> {
        let program = program::choose(program).await?;
        let folder = std::path::absolute(data_dir.join("nats"))?;
        let unusable = || format!("cannot use {} for data; choose a folder with --data-dir", data_dir.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(unusable)?;
        let lock = File::create(folder.join("hub.lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another hub is using {}", data_dir.display()),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }

        let mut config = Config::new(sync_always);
        let process = Process::spawn(&program, &folder, &config).await?;
        // The hub's connections come back to the same port after a restart.
        config.port = Some(process.port);
        // A restart keeps the limit too. One worked out from a disk that is nearly full would be less than the streams hold.
        let storage =
            process.monitor.storage_limit().await.context("nats-server does not say how much it may store")?;
        config.max_file_store = Some(storage);
        let url = format!("nats://{}@127.0.0.1:{}", config.token, process.port);
        Ok(Self { program, folder, config, url, storage, process, _lock: lock })
    }

    /// The server's URL, with the token that it asks for.
    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// The bytes that the server may store, which it works out from its disk.
    pub(crate) fn storage(&self) -> u64 {
        self.storage
    }

    /// Starts the server again whenever it ends or can no longer store. Returns only if that fails.
    pub(crate) async fn keep_running(&mut self) -> anyhow::Error {
        loop {
            tokio::select! {
                status = self.process.child.wait() => warn!(?status, "nats-server has ended, and is started again"),
                reason = health::until_broken(&self.process.monitor) => {
                    warn!(reason, "nats-server can no longer store messages, and is started again");
                }
            }
            // A broken server stays up while the disk is full. It still answers reads, and a new one could not start.
            self.wait_for_disk().await;
            self.process.stop().await;
            sleep(RESTART_PAUSE).await;
            match Process::spawn(&self.program, &self.folder, &self.config).await {
                Ok(process) => self.process = process,
                Err(error) => return error,
            }
        }
    }

    /// Stops the server and waits until it has ended.
    pub(crate) async fn stop(mut self) {
        self.process.stop().await;
    }

    async fn wait_for_disk(&self) {
        let Err(error) = test_disk(&self.folder).await else { return };
        warn!(%error, folder = %self.folder.display(), "waiting until the disk can be written to");
        while test_disk(&self.folder).await.is_err() {
            sleep(DISK_POLL).await;
        }
    }
}

/// Writes a file and removes it. Unlike a look at the free space, this also finds a quota or a read-only mount.
async fn test_disk(folder: &Path) -> io::Result<()> {
    let path = folder.join("disk.test");
    let test = move || {
        let mut file = File::create(&path)?;
        fs::remove_file(&path)?;
        file.write_all(&vec![1; DISK_TEST_BYTES])?;
        file.sync_all()
    };
    tokio::task::spawn_blocking(test).await?
}

//! The nats-server that `waystation run` starts for itself.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

const MISSING: &str = "cannot find nats-server (2.10 or later). Install it from https://nats.io/download or with your \
    package manager (apt install nats-server, brew install nats-server), name it with --nats-server, or use a running \
    one with --nats-url";
const POLL: Duration = Duration::from_millis(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct NatsServer {
    program: PathBuf,
    folder: PathBuf,
    token: String,
    url: String,
    child: Child,
    _lock: File,
}

impl NatsServer {
    pub(crate) async fn start(program: Option<&Path>, data_dir: &Path) -> anyhow::Result<Self> {
        let program = program.map(PathBuf::from).or_else(find).context(MISSING)?;
        let folder = std::path::absolute(data_dir.join("nats"))?;
        let unusable = || format!("cannot use {} for data; choose a folder with --data-dir", data_dir.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(unusable)?;
        let lock = File::create(folder.join("hub.lock")).with_context(unusable)?;
        lock.try_lock().map_err(|_| anyhow!("another hub is using {}", data_dir.display()))?;
        // Other users of this machine can reach loopback too.
        let token = uuid::Uuid::new_v4().simple().to_string();
        let (child, port) = spawn(&program, &folder, &token, None).await?;
        Ok(Self { url: format!("nats://{token}@127.0.0.1:{port}"), program, folder, token, child, _lock: lock })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// Starts the server again whenever it ends. Returns only if that fails.
    pub(crate) async fn keep_running(&mut self) -> anyhow::Error {
        loop {
            let status = self.child.wait().await;
            warn!(?status, "nats-server has ended, and is started again");
            sleep(Duration::from_millis(500)).await;
            match spawn(&self.program, &self.folder, &self.token, self.url.rsplit(':').next()).await {
                Ok((child, _)) => self.child = child,
                Err(error) => return error,
            }
        }
    }

    pub(crate) async fn stop(mut self) {
        if let Some(pid) = self.child.id() {
            _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM);
            _ = timeout(STOP_TIMEOUT, self.child.wait()).await;
        }
    }
}

fn find() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(beside).map(|folder| folder.join("nats-server")).find(|file| file.is_file())
}

/// Returns once the server listens, with its port.
async fn spawn(program: &Path, folder: &Path, token: &str, port: Option<&str>) -> anyhow::Result<(Child, String)> {
    let lease = take_over(folder).await?;
    let config = format!(
        "listen: \"127.0.0.1:{}\"\nauthorization {{ token: \"{token}\" }}\nmax_payload: 8MB\nmax_pending: 256MB\n\
         logfile_size_limit: 8MB\nlogfile_max_num: 2\njetstream {{ store_dir: \".\" }}\n",
        port.unwrap_or("-1")
    );
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(folder.join("nats.conf"))?
        .write_all(config.as_bytes())?;
    let mut command =
        Command::new(std::path::absolute(program).ok().filter(|path| path.exists()).as_deref().unwrap_or(program));
    command
        .args(["--config", "nats.conf", "--log", "nats.log", "--pid", "nats.pid", "--ports_file_dir", "."])
        .current_dir(folder);
    // In a group of its own, Ctrl-C does not stop it before the hub has finished.
    command
        .stdin(lease)
        .stdout(Stdio::null())
        .stderr(File::create(folder.join("nats.err"))?)
        .process_group(0)
        .kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display())).context(MISSING)?;
    loop {
        if let Some(status) = child.try_wait()? {
            let said =
                ["nats.log", "nats.err"].map(|name| fs::read_to_string(folder.join(name)).unwrap_or_default()).concat();
            bail!("nats-server ended at once ({status}): {}", said.lines().last().unwrap_or_default());
        }
        let listed = ports_files(folder)
            .find_map(|path| serde_json::from_slice::<serde_json::Value>(&fs::read(path).ok()?).ok());
        if let Some(port) = listed.as_ref().and_then(|ports| ports["nats"][0].as_str()?.rsplit(':').next()) {
            info!(folder = %folder.display(), port, "started nats-server");
            return Ok((child, port.into()));
        }
        sleep(POLL).await;
    }
}

fn ports_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.extension().is_some_and(|extension| extension == "ports"))
}

/// Stops the server of a hub that was killed, since two on one folder would corrupt it.
///
/// Each server has a locked file as its standard input. So while the lock is taken, the process in `nats.pid` is
/// certainly that server, and no other that has come by its number.
async fn take_over(folder: &Path) -> anyhow::Result<File> {
    let (lease, started) =
        (File::options().read(true).append(true).create(true).open(folder.join("server.lock"))?, Instant::now());
    let mut asked = false;
    while lease.try_lock().is_err() {
        let pid = fs::read_to_string(folder.join("nats.pid")).ok().and_then(|text| text.trim().parse().ok());
        if let Some(pid) = pid.filter(|&pid| pid > 1 && !asked) {
            info!(pid, "stopping the nats-server that an earlier run left behind");
            asked = kill(Pid::from_raw(pid), Signal::SIGTERM).is_ok();
        }
        if started.elapsed() > STOP_TIMEOUT {
            bail!("an earlier nats-server is still using {}: stop it first", folder.display());
        }
        sleep(POLL).await;
    }
    ports_files(folder).chain([folder.join("nats.pid")]).for_each(|path| _ = fs::remove_file(path));
    Ok(lease)
}

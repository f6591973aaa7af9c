//! `console`, and the console that `run` serves.

use std::fs::OpenOptions;
use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_admin::is_owner_or_root;
use waystation_console::{Options, Server};

use super::place::{Place, client_at};
use crate::flags;
use crate::services::listen;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the console is served; only loopback is allowed, and port 0 is any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = flags::loopback)]
    listen: SocketAddr,
    /// Only print the address, and start no browser
    #[arg(long)]
    no_open: bool,
    /// Serve no actions
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    place: Place,
}

/// Serves the console until SIGINT or SIGTERM.
pub(super) async fn console(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A wrong namespace or URL is best reported here. Once the console runs, it waits for a hub that has gone.
    let admin = args.place.connect().await?;
    let announce = |address: &str| _ = writeln!(stdout(), "For another browser: {address}");
    let options = Options { read_only: args.read_only, announce: Box::new(announce), session: None, admits: None };
    let server = Server::new(listen("--listen", args.listen)?, admin, options)?;
    let address = server.address();
    writeln!(stdout(), "The console is at {address}\nThe address works once. Press Ctrl-C to stop.")?;
    if !args.no_open
        && let Err(error) = open::that_detached(&address)
    {
        eprintln!("warning: cannot start a browser, so open the address yourself: {error}");
    }
    tokio::select! {
        served = server.serve() => served?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// The flags of the console that `run` serves.
#[derive(clap::Args)]
pub(crate) struct OwnConsole {
    /// Where the console is served; only loopback is allowed, and port 0 is any free one
    #[arg(long, env = "WAYSTATION_CONSOLE_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = flags::loopback)]
    console_listen: SocketAddr,
    /// Serve no actions in the console
    #[arg(long, env = "WAYSTATION_CONSOLE_READ_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    console_read_only: bool,
}

impl OwnConsole {
    /// Serves a console for the admin API at this address, until the handle is dropped.
    ///
    /// It takes the port and the session of the last run, so that a page which is open recovers. Another user could
    /// have had the port in between, and got the cookie. So this console answers only the hub's own user, and root.
    pub(crate) fn serve(
        &self,
        admin: SocketAddr,
        data_dir: &Path,
    ) -> anyhow::Result<AbortOnDropHandle<std::io::Result<()>>> {
        let file = data_dir.join("console.json");
        let last: Option<LastRun> = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let last_address = last
            .as_ref()
            .filter(|_| self.console_listen.port() == 0)
            .map(|last| SocketAddr::new(self.console_listen.ip(), last.port));
        let listener = match last_address.map(|address| listen("--console-listen", address)) {
            Some(Ok(listener)) => listener,
            _ => listen("--console-listen", self.console_listen)?,
        };
        let port = listener.local_addr()?.port();
        let options = Options {
            read_only: self.console_read_only,
            announce: Box::new(|address| info!("for another browser, the console is at {address}")),
            session: last.filter(|last| last.port == port).map(|last| last.session),
            admits: Some(|peer, port| Box::pin(is_owner_or_root(peer, port))),
        };
        let server = Server::new(listener, client_at(format!("http://{admin}"), None, None), options)?;
        if let Err(error) = (LastRun { port, session: server.session().into() }).save(&file) {
            warn!(file = %file.display(), %error, "cannot remember the console, so its pages will not outlast a restart");
        }
        info!("the console is at {}", server.address());
        Ok(AbortOnDropHandle::new(tokio::spawn(server.serve())))
    }
}

/// What one run's console leaves for the next.
#[derive(Serialize, Deserialize)]
struct LastRun {
    port: u16,
    session: String,
}

impl LastRun {
    fn save(&self, file: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(file.parent().unwrap_or(file))?;
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file)?;
        Ok(serde_json::to_writer(file, self)?)
    }
}

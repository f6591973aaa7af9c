//! A real nginx, as one process.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tokio::net::TcpStream;

use crate::{Process, eventually, tool};

/// Starts nginx in `folder` with these directives in its `http` block, and waits until it listens on `address`.
pub async fn start_nginx(name: &str, folder: &Path, address: SocketAddr, http: &str) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr;
         events {{ worker_connections 1024; }}
         http {{ {} {http} }}",
        temporary.concat()
    );
    std::fs::write(folder.join("nginx.conf"), config).expect("the config is written");
    let mut command = Command::new(tool("nginx"));
    command.arg("-p").arg(folder).args(["-c", "nginx.conf"]);
    let process = Process::spawn(name, command);
    eventually("nginx listens", async || TcpStream::connect(address).await).await;
    process
}

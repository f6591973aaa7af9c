//! The `waystation` binary: flags (`args`), the services (`services`, `run`), the commands that read files
//! (`offline`), and those that call the admin API (`operate`).

mod args;
mod exit;
mod explain;
mod flags;
mod health;
mod http_client;
mod logging;
mod nats_server;
mod nats_store;
mod offline;
mod operate;
mod route_tests;
mod run;
mod services;

use std::process::ExitCode;

// This lists the dependencies among the binary's sources, by which the end-to-end tests tell that it is stale.
const _: [&str; 2] = [include_str!("../../Cargo.toml"), include_str!("../../Cargo.lock")];

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // ring is the one provider that is compiled in, and it builds with nothing but a C compiler.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    exit::report(args::parse().execute())
}

//! Short runs of the fault suite.

use std::process::{Command, ExitStatus};

use waystation_e2e::{PATIENCE, Process, eventually_within};

/// Runs the suite to its end, and returns its status and all that it printed.
async fn chaos(args: &[&str]) -> (ExitStatus, String) {
    // The suite keeps the logs of a run that fails, and one of these runs is meant to.
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut command = Command::new(env!("CARGO_BIN_EXE_chaos"));
    command.args(args);
    if args.contains(&"--no-sync") {
        command.env("TMPDIR", folder.path());
    }
    let mut chaos = Process::spawn("chaos", command);
    let status = eventually_within(PATIENCE * 10, "the fault suite ends", async || chaos.exit_status()).await;
    (status, chaos.log())
}

/// The 43 faults are one of each kind, so both kinds of power cut are among them.
#[tokio::test]
async fn a_replicated_hub_keeps_its_promises_through_every_kind_of_fault_needs_root() {
    let (status, log) = chaos(&["--seed=1", "--faults=43", "--gap=1500", "--messages=10000"]).await;

    assert!(status.success(), "{log}");
    assert!(log.contains("| every NATS node | power cut 1 |"), "{log}");
}

#[tokio::test]
async fn the_ledger_catches_what_a_power_cut_loses_with_syncing_off_needs_root() {
    let (status, log) = chaos(&["--no-sync", "--only=every", "--faults=1", "--gap=3000", "--messages=1000"]).await;

    assert_eq!(status.code(), Some(1), "{log}");
    assert!(log.lines().any(|line| line.starts_with("| Nothing lost |") && line.contains("BROKEN")), "{log}");
}

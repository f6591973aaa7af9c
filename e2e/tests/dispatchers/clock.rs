//! A dispatcher whose own clock is wrong.

use std::process::Command;

use serde_json::json;
use waystation_e2e::{Hub, Process, Receiver, Reply, free_address, throughout, tool, waystation};

use crate::support::{A_WHILE, to};

/// Starts a dispatcher whose wall clock is off by `shift`, such as `+8d`.
fn dispatcher_with_clock(hub: &mut Hub, shift: &str) -> Process {
    let mut command = Command::new(waystation());
    command.current_dir(hub.folder());
    command.args(["dispatcher", "--pod-name=shifted", "--key-dir=keys", "--nats-url", &hub.nats().url()]);
    command.arg(format!("--metrics-listen={}", free_address()));
    command.env("LD_PRELOAD", tool("libfaketime.so.1"));
    command.envs([("FAKETIME", shift), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    Process::spawn("shifted", command)
}

#[tokio::test]
async fn retries_follow_the_clock_of_nats_when_a_dispatchers_is_eight_days_ahead() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let retrying = |every: &str| [to("billing", &receiver, json!({"errorRetry": every}))];
    let mut hub = Hub::separate(&retrying("6h")).await;
    hub.sender().post("before").await.accepted();
    hub.wait_for_queues("billing", [0, 1, 0]).await;

    hub.dispatchers[0].stop().await;
    let mut shifted = dispatcher_with_clock(&mut hub, "+8d");
    hub.sender().post("meanwhile").await.accepted();
    receiver.wait_for(2).await;
    throughout(A_WHILE, "no retry is due", async || receiver.count() == 2).await;
    hub.wait_for_queues("billing", [0, 2, 0]).await;

    // The retry that the shifted dispatcher stored is due on time for the next owner, and not in eight days.
    shifted.stop().await;
    receiver.answer_status(200);
    hub.dispatchers[0].restart();
    hub.apply(&retrying("100ms")).await;
    receiver.wait_for_bodies(["before", "meanwhile"]).await;
}

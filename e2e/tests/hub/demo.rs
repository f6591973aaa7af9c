//! `make demo`.

use std::process::Command;

use waystation_e2e::output;

use crate::support::assert_mentions;

#[tokio::test]
async fn the_demo_shows_a_delivery_an_outage_and_a_dead_letter() {
    let shown = output(Command::new(env!("CARGO_BIN_EXE_demo"))).await.success().stdout;
    let steps = ["attempt 1 -> 200", "Offline: queued 1", "attempt 2 -> 422", "queued 0, retrying 0, dead letters 1"];
    assert_mentions(&shown, &steps);
}

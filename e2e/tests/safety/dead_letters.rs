//! Reading dead letters takes memory for the bytes in flight, whatever the sizes and the gaps among them.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, noise};

use crate::support::post_until_accepted;

/// The operator reads more messages at once while they are small. After this many it reads the most that it ever does.
const SMALL: usize = 127;
const MEMORY_LIMIT: u64 = 128 << 20;

/// Makes small dead letters, a gap in the sequences, and dead letters of 4 MiB. Then lists and replays them all.
async fn assert_read_in_bounded_memory(gap: usize, large: usize) {
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    receiver.stop_recording();
    let spec = json!({"errorGiveup": 0, "storage": {"queue": "256Mi", "deadLetters": "256Mi"}});
    let hub = Hub::separate(&[receiver.destination("billing", spec)]).await;
    let jetstream = hub.jetstream().await;
    hub.sender().post_many(SMALL + gap, |number| number.to_string()).await;
    hub.wait_for("billing", "has the small dead letters", |status| status["queued"] == 0).await;
    let body = noise(4 << 20);
    for _ in 0..large {
        post_until_accepted(&hub, "/", &body).await;
    }
    hub.wait_for("billing", "has the large dead letters", |status| status["queued"] == 0).await;
    let stream = jetstream.stream_name("billing", "dead").await;
    for sequence in SMALL + 1..=SMALL + gap {
        jetstream.api(&format!("STREAM.MSG.DELETE.{stream}"), json!({"seq": sequence, "no_erase": true})).await;
    }
    let dead_letters = jetstream.messages("billing", "dead").await as usize;
    assert!(dead_letters >= SMALL + large);
    let assert_bounded = |command: &str| {
        let peak = hub.operators[0].peak_rss();
        assert!(peak < MEMORY_LIMIT, "the operator took {} MiB for `{command}`", peak >> 20);
    };

    let listed = hub.cli(&["messages", "billing", "--queue=dead", "--limit=1000", "-o", "json"]).await;
    assert_bounded("messages");
    assert_eq!(listed.success().json()["messages"].as_array().unwrap().len(), dead_letters);

    receiver.answer_status(200);
    let replayed = hub.cli(&["replay", "billing", "--all"]).await;
    assert_bounded("replay");
    replayed.success();
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert!(receiver.successes() >= dead_letters);
}

#[tokio::test]
async fn a_large_dead_letter_behind_a_gap_is_read_in_bounded_memory() {
    assert_read_in_bounded_memory(200, 1).await;
}

#[tokio::test]
async fn many_large_dead_letters_behind_small_ones_are_read_in_bounded_memory() {
    assert_read_in_bounded_memory(0, 24).await;
}

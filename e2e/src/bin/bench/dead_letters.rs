//! The operating commands on a great many dead letters.

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use waystation_e2e::{PATIENCE, Process, destination, eventually, waystation};

use crate::nginx::Nginx;
use crate::rig::{MIB, POLL, Rig};

pub struct DeadLetters {
    pub count: u64,
    /// The whole `messages` command, the first time it is run.
    pub first_page: Duration,
    pub replay: Duration,
    /// The operator's resident MiB before the replay, and the most in the replay's first tenth and in all of it.
    pub before: f64,
    pub early_peak: f64,
    pub peak: f64,
}

pub async fn measure(at_least: u64) -> DeadLetters {
    let receiver = Nginx::receiver().await;
    let manifests = |path: &str| {
        let url = format!("{}/{path}", receiver.url());
        [destination("first", json!({"url": url, "errorGiveup": 0, "storage": {"deadLetters": "4Gi"}}))]
    };
    let rig = Rig::start(1, &manifests("reject")).await;
    let queues = rig.queues(&["first"]).await;
    let dead = [rig.stream("first", "dead").await];
    rig.fill(at_least).await;
    rig.drain(&queues).await;
    let count = rig.length(&dead).await;
    assert!(count >= at_least, "only {count} messages became dead letters");

    let start = Instant::now();
    let page = rig.hub.cli(&["messages", "first", "--queue", "dead"]).await.success();
    let first_page = start.elapsed();
    assert!(page.stdout.lines().count() > 10, "the page lists too little: {}", page.text());

    rig.rewrite(&manifests("")).await;
    eventually("the destination takes messages", async || {
        rig.hub.sender().post("trial").await.accepted();
        rig.hub.metrics().await.count("delivery_attempts_total", &[("result", "success")]) > 0
    })
    .await;
    rig.drain(&queues).await;

    let received = receiver.requests().await;
    let resident = || rig.hub.operators[0].rss() as f64 / MIB;
    let before = resident();
    let start = Instant::now();
    let mut command = Command::new(waystation());
    command.args(["replay", "first", "--all", "--admin-url", &rig.hub.operators[0].admin_url()]);
    let mut replay = Process::spawn("replay", command);
    let mut samples = vec![before];
    while replay.is_running() {
        assert!(start.elapsed() < PATIENCE + Duration::from_millis(count), "the replay did not end");
        tokio::time::sleep(POLL * 2).await;
        samples.push(resident());
    }
    let took = start.elapsed();
    assert!(replay.exited().await.success(), "the replay failed: {}", replay.log());
    rig.drain(&queues).await;
    let left = rig.length(&dead).await;
    let received = receiver.requests().await - received;
    assert!(left == 0 && received >= count, "of {count} dead letters, {left} are left and {received} were received");

    let most = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    let early_peak = most(&samples[..=samples.len() / 10]);
    let peak = most(&samples);
    DeadLetters { count, first_page, replay: took, before, early_peak, peak }
}

impl fmt::Display for DeadLetters {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { count, first_page, replay, before, peak, .. } = self;
        write!(
            out,
            "{count}, listed in {first_page:.0?}, replayed in {replay:.1?}; operator {before:.0} to {peak:.0} MiB"
        )
    }
}

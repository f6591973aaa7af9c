//! Finding messages in a large history, and resending a great many.

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use uuid::Uuid;
use waystation_e2e::{PATIENCE, Process, destination, eventually, noise, waystation};
use waystation_history::{Arrival, Attempt, AttemptResult, Batch, Entry, Fact, HistoryStore, Placement, Routing, Step};
use waystation_message::{StoryKey, Timestamp};

use crate::nginx::Nginx;
use crate::rig::{MIB, POLL, Rig};
use crate::wrk::{Posts, Wrk};

/// The large history has this many hours, each with `--messages` messages.
pub const HOURS: u64 = 10;
const HOUR_MICROS: u64 = 3_600_000_000;
/// A pod writes its entries this many times in an hour.
const WRITES_IN_HOUR: u64 = 7200;

pub struct Searches {
    /// The whole commands, the first time that each is run.
    pub by_id: Duration,
    pub by_keyed_id: Duration,
    pub by_field: Duration,
    pub stored_mib: f64,
}

pub struct Resend {
    pub count: u64,
    pub took: Duration,
    /// The operator's resident MiB before the resend, and the most in its first tenth and in all of it.
    pub before: f64,
    pub early_peak: f64,
    pub peak: f64,
    /// The messages that a sender posted meanwhile, and how many of them were refused.
    pub posted: u64,
    pub refused: u64,
}

/// Traffic at an even rate, of which every second message has an idempotency key.
#[derive(Clone, Copy)]
struct Traffic {
    start: Timestamp,
    per_hour: u64,
}

impl Traffic {
    fn key(self, number: u64) -> StoryKey {
        let accepted =
            Timestamp(self.start.0 + (u128::from(number) * u128::from(HOUR_MICROS) / u128::from(self.per_hour)) as u64);
        let random = fastrand::Rng::with_seed(number).u128(..).to_be_bytes();
        let id = if number.is_multiple_of(2) {
            uuid::Builder::from_unix_timestamp_millis(accepted.0 / 1000, random.first_chunk().expect("16 bytes"))
        } else {
            uuid::Builder::from_custom_bytes(random)
        };
        StoryKey { accepted, id: id.into_uuid() }
    }

    /// What ingest and a dispatcher would record between two writes.
    fn batch(self, write: u64) -> Batch {
        let mut batch = Batch::default();
        for number in write * self.per_hour / WRITES_IN_HOUR..(write + 1) * self.per_hour / WRITES_IN_HOUR {
            let key = self.key(number);
            let order = number.to_string();
            let arrival = Arrival {
                idempotency_key: if number.is_multiple_of(2) { "" } else { &order },
                fields: vec![("order", &order)],
                routing: Routing { copies: vec![("first", Placement::Queued)], failures: Vec::new() },
                ..Arrival::new("shop", "/orders", Posts::SMALL.bytes)
            };
            batch.add(&Entry { key, fact: Fact::Arrived(arrival) });
            let result = AttemptResult::Success;
            let attempt =
                Attempt { result, status: Some(200), millis: 1, excerpt: "ok", earlier: 0, earlier_millis: 0 };
            let at = key.accepted + Duration::from_millis(2);
            batch.add(&Entry { key, fact: Fact::Copy { destination: "first", at, step: Step::Attempted(attempt) } });
        }
        batch
    }
}

/// Posting ten million messages would take many minutes. So their entries are written with the pods' own code, in the
/// records that the pods would make of them.
pub async fn searches(per_hour: u64) -> Searches {
    let history = json!({"size": "2Gi", "fields": {"order": {"json": "/order"}}});
    let receiver = Nginx::receiver().await;
    let rig = Rig::with_history(1, &[destination("first", json!({"url": receiver.url()}))], history).await;
    let url = rig.hub.nats.as_ref().expect("the rig's NATS").url();
    let options = waystation_jetstream::NatsOptions { url, prefix: "WS".into(), ..Default::default() };
    let nats = waystation_jetstream::Nats::connect(&options, "bench").await;
    let store = HistoryStore::new(&nats.expect("a connection"));
    eventually("history can be written", async || store.log.info().await).await;
    let traffic = Traffic { start: Timestamp(Timestamp::now().0 - HOURS * HOUR_MICROS), per_hour };
    let writes = stream::iter(0..HOURS * WRITES_IN_HOUR).map(|write| traffic.batch(write).write(&store));
    writes.buffered(8).for_each(async |written| written.expect("the entries are written")).await;
    store.update_index().await.expect("the index is written");
    let info = store.log.info().await.expect("history's size");
    assert_eq!(info.messages(), info.last().sequence, "history has discarded entries");

    let timed = async |args: &[&str], id: Uuid| {
        let start = Instant::now();
        let printed = rig.hub.cli(args).await.success();
        assert!(printed.stdout.contains(&id.to_string()) && printed.stdout.contains("delivered"), "{}", printed.text());
        start.elapsed()
    };
    let by_id = async |number| timed(&["history", &traffic.key(number).id.to_string()], traffic.key(number).id).await;
    // The search goes back from the hour's end, so the hour's first message is the one that takes longest to find.
    let first = 4 * per_hour + per_hour.div_ceil(1000);
    let field = format!("order={first}");
    let [since, until] = [4, 5].map(|hour| traffic.key(hour * per_hour).accepted.to_string());
    Searches {
        by_id: by_id(2 * per_hour).await,
        by_keyed_id: by_id(6 * per_hour + 1).await,
        by_field: timed(&["history", "--field", &field, "--since", &since, "--until", &until], traffic.key(first).id)
            .await,
        stored_mib: info.bytes() as f64 / MIB,
    }
}

/// Posts messages that match nothing, fixes the filter, and has them all sent while a sender goes on posting.
pub async fn resend(at_least: u64) -> Resend {
    let receiver = Nginx::receiver().await;
    // The queue holds only a part of the messages, so a resend that filled it would have the sender refused.
    let spec =
        |wanted: &str| json!({"url": receiver.url(), "include": [{"cel": wanted}], "storage": {"queue": "128Mi"}});
    let history = json!({"size": "4Gi", "bodies": true});
    let rig = Rig::with_history(1, &[destination("first", spec("path == '/trial'"))], history).await;
    let unmatched =
        async || rig.hub.ingests[0].metrics().await.count("ingest_messages_total", &[("result", "unmatched")]);
    let mut wrk = Wrk::start(rig.address(), Posts::SMALL, 60 + at_least / 1000);
    while unmatched().await < at_least {
        assert!(wrk.is_running(), "wrk ran out of time before {at_least} messages were stored");
        tokio::time::sleep(POLL * 10).await;
    }
    wrk.interrupt().await;
    rig.rewrite(&[destination("first", spec("path != ''"))]).await;
    eventually("the filter is fixed", async || rig.hub.sender().post("trial").await.accepted()["destinations"] == 1)
        .await;
    let count = unmatched().await;

    let resident = || rig.hub.operators[0].rss() as f64 / MIB;
    let mut samples = vec![resident()];
    let mut refused = 0;
    let start = Instant::now();
    let mut command = Command::new(waystation());
    command.args(["resend", "first", "--missing", "--admin-url", &rig.hub.operators[0].admin_url()]);
    let mut resend = Process::spawn("resend", command);
    while resend.is_running() {
        assert!(start.elapsed() < PATIENCE + Duration::from_millis(count), "the resend did not end");
        refused += u64::from(rig.hub.sender().post(noise(Posts::SMALL.bytes)).await.status != 202);
        samples.push(resident());
        tokio::time::sleep(POLL).await;
    }
    let took = start.elapsed();
    assert!(resend.exited().await.success(), "the resend failed: {}", resend.log());
    rig.drain(&[rig.stream("first", "queue").await]).await;
    let received = receiver.requests().await;
    let posted = samples.len() as u64 - 1;
    assert!(
        received >= count + posted - refused,
        "of {count} messages and {posted} new ones, {received} were received"
    );

    let most = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    let early_peak = most(&samples[..=samples.len() / 10]);
    Resend { count, took, before: samples[0], early_peak, peak: most(&samples), posted, refused }
}

impl fmt::Display for Searches {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { by_id, by_keyed_id, by_field, stored_mib } = self;
        write!(out, "{stored_mib:.0} MiB; by id {by_id:.0?} and {by_keyed_id:.0?}, by field {by_field:.0?}")
    }
}

impl fmt::Display for Resend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { count, took, before, peak, posted, refused, .. } = self;
        write!(out, "{count} in {took:.1?}; operator {before:.0} to {peak:.0} MiB; {refused} of {posted} posts refused")
    }
}

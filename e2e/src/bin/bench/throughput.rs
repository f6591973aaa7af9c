//! Messages delivered a second, from the start of wrk's load to the end of the drain.

use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use waystation_e2e::{Receiver, destination, merge};

use crate::bulk::{self, Packing};
use crate::nginx::Nginx;
use crate::orders::orders;
use crate::rate::Throughput;
use crate::rig::{Cpu, Rig};
use crate::wrk::{Answers, CONNECTIONS, KEY_HEADER, Keys, Posts, Wrk};

/// Uncounted messages that open the connections, and fill the handlers of destinations that hang.
const WARM_UP: usize = 700;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Nginx,
    OneNode,
    Cluster,
    NginxMedium,
    Medium,
    FanOut,
    Ordered,
    Keyed,
    /// It has a measurement of its own, in [`crate::retries`].
    Retries,
    HistoryOff,
    HistoryBodies,
    BesideSuspended,
    BesideHanging,
    Filter,
    NginxLarge,
    Large,
    /// This and the next have a measurement of their own, in [`crate::bulk`].
    Batched,
    SplitAndBatched,
}

impl Scenario {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::OneNode => "One node",
            Self::Cluster => "Three nodes",
            Self::NginxMedium => "nginx, 10 KiB bodies",
            Self::Medium => "10 KiB bodies",
            Self::FanOut => "Three destinations",
            Self::Keyed => "An idempotency key on each",
            Self::Retries => "Retries that come due at once",
            Self::HistoryOff => "History off",
            Self::HistoryBodies => "History with bodies",
            Self::Ordered => "100 ordering keys",
            Self::BesideSuspended => "Beside 10 suspended",
            Self::BesideHanging => "Beside 10 that hang",
            Self::Filter => "A CEL filter on the body",
            Self::NginxLarge => "nginx, 64 KiB bodies",
            Self::Large => "64 KiB bodies",
            Self::Batched => "Batches of 100 out",
            Self::SplitAndBatched => "Arrays of 100 in, and batches out",
        }
    }

    fn posts(self) -> Posts {
        match self {
            Self::Ordered => Posts { keys: Keys::Ordering, ..Posts::SMALL },
            Self::Keyed => Posts { keys: Keys::Idempotency, ..Posts::SMALL },
            Self::NginxMedium | Self::Medium => Posts::of(10 << 10),
            Self::NginxLarge | Self::Large => Posts::of(64 << 10),
            _ => Posts::SMALL,
        }
    }

    /// The same posts through nginx.
    pub fn nginx(self) -> Self {
        match self {
            Self::Medium => Self::NginxMedium,
            Self::Large => Self::NginxLarge,
            _ => Self::Nginx,
        }
    }

    fn settings(self) -> Value {
        match self {
            Self::HistoryOff => json!({"history": {"retention": 0}}),
            Self::HistoryBodies => json!({"history": {"bodies": true}}),
            _ => json!({}),
        }
    }

    /// The destinations whose deliveries count.
    fn healthy(self) -> &'static [&'static str] {
        if self == Self::FanOut { &["first", "second", "third"] } else { &["first"] }
    }

    fn destinations(self, healthy_url: &str, hanging_url: &str) -> Vec<Value> {
        let own = match self {
            Self::Ordered => json!({"ordering": {"key": [{"header": KEY_HEADER}]}}),
            Self::Filter => json!({"include": [{"cel": "body.kind == 'order'"}]}),
            Self::Large => json!({"storage": {"queue": "32Gi"}}),
            _ => json!({}),
        };
        let spec = merge(json!({"url": healthy_url}), own);
        let healthy = self.healthy().iter().map(|id| destination(id, spec.clone()));
        let others = if matches!(self, Self::BesideSuspended | Self::BesideHanging) { 10 } else { 0 };
        let other = json!({"url": hanging_url, "suspend": self == Self::BesideSuspended});
        healthy.chain((0..others).map(|index| destination(&format!("other-{index}"), other.clone()))).collect()
    }
}

/// The hub is this binary, or else the one under test.
pub async fn measure(scenario: Scenario, seconds: u64, binary: Option<&Path>) -> Throughput {
    let receiver = Nginx::receiver().await;
    match scenario {
        Scenario::Nginx | Scenario::NginxMedium | Scenario::NginxLarge => {
            through_nginx(scenario, seconds, &receiver).await
        }
        Scenario::Batched => bulk::measure(Packing::Out, seconds, &receiver).await,
        Scenario::SplitAndBatched => bulk::measure(Packing::InAndOut, seconds, &receiver).await,
        _ => through_the_hub(scenario, seconds, binary, &receiver).await,
    }
}

async fn through_nginx(scenario: Scenario, seconds: u64, receiver: &Nginx) -> Throughput {
    let proxy = Nginx::proxy(receiver.address).await;
    let cpu = || Cpu::read(None, Some(&proxy.process), Some(&receiver.process));
    let before = cpu();
    let answers = Wrk::start(proxy.address, scenario.posts(), seconds).finish().await;
    let took = answers.took.as_secs_f64();
    let delivered = delivered(&answers, receiver.requests().await);
    Throughput { rate: delivered / took, cpu: cpu().per(delivered, before), memory: None, refused: answers.refused }
}

async fn through_the_hub(scenario: Scenario, seconds: u64, binary: Option<&Path>, receiver: &Nginx) -> Throughput {
    let hanging = Receiver::start().await;
    hanging.hang();
    hanging.stop_recording();
    let destinations = scenario.destinations(&receiver.url(), &hanging.url());
    let nodes = if scenario == Scenario::OneNode { 1 } else { 3 };
    let rig = Rig::launch(nodes, &destinations, scenario.settings(), binary).await;
    let queues = rig.queues(scenario.healthy()).await;
    let bodies = orders(Posts::SMALL.bytes);
    rig.hub.sender().post_many(WARM_UP, |number| bodies[number].clone()).await;
    rig.drain(&queues).await;
    let warm_up = receiver.requests().await;

    let cpu = || Cpu::read(Some(&rig.hub), None, Some(&receiver.process));
    let before = cpu();
    let wrk = Wrk::start(rig.address(), scenario.posts(), seconds);
    let start = Instant::now();
    let answers = wrk.finish().await;
    rig.drain(&queues).await;
    let took = start.elapsed().as_secs_f64();

    assert_eq!(hanging.count() > 0, scenario == Scenario::BesideHanging, "whether the other destinations got requests");
    let delivered = delivered(&answers, (receiver.requests().await - warm_up) / scenario.healthy().len() as u64);
    let cpu = cpu().per(delivered, before);
    let memory = Some(rig.memory());
    Throughput { rate: delivered / took, cpu, memory, refused: answers.refused }
}

/// The receiver's count, held against wrk's so that neither a loss nor duplicates can flatter the rate.
fn delivered(answers: &Answers, received: u64) -> f64 {
    let Answers { accepted, refused, .. } = *answers;
    assert!(accepted > 0 && received >= accepted, "{accepted} accepted, {refused} refused and {received} received");
    received.min(accepted + CONNECTIONS) as f64
}

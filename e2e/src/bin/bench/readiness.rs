//! From `kubectl apply` to `Ready` on a real API server, and what an idle hub costs.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waystation_e2e::{Hub, Kubernetes, Nats, PATIENCE, Receiver, destination, eventually_within};

use crate::rig::Cpu;

/// Time for the last status updates and takeovers, before the hub counts as idle.
const SETTLE: Duration = Duration::from_secs(10);

/// Seconds for each round, both kubectl commands included.
pub struct Apply(pub Vec<f64>);

pub struct Many {
    pub destinations: u64,
    pub ready: Duration,
    /// Per cent of one core.
    pub idle: Cpu,
}

pub async fn apply(rounds: u64) -> Apply {
    let kubernetes = Kubernetes::shared().await;
    let receiver = Receiver::start().await;
    let namespace = kubernetes.namespace().await;
    let _hub = Hub::builder().kubernetes(&kubernetes, &namespace).start(&[]).await;
    let mut times = Vec::new();
    for round in 0..rounds {
        let name = format!("round-{round}");
        let start = Instant::now();
        kubernetes.apply(&namespace, &[destination(&name, json!({"url": receiver.url()}))]).await.success();
        let wait = ["wait", "-n", &namespace, "--for=condition=Ready", "destination", &name];
        kubernetes.kubectl(&wait).await.success();
        times.push(start.elapsed().as_secs_f64());
    }
    Apply(times)
}

pub async fn many(destinations: u64, idle_seconds: u64) -> Many {
    let kubernetes = Kubernetes::shared().await;
    let receiver = Receiver::start().await;
    let namespace = kubernetes.namespace().await;
    let hub = Hub::builder().nats(Nats::cluster().await).kubernetes(&kubernetes, &namespace).start(&[]).await;
    let spec = json!({"url": receiver.url(), "storage": {"queue": "16Mi", "retry": "8Mi", "deadLetters": "8Mi"}});
    let manifests: Vec<Value> =
        (0..destinations).map(|index| destination(&format!("small-{index}"), spec.clone())).collect();

    // The raw list costs kubectl far less CPU, which the hub needs.
    let list = format!("/apis/waystation.dev/v1alpha1/namespaces/{namespace}/destinations");
    let all = async |what: &str, met: fn(&Value) -> bool| {
        eventually_within(PATIENCE * 4, what, async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let listed = kubernetes.kubectl(&["get", "--raw", &list]).await.success().json();
            let count = listed["items"].as_array().into_iter().flatten().filter(|item| met(item)).count() as u64;
            if count == destinations { Ok(()) } else { Err(count) }
        })
        .await;
    };
    let start = Instant::now();
    kubernetes.apply(&namespace, &manifests).await.success();
    all("every destination is Ready", Kubernetes::is_ready).await;
    let ready = start.elapsed();

    // An idle hub is cheap only if it also works.
    hub.sender().post_many(1, |_| "to all").await;
    receiver.wait_for(manifests.len()).await;
    all("every destination has an owner", |item| item["status"]["owner"].is_string()).await;
    tokio::time::sleep(SETTLE).await;

    let before = Cpu::read(Some(&hub), None, None);
    let start = Instant::now();
    tokio::time::sleep(Duration::from_secs(idle_seconds)).await;
    let hundredths = start.elapsed().as_secs_f64() * 1e6 / 100.0;
    Many { destinations, ready, idle: Cpu::read(Some(&hub), None, None).per(hundredths, before) }
}

impl fmt::Display for Apply {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.2?} s", self.0)
    }
}

impl fmt::Display for Many {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} Ready in {:.1?}; idle % of a core: {}", self.destinations, self.ready, self.idle)
    }
}

//! Many destinations at default sizes, on a real API server. Each 1,000 of them have the chart's disk.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waystation_e2e::{
    Hub, Kubernetes, Nats, NatsOptions, PATIENCE, Process, Receiver, Service, destination, elastic_settings,
    eventually_within,
};

/// How long after the last message the hub counts as idle.
const PAUSE: Duration = Duration::from_mins(2);
/// What the chart's default volumes give the pool.
const CHART_POOL_GIB: u64 = 45;
/// The chart's limits for an operator, an ingest pod and a dispatcher.
const CHART_MEMORY_MIB: [u64; 3] = [256, 512, 768];

pub struct Many {
    pub destinations: u64,
    pub ready: Duration,
    /// What one dead receiver may queue beside all the others, as `status` gives it.
    pub capacity_gib: f64,
    /// Per cent of one core while idle, for all our processes together and for the busiest NATS node.
    pub idle_ours: f64,
    pub idle_node: f64,
    /// The same for each process, in words.
    pub idle_parts: String,
    pub edit: Duration,
    pub status: Duration,
    pub first_message: Duration,
    /// From the kill of a dispatcher until every destination has had a message that was posted after it.
    pub takeover: Duration,
    /// Before that kill. Every pod's metrics have been scraped.
    pub memory: PeakMemory,
    /// The peak MiB of the dispatcher that is left, once it has delivered to every destination and been scraped.
    pub survivor_mib: u64,
}

/// The most MiB that any operator, ingest pod and dispatcher has had resident.
pub struct PeakMemory([u64; 3]);

impl PeakMemory {
    fn of(hub: &Hub) -> Self {
        let most = |pods: &Vec<Service>| pods.iter().map(|pod| pod.peak_rss() >> 20).max().unwrap_or_default();
        Self([&hub.operators, &hub.ingests, &hub.dispatchers].map(most))
    }

    pub fn fits(&self) -> bool {
        self.0.iter().zip(CHART_MEMORY_MIB).all(|(peak, limit)| *peak <= limit)
    }
}

impl fmt::Display for PeakMemory {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [operator, ingest, dispatcher] = self.0;
        write!(out, "operator {operator} MiB, ingest {ingest}, dispatcher {dispatcher}")
    }
}

async fn timed(work: impl Future<Output = ()>) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

/// Each process's name, and its share of one core in per cent.
async fn cpu_shares(processes: &[&Process], span: Duration) -> Vec<(String, f64)> {
    let before: Vec<_> = processes.iter().map(|process| process.cpu_time()).collect();
    let span = timed(tokio::time::sleep(span)).await;
    let share = |(process, before): (&&Process, Duration)| {
        (process.name().to_owned(), (process.cpu_time() - before).as_secs_f64() / span.as_secs_f64() * 100.0)
    };
    processes.iter().zip(before).map(share).collect()
}

/// Posts a message until it is accepted, and waits until this many destinations have had it.
async fn deliver(hub: &Hub, receiver: &Receiver, path: &str, destinations: u64) {
    receiver.clear();
    eventually_within(PATIENCE, "a post is accepted", async || {
        hub.sender().post_to(path, &[], "m").await.status == 202
    })
    .await;
    eventually_within(PATIENCE * 2, "each destination has had the message", async || {
        let mut targets: Vec<_> = receiver.requests().into_iter().map(|request| request.target).collect();
        targets.sort();
        targets.dedup();
        if targets.len() as u64 == destinations { Ok(()) } else { Err(targets.len()) }
    })
    .await;
}

/// Waits until this many Destinations are as `met` wants them.
async fn wait_for_all(kubernetes: &Kubernetes, namespace: &str, destinations: u64, met: fn(&Value) -> bool) {
    // The raw list costs kubectl far less CPU, which the hub needs.
    let list = format!("/apis/waystation.dev/v1alpha1/namespaces/{namespace}/destinations");
    eventually_within(PATIENCE * 5, "every Destination is there", async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let listed = kubernetes.kubectl(&["get", "--raw", &list]).await.success().json();
        let count = listed["items"].as_array().into_iter().flatten().filter(|item| met(item)).count() as u64;
        if count == destinations { Ok(()) } else { Err(count) }
    })
    .await;
}

pub async fn measure(destinations: u64, nodes: usize, idle_seconds: u64) -> Many {
    let kubernetes = Kubernetes::shared().await;
    let receiver = Receiver::start().await;
    let namespace = kubernetes.namespace().await;
    let options = NatsOptions { nodes, sync_always: true, max_file_store: "1TB", ..NatsOptions::default() };
    let nats = Nats::start_with(options).await;
    let pool = format!("{}Gi", CHART_POOL_GIB * destinations.div_ceil(1000));
    let builder = Hub::builder().nats(nats).separate(2, 2).flags("operator", &["--storage-pool", &pool]);
    let mut hub = builder.kubernetes(&kubernetes, &namespace).start(&[elastic_settings(json!({}))]).await;
    let manifest = |number: u64, version: u32| {
        let include = json!([{"cel": format!("path in ['/all', '/{number}']")}]);
        destination(
            &format!("d-{number}"),
            json!({"url": format!("{}/{number}/{version}", receiver.url()), "include": include}),
        )
    };
    let manifests: Vec<Value> = (0..destinations).map(|number| manifest(number, 1)).collect();

    let ready = timed(async {
        kubernetes.apply(&namespace, &manifests).await.success();
        wait_for_all(&kubernetes, &namespace, destinations, Kubernetes::is_ready).await;
    })
    .await;
    // An idle hub is cheap only if it also works.
    deliver(&hub, &receiver, "/all", destinations).await;
    tokio::time::sleep(PAUSE).await;

    let nodes = hub.nats.iter().flat_map(|nats| &nats.nodes);
    let processes: Vec<&Process> = hub.services().map(|service| &service.process).chain(nodes).collect();
    let shares = cpu_shares(&processes, Duration::from_secs(idle_seconds)).await;
    let (ours, nodes) = shares.split_at(hub.services().count());

    let first_message = timed(deliver(&hub, &receiver, "/0", 1)).await;
    let status = timed(async { _ = hub.cli(&["status"]).await.success() }).await;
    let capacity = hub.destination("d-0").await["queues"]["queue"]["capacityBytes"].as_f64().expect("a capacity");
    let edit = timed(async {
        kubernetes.apply(&namespace, &[manifest(1, 2)]).await.success();
        kubernetes.kubectl(&["wait", "-n", &namespace, "--for=condition=Ready", "destination", "d-1"]).await.success();
    })
    .await;
    for service in hub.services() {
        service.metrics().await;
    }
    let memory = PeakMemory::of(&hub);
    hub.dispatchers[0].kill();
    let takeover = timed(deliver(&hub, &receiver, "/all", destinations)).await;
    hub.dispatchers[1].metrics().await;
    Many {
        destinations,
        ready,
        capacity_gib: capacity / f64::from(1 << 30),
        idle_ours: ours.iter().map(|(_, share)| share).sum(),
        idle_node: nodes.iter().map(|(_, share)| *share).fold(0.0, f64::max),
        idle_parts: shares.iter().map(|(name, share)| format!("{name} {share:.1}")).collect::<Vec<_>>().join(", "),
        edit,
        status,
        first_message,
        memory,
        survivor_mib: hub.dispatchers[1].peak_rss() >> 20,
        takeover,
    }
}

impl fmt::Display for Many {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { destinations, ready, idle_parts, edit, status, first_message, takeover, survivor_mib, .. } = self;
        write!(out, "{destinations} Ready in {ready:.1?}; idle % of a core: {idle_parts}; ")?;
        write!(out, "edit {edit:.2?}, status {status:.2?}, first message {first_message:.2?}, ")?;
        write!(out, "takeover {takeover:.1?}, after which the dispatcher has peaked at {survivor_mib} MiB")
    }
}

//! Faults of the hub's processes and of NATS's nodes.

use std::time::Duration;

use serde_json::Value;
use waystation_e2e::{Process, Service, Signal};

use crate::destination::Destination;
use crate::load::Load;
use crate::plan::{DISPATCHERS, Group, Harm, INGESTS, Kind, OPERATORS, Resizer, Role};
use crate::stage::Stage;

/// The latency, each way, of a delayed link to NATS.
const LATENCY: Duration = Duration::from_millis(50);

/// A process of the hub, or a node of NATS, by its index.
#[derive(Clone, Copy, PartialEq)]
pub enum Victim {
    Service(Role, usize),
    Node(usize),
}

impl Victim {
    pub fn process(self, stage: &mut Stage) -> &mut Process {
        match self {
            Self::Service(role, index) => service(role, index, stage),
            Self::Node(node) => &mut stage.hub.nats().nodes[node],
        }
    }

    pub(super) fn harm(self, harm: Harm, stage: &mut Stage) {
        match (harm, self) {
            (Harm::Kill, _) => self.process(stage).kill(),
            (Harm::Freeze, _) => self.process(stage).freeze(),
            (Harm::Restart, _) => self.process(stage).signal(Signal::SIGTERM),
            (Harm::CutLinks, Self::Service(role, index)) => service(role, index, stage).cut_links(),
            (Harm::StallLinks, Self::Service(role, index)) => service(role, index, stage).stall_links(),
            (Harm::DelayLinks, Self::Service(role, index)) => {
                for link in &service(role, index, stage).links {
                    link.delay(LATENCY);
                }
            }
            (Harm::CutLinks | Harm::StallLinks | Harm::DelayLinks, Self::Node(_)) => {
                unreachable!("the nodes of NATS have no links")
            }
        }
    }

    pub(super) fn relieve(self, harm: Harm, stage: &mut Stage, load: &Load) {
        match (harm, self) {
            (Harm::CutLinks | Harm::StallLinks | Harm::DelayLinks, Self::Service(role, index)) => {
                service(role, index, stage).restore_links();
            }
            (Harm::Freeze, _) => self.process(stage).thaw(),
            _ => self.restart(stage, load),
        }
    }

    pub fn restart(self, stage: &mut Stage, load: &Load) {
        self.process(stage).restart();
        if let Self::Service(Role::Ingest, index) = self {
            load.restarted(index);
        }
    }
}

pub(super) fn service(role: Role, index: usize, stage: &mut Stage) -> &mut Service {
    match role {
        Role::Operator => &mut stage.hub.operators[index],
        Role::Ingest => &mut stage.hub.ingests[index],
        Role::Dispatcher => &mut stage.hub.dispatchers[index],
    }
}

/// Every process that a fault can harm.
pub fn everyone(stage: &mut Stage) -> Vec<Victim> {
    let mut everyone: Vec<Victim> = (0..stage.hub.nats().nodes.len()).map(Victim::Node).collect();
    for (role, count) in [(Role::Operator, OPERATORS), (Role::Ingest, INGESTS), (Role::Dispatcher, DISPATCHERS)] {
        everyone.extend((0..count).map(|index| Victim::Service(role, index)));
    }
    everyone
}

/// The processes that a fault would harm now, or `None` while NATS has no leader to aim at.
pub(super) async fn victims(kind: Kind, stage: &mut Stage) -> Option<Vec<Victim>> {
    Some(match kind {
        Kind::Service(role, index, _) => vec![Victim::Service(role, index)],
        Kind::Blackout => (0..stage.hub.nats().nodes.len()).map(Victim::Node).collect(),
        Kind::Leader(group, _) | Kind::PowerCut(group) => vec![Victim::Node(leader(group, stage).await?)],
        Kind::Quorum(group, _) => {
            let leader = leader(group, stage).await?;
            vec![Victim::Node(leader), Victim::Node((leader + 1) % stage.hub.nats().nodes.len())]
        }
        Kind::Resize(Resizer::Operator, _) => vec![Victim::Service(Role::Operator, stage.leading_operator().await?)],
        Kind::Resize(Resizer::Ingest(index), _) => vec![Victim::Service(Role::Ingest, index)],
        Kind::Resize(Resizer::Nats, _) => vec![Victim::Node(leader(Group::Cluster, stage).await?)],
        Kind::FillQueue
        | Kind::FillPool
        | Kind::ApiLink(_)
        | Kind::Replace
        | Kind::Edit(_)
        | Kind::Resend
        | Kind::CallerLeaves(_) => Vec::new(),
    })
}

async fn leader(group: Group, stage: &Stage) -> Option<usize> {
    let nats = stage.hub.nats.as_ref()?;
    let page = nats.monitor(0, "jsz?accounts=true&streams=true").await.ok()?;
    let of_stream = |name: &str| {
        let accounts = page["account_details"].as_array()?.iter();
        let mut streams = accounts.filter_map(|account| account["stream_detail"].as_array()).flatten();
        streams.find(|stream| stream["name"] == name).map(|stream| &stream["cluster"])
    };
    let cluster: &Value = match group {
        Group::Cluster => &page["meta_cluster"],
        Group::Leases => of_stream("KV_WS_state")?,
        Group::HealthyQueue => of_stream(&stage.streams[Destination::Healthy as usize][0])?,
        Group::OrderedQueue => of_stream(&stage.streams[Destination::Ordered as usize][0])?,
    };
    nats.node_named(cluster["leader"].as_str()?)
}

pub(super) async fn nats_is_healthy(stage: &mut Stage) -> bool {
    let nats = &*stage.hub.nats();
    let pages = (0..nats.nodes.len()).map(|node| nats.monitor(node, "healthz"));
    let pages = futures::future::join_all(pages).await;
    pages.into_iter().all(|page| page.is_ok_and(|page| page["status"] == "ok"))
}

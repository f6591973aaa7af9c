//! Carries out a plan: begins each fault when it is due and its subject is free, and ends it when its time is up.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use waystation_e2e::{PATIENCE, Process, Service, Signal};

use crate::destination::Destination;
use crate::load::{ACCEPTED, Load, QUEUE_FULL, SENDERS};
use crate::plan::{Edit, Fault, Group, Harm, Kind, Role};
use crate::stage::{CLAIMED, Stage};

const TICK: Duration = Duration::from_millis(100);

pub struct Injector<'a> {
    stage: &'a mut Stage,
    load: &'a Load,
    active: Vec<Active>,
    edits: Vec<Edit>,
    injected: Injected,
}

#[derive(Default)]
pub struct Injected {
    /// By subject, then by harm.
    pub counts: BTreeMap<&'static str, BTreeMap<&'static str, usize>>,
    pub problems: Vec<String>,
}

struct Active {
    fault: Fault,
    began: Duration,
    /// Once lifted, a fault still holds its subject until that is on its feet again.
    lifted: Option<Duration>,
    victims: Vec<Victim>,
    refusals_before: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Service(Role, usize),
    Node(usize),
}

impl<'a> Injector<'a> {
    pub fn new(stage: &'a mut Stage, load: &'a Load) -> Self {
        Self { stage, load, active: Vec::new(), edits: Vec::new(), injected: Injected::default() }
    }

    pub async fn run(mut self, mut plan: Vec<Fault>) -> Injected {
        let start = self.clock();
        let mut last_busy = start;
        while !plan.is_empty() || !self.active.is_empty() {
            tokio::time::sleep(TICK).await;
            self.revive_crashed();
            for mut active in std::mem::take(&mut self.active) {
                if !self.advance(&mut active).await {
                    self.active.push(active);
                }
            }
            let now = self.clock();
            let free = |fault: &Fault| !self.active.iter().any(|active| active.fault.kind.excludes(fault.kind));
            if let Some(next) = plan.iter().position(|fault| start + fault.due <= now && free(fault))
                && let Some(victims) = self.victims(plan[next].kind).await
            {
                self.begin(plan.remove(next), victims).await;
            }
            if !self.active.is_empty() || plan.first().is_none_or(|fault| start + fault.due > now) {
                last_busy = now;
            } else if now - last_busy > PATIENCE {
                self.complain(format!("NATS named no leader for the fault `{}`", plan.remove(0).kind));
            }
        }
        self.injected
    }

    /// `None` while NATS has no leader to aim at.
    async fn victims(&mut self, kind: Kind) -> Option<Vec<Victim>> {
        Some(match kind {
            Kind::Service(role, index, _) => vec![Victim::Service(role, index)],
            Kind::Leader(group, _) => vec![Victim::Node(self.leader(group).await?)],
            Kind::Quorum(group, _) => {
                let leader = self.leader(group).await?;
                vec![Victim::Node(leader), Victim::Node((leader + 1) % self.stage.hub.nats().nodes.len())]
            }
            Kind::FillQueue | Kind::Edit(_) => Vec::new(),
        })
    }

    async fn leader(&self, group: Group) -> Option<usize> {
        let nats = self.stage.hub.nats.as_ref()?;
        let page = nats.monitor(0, "jsz?accounts=true&streams=true").await.ok()?;
        let of_stream = |name: &str| {
            let accounts = page["account_details"].as_array()?.iter();
            let mut streams = accounts.filter_map(|account| account["stream_detail"].as_array()).flatten();
            streams.find(|stream| stream["name"] == name).map(|stream| &stream["cluster"])
        };
        let cluster: &Value = match group {
            Group::Cluster => &page["meta_cluster"],
            Group::Leases => of_stream("KV_WS_state")?,
            Group::HealthyQueue => of_stream(&self.stage.streams[Destination::Healthy as usize][0])?,
            Group::OrderedQueue => of_stream(&self.stage.streams[Destination::Ordered as usize][0])?,
        };
        nats.node_named(cluster["leader"].as_str()?)
    }

    async fn begin(&mut self, fault: Fault, victims: Vec<Victim>) {
        let Fault { kind, lasts, .. } = fault;
        let nodes = victims
            .iter()
            .map(|victim| if let Victim::Node(node) = victim { format!(" nats-{node}") } else { String::new() });
        let (nodes, accepted) = (nodes.collect::<String>(), self.load.count(ACCEPTED));
        self.stage.note(format_args!("{kind}{nodes}, for {lasts:.1?} ({accepted} accepted)"));
        let (subject, harm) = kind.class();
        *self.injected.counts.entry(subject).or_default().entry(harm).or_default() += 1;

        let began = self.clock();
        match kind {
            Kind::Service(role, index, Harm::CutLinks) => self.service(role, index).cut_links(),
            Kind::Service(role, index, Harm::StallLinks) => self.service(role, index).stall_links(),
            Kind::Service(.., harm) | Kind::Leader(_, harm) | Kind::Quorum(_, harm) => {
                for victim in &victims {
                    match harm {
                        Harm::Freeze => self.process(*victim).freeze(),
                        Harm::Restart => self.process(*victim).signal(Signal::SIGTERM),
                        _ => self.process(*victim).kill(),
                    }
                }
            }
            Kind::FillQueue => self.stage.set_cramped_offline(true),
            Kind::Edit(edit) => {
                self.edits.push(edit);
                self.stage.configure(&self.edits).await;
            }
        }
        self.active.push(Active { fault, began, lifted: None, victims, refusals_before: self.load.count(QUEUE_FULL) });
    }

    /// Takes a fault a step further, and says whether it is over.
    async fn advance(&mut self, active: &mut Active) -> bool {
        let (Fault { kind, lasts, .. }, now) = (active.fault, self.clock());
        let Some(lifted) = active.lifted else {
            if now < active.began + lasts {
                return false;
            }
            if let Some(awaited) = self.awaited(active) {
                if now < active.began + PATIENCE {
                    return false;
                }
                self.complain(format!("`{kind}`: waited {PATIENCE:?} in vain for {awaited}"));
            }
            self.lift(active).await;
            active.lifted = Some(now);
            return false;
        };
        if !self.healed(kind).await {
            if now < lifted + PATIENCE {
                return false;
            }
            self.complain(format!("`{kind}`: its subject was not healthy {PATIENCE:?} later"));
        }
        self.stage.ledger.lock().disturbed(active.began..now, in_flight(kind));
        true
    }

    /// What has yet to happen before the fault is lifted.
    fn awaited(&mut self, active: &Active) -> Option<&'static str> {
        match active.fault.kind {
            Kind::FillQueue => (self.load.count(QUEUE_FULL) == active.refusals_before).then_some("a refusal"),
            Kind::Service(.., Harm::Restart) | Kind::Leader(_, Harm::Restart) => {
                active.victims.iter().any(|victim| self.process(*victim).is_running()).then_some("the exit")
            }
            _ => None,
        }
    }

    async fn lift(&mut self, active: &Active) {
        match active.fault.kind {
            Kind::Service(role, index, Harm::CutLinks | Harm::StallLinks) => self.service(role, index).restore_links(),
            Kind::Service(.., harm) | Kind::Leader(_, harm) | Kind::Quorum(_, harm) => {
                for victim in &active.victims {
                    if harm == Harm::Freeze { self.process(*victim).thaw() } else { self.restart(*victim) }
                }
            }
            Kind::FillQueue => self.stage.set_cramped_offline(false),
            Kind::Edit(edit) => {
                self.edits.retain(|other| *other != edit);
                self.stage.configure(&self.edits).await;
            }
        }
    }

    async fn healed(&mut self, kind: Kind) -> bool {
        match kind {
            Kind::Service(role, index, _) => self.service(role, index).probe("/healthz").await == Some(200),
            Kind::Leader(..) | Kind::Quorum(..) => {
                let nats = &*self.stage.hub.nats();
                let pages = (0..nats.nodes.len()).map(|node| nats.monitor(node, "healthz"));
                let pages = futures::future::join_all(pages).await;
                pages.into_iter().all(|page| page.is_ok_and(|page| page["status"] == "ok"))
            }
            Kind::FillQueue | Kind::Edit(_) => true,
        }
    }

    /// A process that exits unasked fails the run. It is started again so that the rest can still be judged.
    fn revive_crashed(&mut self) {
        let hub = &mut self.stage.hub;
        let roles =
            [(Role::Operator, &hub.operators), (Role::Ingest, &hub.ingests), (Role::Dispatcher, &hub.dispatchers)];
        let services = roles.map(|(role, all)| (0..all.len()).map(move |index| Victim::Service(role, index)));
        let everyone = services.into_iter().flatten().chain((0..hub.nats().nodes.len()).map(Victim::Node));
        for victim in everyone {
            let harmed = self.active.iter().any(|active| active.lifted.is_none() && active.victims.contains(&victim));
            if !harmed && let Some(status) = self.process(victim).exit_status() {
                let name = self.process(victim).name().to_owned();
                self.complain(format!("{name} exited by itself ({status})"));
                self.restart(victim);
            }
        }
    }

    fn restart(&mut self, victim: Victim) {
        self.process(victim).restart();
        if let Victim::Service(Role::Ingest, index) = victim {
            self.load.restarted(index);
        }
    }

    fn service(&mut self, role: Role, index: usize) -> &mut Service {
        match role {
            Role::Operator => &mut self.stage.hub.operators[index],
            Role::Ingest => &mut self.stage.hub.ingests[index],
            Role::Dispatcher => &mut self.stage.hub.dispatchers[index],
        }
    }

    fn process(&mut self, victim: Victim) -> &mut Process {
        match victim {
            Victim::Service(role, index) => self.service(role, index),
            Victim::Node(node) => &mut self.stage.hub.nats().nodes[node],
        }
    }

    fn complain(&mut self, problem: String) {
        self.stage.note(format_args!("PROBLEM: {problem}"));
        self.injected.problems.push(format!("at {:.1?}, {problem}", self.clock()));
    }

    fn clock(&self) -> Duration {
        self.stage.ledger.lock().clock()
    }
}

/// How many messages for one destination a fault can catch between two steps, and so cause to be repeated.
fn in_flight(kind: Kind) -> usize {
    match kind {
        Kind::Service(_, _, Harm::Restart) | Kind::Service(Role::Operator, ..) | Kind::FillQueue | Kind::Edit(_) => 0,
        Kind::Service(Role::Ingest, ..) => SENDERS,
        Kind::Service(Role::Dispatcher, ..) => CLAIMED,
        Kind::Leader(..) | Kind::Quorum(..) => SENDERS + CLAIMED,
    }
}

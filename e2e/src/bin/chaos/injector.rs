//! Carries out a plan: begins each fault when it is due and its subject is free, and ends it when its time is up.

use std::collections::BTreeMap;
use std::time::Duration;

use waystation_e2e::PATIENCE;

use crate::faults::{Injection, Victim, everyone};
use crate::load::{ACCEPTED, Load};
use crate::plan::Fault;
use crate::stage::Stage;

const TICK: Duration = Duration::from_millis(100);
/// How long a step of a fault may take after the latest fault began. Each new one can take away what the step needs.
const STEP_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Injector<'a> {
    stage: &'a mut Stage,
    load: &'a Load,
    active: Vec<Active>,
    injected: Injected,
    /// When the latest fault began.
    latest_fault: Duration,
}

#[derive(Default)]
pub struct Injected {
    /// How many faults there were, by subject and then by harm.
    pub counts: BTreeMap<&'static str, BTreeMap<&'static str, usize>>,
    pub problems: Vec<String>,
}

struct Active {
    injection: Injection,
    began: Duration,
    lasts: Duration,
    /// When the fault was lifted. It still keeps other faults from its subject until that has healed.
    lifted: Option<Duration>,
}

impl<'a> Injector<'a> {
    pub fn new(stage: &'a mut Stage, load: &'a Load) -> Self {
        Self { stage, load, active: Vec::new(), injected: Injected::default(), latest_fault: Duration::ZERO }
    }

    pub async fn run(mut self, mut plan: Vec<Fault>) -> Injected {
        let start = self.stage.clock();
        let mut last_busy = start;
        while !plan.is_empty() || !self.active.is_empty() {
            tokio::time::sleep(TICK).await;
            self.revive_crashed();
            for mut active in std::mem::take(&mut self.active) {
                if !self.advance(&mut active).await {
                    self.active.push(active);
                }
            }
            let now = self.stage.clock();
            let free = |fault: &Fault| !self.active.iter().any(|active| active.injection.kind.excludes(fault.kind));
            if let Some(next) = plan.iter().position(|fault| start + fault.due <= now && free(fault))
                && let Some(injection) = Injection::begin(plan[next].kind, self.stage, self.load).await
            {
                self.record(Active { injection, began: now, lasts: plan.remove(next).lasts, lifted: None });
            }
            if !self.active.is_empty() || plan.first().is_none_or(|fault| start + fault.due > now) {
                last_busy = now;
            } else if now - last_busy > PATIENCE {
                self.complain(format!("there was no leader for the fault `{}`", plan.remove(0).kind));
            }
        }
        self.injected
    }

    fn record(&mut self, active: Active) {
        let kind = active.injection.kind;
        let mut nodes = String::new();
        for victim in &active.injection.victims {
            if let Victim::Node(node) = victim {
                nodes += &format!(" nats-{node}");
            }
        }
        let accepted = self.load.count(ACCEPTED);
        self.stage.note(format_args!("{kind}{nodes}, for {:.1?} ({accepted} accepted)", active.lasts));
        let (subject, harm) = kind.class();
        *self.injected.counts.entry(subject).or_default().entry(harm).or_default() += 1;
        self.latest_fault = active.began;
        self.active.push(active);
    }

    /// Takes a fault a step further, and returns whether it is over.
    async fn advance(&mut self, active: &mut Active) -> bool {
        let kind = active.injection.kind;
        let Some(lifted) = active.lifted else {
            let awaited = active.injection.sustain(active.lasts, self.stage, self.load).await;
            let now = self.stage.clock();
            if now < active.began + active.lasts {
                return false;
            }
            if let Some(awaited) = awaited {
                if now < self.latest_fault + STEP_TIMEOUT {
                    return false;
                }
                self.complain(format!("`{kind}`: waited {STEP_TIMEOUT:?} in vain for {awaited}"));
            }
            active.injection.lift(self.stage, self.load).await;
            active.lifted = Some(now);
            return false;
        };
        let now = self.stage.clock();
        if !active.injection.has_healed(self.stage, self.load).await {
            if now < lifted.max(self.latest_fault) + STEP_TIMEOUT {
                return false;
            }
            self.complain(format!("`{kind}`: its subject was not healthy {STEP_TIMEOUT:?} later"));
        }
        self.stage.ledger.lock().disturbed(active.began..now, active.injection.in_flight());
        true
    }

    /// A process that exits unasked fails the run. It is started again so that the rest can still be judged.
    fn revive_crashed(&mut self) {
        for victim in everyone(self.stage) {
            let harms = |active: &Active| active.lifted.is_none() && active.injection.victims.contains(&victim);
            if self.active.iter().any(harms) {
                continue;
            }
            if let Some(status) = victim.process(self.stage).exit_status() {
                let name = victim.process(self.stage).name().to_owned();
                self.complain(format!("{name} exited by itself ({status})"));
                victim.restart(self.stage, self.load);
            }
        }
    }

    fn complain(&mut self, problem: String) {
        self.stage.note(format_args!("PROBLEM: {problem}"));
        self.injected.problems.push(format!("at {:.1?}, {problem}", self.stage.clock()));
    }
}

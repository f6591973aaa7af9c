//! Which measurements the chosen rows need, in what order they run, and what they gave.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;

use crate::arguments::{Arguments, Row};
use crate::loads::LOADS;
use crate::rate::Throughput;
use crate::throughput::{self, Scenario};
use crate::{backlog, dead_letters, disk, elastic, history, latency, many, readiness, retries, throttled};

/// Which binary a measurement runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    This,
    Previous,
}

impl Release {
    /// The name of a scenario under this release.
    pub fn label(self, scenario: Scenario) -> String {
        match self {
            Self::This => scenario.name().to_owned(),
            Self::Previous => format!("{}: the previous release", scenario.name()),
        }
    }
}

/// One entry for each round.
#[derive(Default)]
pub struct Results {
    /// A round that failed is `None`, so that the others stay beside their baselines.
    pub throughput: BTreeMap<(Scenario, Release), Vec<Option<Throughput>>>,
    pub latency: Vec<latency::Latency>,
    pub small_backlog: Vec<backlog::Drain>,
    pub large_backlog: Vec<backlog::Drain>,
    pub dead_letters: Option<dead_letters::DeadLetters>,
    pub searches: Option<history::Searches>,
    pub resend: Option<history::Resend>,
    pub apply: Option<readiness::Apply>,
    pub disk: Option<disk::Disk>,
    pub many: Option<many::Many>,
    pub elastic: Option<elastic::Elastic>,
    pub throttled: Vec<throttled::Throttled>,
    pub failures: Vec<String>,
}

/// Scenarios that are compared run next to each other.
const SCENARIOS: [(Scenario, &[Row]); 18] = [
    (Scenario::Retries, &[Row::Retries]),
    (Scenario::FanOut, &[Row::FanOut]),
    (Scenario::NginxMedium, &[Row::Medium]),
    (Scenario::Medium, &[Row::Medium]),
    (Scenario::OneNode, &[Row::OneNode]),
    (Scenario::Nginx, &[Row::OneNode, Row::Cluster, Row::FanOut, Row::Ordered, Row::Keyed, Row::Retries, Row::Filter]),
    (Scenario::Cluster, &[Row::Cluster, Row::History, Row::Bulk]),
    (Scenario::HistoryOff, &[Row::History]),
    (Scenario::HistoryBodies, &[Row::History]),
    (Scenario::Ordered, &[Row::Ordered]),
    (Scenario::Keyed, &[Row::Keyed]),
    (Scenario::Filter, &[Row::Filter]),
    (Scenario::BesideSuspended, &[Row::Isolation]),
    (Scenario::BesideHanging, &[Row::Isolation]),
    (Scenario::NginxLarge, &[Row::Large]),
    (Scenario::Large, &[Row::Large]),
    (Scenario::Batched, &[Row::Bulk]),
    (Scenario::SplitAndBatched, &[Row::Bulk]),
];

impl Results {
    /// A scenario's rate in each round.
    pub fn rates(&self, scenario: Scenario, release: Release) -> Vec<Option<f64>> {
        let rounds = self.throughput.get(&(scenario, release)).into_iter().flatten();
        rounds.map(|round| round.as_ref().map(|round| round.rate)).collect()
    }

    async fn measure_rates(&mut self, arguments: &Arguments) {
        let mut turns = Vec::new();
        for (scenario, _) in SCENARIOS.into_iter().filter(|(_, rows)| arguments.wants(rows)) {
            turns.push((scenario, Release::This));
            if LOADS.iter().any(|load| load.scenario == scenario && arguments.wants(&[load.row])) {
                turns.push((scenario, Release::Previous));
            }
        }
        for round in 0..arguments.rounds {
            for &(scenario, release) in &turns {
                let name = release.label(scenario);
                let binary = (release == Release::Previous).then_some(arguments.previous_release.as_path());
                let measured = if scenario != Scenario::Retries {
                    attempt(&name, &mut self.failures, throughput::measure(scenario, arguments.seconds, binary)).await
                } else if round < arguments.backlog_rounds {
                    let limit = Duration::from_secs(arguments.retry_seconds);
                    attempt(&name, &mut self.failures, retries::measure(arguments.retries, limit, binary)).await
                } else {
                    continue;
                };
                self.throughput.entry((scenario, release)).or_default().push(measured);
            }
            // So that a machine that drifts favours neither side of a comparison.
            turns.reverse();
        }
    }

    pub async fn measure(&mut self, arguments: &Arguments) {
        let Arguments { rounds, seconds, messages, backlog_rounds, destinations, nodes, idle_seconds, .. } = *arguments;
        self.measure_rates(arguments).await;
        let failures = &mut self.failures;
        for _ in 0..rounds {
            if arguments.wants(&[Row::Latency]) {
                self.latency.extend(attempt("latency", failures, latency::measure(seconds)).await);
            }
            if arguments.wants(&[Row::Throttled]) {
                self.throttled.extend(attempt("throttled", failures, throttled::measure(seconds)).await);
            }
        }
        for round in 0..rounds.max(backlog_rounds) {
            if round < rounds && arguments.wants(&[Row::Drain]) {
                let small = backlog::measure(messages.div_ceil(10));
                self.small_backlog.extend(attempt("small backlog", failures, small).await);
            }
            if round < backlog_rounds && arguments.wants(&[Row::Drain]) {
                self.large_backlog.extend(attempt("large backlog", failures, backlog::measure(messages)).await);
            }
        }
        if arguments.wants(&[Row::Apply]) {
            self.apply = attempt("apply", failures, readiness::apply(rounds)).await;
        }
        if arguments.wants(&[Row::Many]) {
            self.many = attempt("many destinations", failures, many::measure(destinations, nodes, idle_seconds)).await;
        }
        if arguments.wants(&[Row::Disk]) {
            self.disk = attempt("disk", failures, disk::measure(&arguments.previous_release)).await;
        }
        if arguments.wants(&[Row::Elastic]) {
            self.elastic = attempt("elastic queue", failures, elastic::measure(seconds)).await;
        }
        if arguments.wants(&[Row::HistorySearch]) {
            self.searches = attempt("history search", failures, history::searches(messages)).await;
        }
        if arguments.wants(&[Row::Resend]) {
            self.resend = attempt("resend", failures, history::resend(messages)).await;
        }
        if arguments.wants(&[Row::DeadLetters]) {
            self.dead_letters = attempt("dead letters", failures, dead_letters::measure(messages)).await;
        }
    }
}

/// The harness panics when a step fails. That costs one measurement, and not the whole run.
async fn attempt<T: Display>(name: &str, failures: &mut Vec<String>, measure: impl Future<Output = T>) -> Option<T> {
    let start = Instant::now();
    match AssertUnwindSafe(measure).catch_unwind().await {
        Ok(measured) => {
            eprintln!("{name}: {measured} [{:.0?}]", start.elapsed());
            Some(measured)
        }
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            failures.push(format!("{name}: {:.300}", cause.unwrap_or_default()));
            None
        }
    }
}

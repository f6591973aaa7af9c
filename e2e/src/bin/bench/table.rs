//! The results beside their targets, as Markdown.

use std::time::Duration;

use crate::arguments::{Arguments, Row};
use crate::backlog::Drain;
use crate::figure::{Figure, grouped};
use crate::loads::LOADS;
use crate::results::{Release, Results};
use crate::rig::{Cpu, Memory};
use crate::statistics::{Ratio, median, percentile};
use crate::throughput::Scenario;
use crate::{comparison, history, storage_rows, throttled};

/// How much the operator may grow after the first tenth of a replay, for its memory to count as flat.
const FLAT_MIB: f64 = 8.0;
const UNDER_64: &str = "under 64 MiB each";

pub fn render(arguments: &Arguments, results: &Results) -> String {
    let Arguments { rounds, seconds, .. } = arguments;
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let mut lines = vec![format!(
        "\nMedians of {rounds} rounds, each with {seconds} s of load, on {cores} cores. A ratio is the median of the \
         rounds' own ratios, with their range."
    )];
    lines.extend(comparison::table(arguments, results));
    lines.push("\n| Measure | Target | Figure | Result |\n|---|---|---|---|".to_owned());
    if LOADS.iter().any(|load| arguments.wants(&[load.row])) {
        lines.push(line("Peak memory under the loads above", UNDER_64, peak_at_full_rate(results)));
    }
    let all_rows = rows(arguments, results).into_iter().chain(storage_rows::rows(arguments, results));
    for (_, measure, target, figure) in all_rows.filter(|row| arguments.wants(&[row.0])) {
        lines.push(line(&measure, target, figure));
    }
    let costs = costs(results);
    if !costs.is_empty() {
        lines.push("\nCPU time for each message, in µs:\n".to_owned());
        lines.push(format!("| Load | Messages a second (least to most) | {} |", Cpu::PARTS.join(" | ")));
        lines.push(format!("|---|---|{}", "--:|".repeat(Cpu::PARTS.len())));
        lines.extend(costs);
    }
    lines.extend(results.failures.iter().map(|failure| format!("\nFailed: {failure}")));
    lines.join("\n") + "\n"
}

fn line(measure: &str, target: &str, figure: Figure) -> String {
    let (figure, result) = match figure {
        None => (String::new(), "not measured"),
        Some((figure, None)) => (figure, ""),
        Some((figure, Some(reached))) => (figure, if reached { "reached" } else { "not reached" }),
    };
    format!("| {measure} | {target} | {figure} | {result} |")
}

fn rows(arguments: &Arguments, results: &Results) -> Vec<(Row, String, &'static str, Figure)> {
    use Scenario::*;
    let large = grouped(arguments.messages as f64);
    let small = grouped(arguments.messages.div_ceil(10) as f64);
    let rate = |scenario| results.rates(scenario, Release::This);
    let drain = |rounds: &[Drain]| Vec::from_iter(rounds.iter().map(|round| Some(round.rate)));
    let reported = |row, scenario: Scenario| {
        (row, scenario.name().to_owned(), "none; against nginx", share(&rate(scenario), &rate(scenario.nginx()), None))
    };
    let well_paced = "at least 60 a second, at under 1.5 requests each";
    let in_history = grouped((arguments.messages * history::HOURS) as f64);
    vec![
        (
            Row::Latency,
            "POST to delivery, at 1,000 a second on three synced nodes".into(),
            "p99 under 25 ms",
            latency(results),
        ),
        (
            Row::Latency,
            "Peak memory at 1,000 a second".into(),
            UNDER_64,
            peak(results.latency.iter().map(|r| r.memory)),
        ),
        (
            Row::Drain,
            format!("Peak memory with {large} queued"),
            UNDER_64,
            peak(results.large_backlog.iter().map(|round| round.memory)),
        ),
        (
            Row::Drain,
            format!("Draining {large} against {small}"),
            "at most 20% slower",
            share(&drain(&results.large_backlog), &drain(&results.small_backlog), Some(0.8)),
        ),
        (
            Row::Isolation,
            "A healthy destination beside 10 that hang, against 10 suspended".into(),
            "at most 10% slower",
            share(&rate(BesideHanging), &rate(BesideSuspended), Some(0.9)),
        ),
        (Row::Apply, "`kubectl apply` to `Ready`".into(), "under 2 s", apply(results)),
        reported(Row::Filter, Filter),
        reported(Row::Large, Large),
        (
            Row::Bulk,
            Batched.name().into(),
            "at least 1.4 times single messages",
            share(&rate(Batched), &rate(Cluster), Some(1.4)),
        ),
        (
            Row::Bulk,
            SplitAndBatched.name().into(),
            "at least 2.5 times single messages",
            share(&rate(SplitAndBatched), &rate(Cluster), Some(2.5)),
        ),
        (Row::DeadLetters, format!("The first page of {large} dead letters"), "under 1 s", first_page(results)),
        (Row::DeadLetters, "The operator's memory in `replay --all`".into(), "flat", replay(results)),
        (
            Row::History,
            "Default history against history off".into(),
            "at least 0.93",
            share(&rate(Cluster), &rate(HistoryOff), Some(0.93)),
        ),
        (
            Row::History,
            "History with bodies against history off".into(),
            "at least 0.75",
            share(&rate(HistoryBodies), &rate(HistoryOff), Some(0.75)),
        ),
        (Row::HistorySearch, format!("One message by id, among {in_history}"), "under 1 s", by_id(results)),
        (
            Row::HistorySearch,
            format!("The first page of a search by field, in an hour of {large}"),
            "under 3 s",
            by_field(results),
        ),
        (Row::Resend, format!("Resending {large}"), "flat memory, and no sender refused", resend(results)),
        (
            Row::Throttled,
            "A receiver that answers 429 beyond 100 a second".into(),
            well_paced,
            paced(results, |round| round.bare),
        ),
        (
            Row::Throttled,
            "The same, with `Retry-After: 1`".into(),
            well_paced,
            paced(results, |round| round.with_retry_after),
        ),
    ]
}

fn share(rates: &[Option<f64>], baseline: &[Option<f64>], at_least: Option<f64>) -> Figure {
    let ratio = Ratio::of(rates, baseline)?;
    let middle = |rates: &[Option<f64>]| median(rates.iter().flatten().copied()).map(grouped);
    let figure = format!("{ratio}: {} a second against {}", middle(rates)?, middle(baseline)?);
    Some((figure, at_least.map(|least| ratio.median >= least)))
}

fn peak_at_full_rate(results: &Results) -> Figure {
    let loads = LOADS.iter().filter_map(|load| results.throughput.get(&(load.scenario, Release::This)));
    peak(loads.flatten().flatten().filter_map(|round| round.memory))
}

fn latency(results: &Results) -> Figure {
    let rounds = || results.latency.iter();
    let p50 = median(rounds().map(|round| round.p50))?;
    let p99 = median(rounds().map(|round| round.p99))?;
    Some((format!("p99 {p99:.1} ms and p50 {p50:.1} ms, from the start of the POST"), Some(p99 < 25.0)))
}

/// The worst round, since a limit on memory is not met on average.
fn peak(rounds: impl Iterator<Item = Memory>) -> Figure {
    let most =
        rounds.reduce(|a, b| Memory { ingest: a.ingest.max(b.ingest), dispatcher: a.dispatcher.max(b.dispatcher) })?;
    Some((most.to_string(), Some(most.ingest.max(most.dispatcher) < 64.0)))
}

fn apply(results: &Results) -> Figure {
    let times = &results.apply.as_ref()?.0;
    let middle = median(times.clone())?;
    let worst = percentile(times.clone(), 100)?;
    Some((format!("{middle:.2} s (worst {worst:.2} s)"), Some(middle < 2.0)))
}

fn first_page(results: &Results) -> Figure {
    let took = results.dead_letters.as_ref()?.first_page;
    Some((format!("{} ms", took.as_millis()), Some(took < Duration::from_secs(1))))
}

fn replay(results: &Results) -> Figure {
    let run = results.dead_letters.as_ref()?;
    let before = run.before;
    let early = run.early_peak;
    let peak = run.peak;
    let seconds = run.replay.as_secs_f64();
    let figure = format!("{before:.0} MiB before, {early:.0} after a tenth, {peak:.0} at most; {seconds:.0} s in all");
    Some((figure, Some(peak - early < FLAT_MIB)))
}

fn by_id(results: &Results) -> Figure {
    let history::Searches { by_id, by_keyed_id, .. } = *results.searches.as_ref()?;
    let figure = format!("{} ms, or {} ms for an id made from a key", by_id.as_millis(), by_keyed_id.as_millis());
    Some((figure, Some(by_id.max(by_keyed_id) < Duration::from_secs(1))))
}

fn by_field(results: &Results) -> Figure {
    let took = results.searches.as_ref()?.by_field;
    Some((format!("{} ms, with the whole hour read", took.as_millis()), Some(took < Duration::from_secs(3))))
}

fn resend(results: &Results) -> Figure {
    let history::Resend { took, before, early_peak, peak, posted, refused, .. } = *results.resend.as_ref()?;
    let memory = format!("{before:.0} MiB before, {early_peak:.0} after a tenth, {peak:.0} at most");
    let figure =
        format!("{memory}; {refused} of {} posts refused; {} s in all", grouped(posted as f64), took.as_secs());
    Some((figure, Some(peak - early_peak < FLAT_MIB && refused == 0)))
}

fn paced(results: &Results, way: fn(&throttled::Throttled) -> throttled::Drain) -> Figure {
    let rounds = || results.throttled.iter().map(way);
    let rate = median(rounds().map(|round| round.rate))?;
    let requests_per_success = median(rounds().map(|round| round.requests_per_success))?;
    let figure = throttled::Drain { rate, requests_per_success };
    Some((figure.to_string(), Some(rate >= 60.0 && requests_per_success < 1.5)))
}

fn costs(results: &Results) -> Vec<String> {
    let mut lines = Vec::new();
    for ((scenario, release), rounds) in &results.throughput {
        let rounds = Vec::from_iter(rounds.iter().flatten());
        let refused: u64 = rounds.iter().map(|round| round.refused).sum();
        let note = if refused > 0 { format!(" ({refused} posts refused)") } else { String::new() };
        lines.extend(cost(&(release.label(*scenario) + &note), &rounds, |round| (round.rate, round.cpu)));
    }
    lines.extend(cost("A steady load", &results.latency, |round| (crate::latency::RATE as f64, round.cpu)));
    for (name, rounds) in [("The small drain", &results.small_backlog), ("The large drain", &results.large_backlog)] {
        lines.extend(cost(name, rounds, |round| (round.rate, round.cpu)));
    }
    lines
}

fn cost<T>(name: &str, rounds: &[T], read: impl Fn(&T) -> (f64, Cpu)) -> Option<String> {
    let rates = || rounds.iter().map(|round| read(round).0);
    let [middle, least, most] = [median(rates())?, percentile(rates(), 0)?, percentile(rates(), 100)?].map(grouped);
    let times = (0..Cpu::PARTS.len()).map(|part| {
        let time = median(rounds.iter().map(|round| read(round).1.0[part]));
        time.filter(|time| *time > 0.0).map_or_else(String::new, |time| format!("{time:.1}"))
    });
    Some(format!("| {name} | {middle} ({least} to {most}) | {} |", times.collect::<Vec<_>>().join(" | ")))
}

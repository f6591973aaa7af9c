//! The table's rows on the pool and on many destinations.

use std::time::Duration;

use crate::arguments::{Arguments, Row};
use crate::disk::Room;
use crate::figure::{Figure, grouped};
use crate::results::Results;

fn under(took: Duration, seconds: u64) -> (String, Option<bool>) {
    let decimals = if took < Duration::from_secs(10) { 2 } else { 0 };
    (format!("{:.decimals$} s", took.as_secs_f64()), Some(took < Duration::from_secs(seconds)))
}

pub fn rows(arguments: &Arguments, results: &Results) -> Vec<(Row, String, &'static str, Figure)> {
    let many = results.many.as_ref();
    let elastic = results.elastic.as_ref();
    let of_many = |measure: &str, target, figure| (Row::Many, measure.to_owned(), target, figure);
    let of_elastic = |measure: &str, target, figure| (Row::Elastic, measure.to_owned(), target, figure);
    let destinations = grouped(arguments.destinations as f64);
    let nodes = arguments.nodes;
    // A hub with more than 1,000 destinations gets longer for a pass over them all, and has no target for its idle CPU
    // or for a takeover.
    let is_vast = arguments.destinations > 1000;
    let (ready_target, ready_seconds) =
        if is_vast { ("all `Ready` in 300 s", 300) } else { ("all `Ready` in 120 s", 120) };
    let (pass_target, pass_seconds) = if is_vast { ("under 3 s", 3) } else { ("under 2 s", 2) };
    let disk = results.disk.as_ref();
    let of_disk = |measure: &str, target, least: f64, room: Option<Room>| {
        let figure = room.map(|room| (room.to_string(), Some(room.previous / room.this >= least)));
        (Row::Disk, measure.to_owned(), target, figure)
    };
    vec![
        of_disk("Packed messages that a disk holds", "at least 3 times as many", 3.0, disk.map(|disk| disk.packed)),
        of_disk("The same, each stored alone", "at least 1.5 times as many", 1.5, disk.map(|disk| disk.alone)),
        of_many(
            &format!("{destinations} destinations at default sizes, on {nodes} NATS nodes"),
            ready_target,
            many.map(|many| under(many.ready, ready_seconds)),
        ),
        of_many(
            "The same, two minutes after the last message: our processes",
            "under 10% of a core together",
            many.map(|many| (format!("{:.1}%", many.idle_ours), (!is_vast).then_some(many.idle_ours < 10.0))),
        ),
        of_many(
            "The same: the busiest NATS node",
            "under 30% of a core",
            many.map(|many| (format!("{:.0}%", many.idle_node), (!is_vast).then_some(many.idle_node < 30.0))),
        ),
        of_many(
            "The same: one edit, from `kubectl apply` to `Ready`",
            pass_target,
            many.map(|many| under(many.edit, pass_seconds)),
        ),
        of_many(
            "The same: peak memory",
            "within the chart's limits",
            many.map(|many| (many.memory.to_string(), Some(many.memory.fits()))),
        ),
        of_many("The same: `status`", pass_target, many.map(|many| under(many.status, pass_seconds))),
        of_many(
            "The same: the first message after a pause",
            "under 1 s",
            many.map(|many| under(many.first_message, 1)),
        ),
        of_many(
            "The same: a dispatcher is killed",
            "all deliver within 20 s",
            many.map(|many| under(many.takeover, 20)).map(|(figure, verdict)| (figure, verdict.filter(|_| !is_vast))),
        ),
        of_many(
            "The same: the backlog that one dead receiver may build, by `status`",
            "at least 20 GiB",
            many.map(|many| (format!("{:.1} GiB", many.capacity_gib), Some(many.capacity_gib >= 20.0))),
        ),
        of_elastic(
            "The backlog that one really builds, on a small pool",
            "what `status` said",
            elastic.map(|run| {
                let figure = format!(
                    "{:.0} MiB of {} MiB; `status` said {:.0}",
                    run.backlog_mib, run.pool_mib, run.capacity_mib
                );
                (figure, Some(run.backlog_mib > run.capacity_mib * 0.98))
            }),
        ),
        of_elastic(
            "Refusals while a queue grows under full load, with the operator stopped",
            "none",
            elastic.map(|run| {
                let posts = grouped((run.accepted + run.refused) as f64);
                let figure =
                    format!("{} of {posts}, from {:.1} to {:.0} MiB", run.refused, run.first_mib, run.grown_mib);
                (figure, Some(run.refused == 0))
            }),
        ),
        of_elastic(
            "Space is back in the pool after a drain",
            "within a minute",
            elastic.map(|run| under(run.given_back, 60)),
        ),
    ]
}

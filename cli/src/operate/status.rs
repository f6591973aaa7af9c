//! `status`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use tokio::sync::OnceCell;
use waystation_api::{
    CallError, Client, DestinationStatus, EndpointStatus, HistoryStatus, HubStatus, PoolStatus, Problem, Severity,
    TroubleGroup, answer_words,
};
use waystation_crds::resource::{LastFailure, OrphanedQueues};
use waystation_crds::text::printable;
use waystation_crds::{DestinationId, size};
use waystation_message::ENDPOINT;

use super::args::Common;
use super::output::{Format, age, brief, fields, or_dash, relative, table};
use crate::exit::Code;

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

pub(super) async fn status(id: Option<&str>, watch: bool, common: &Common) -> anyhow::Result<()> {
    let admin = OnceCell::new();
    let text = |status: &HubStatus| describe(status, if id.is_some() { Form::Detail } else { Form::Table });
    loop {
        let status = async { fetch(admin.get_or_try_init(|| common.place.connect()).await?, id).await }.await;
        if watch && stdout().is_terminal() && common.output == Format::Text {
            write!(stdout(), "{CLEAR_SCREEN}")?;
        }
        match status {
            Ok(status) if watch => common.output.print_while_read(&status, text)?,
            Ok(status) => {
                common.output.print(&status, text)?;
                let degraded = || Code::Partial.because("the hub has problems, which are listed above");
                return status.problems.is_empty().then_some(()).ok_or_else(degraded);
            }
            // A watch outlasts a restart of the operator.
            Err(error) if watch && Code::of(&error) == Code::Unreachable => {
                eprintln!("error: {}", printable(&error.to_string()));
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

async fn fetch(admin: &Client, id: Option<&str>) -> anyhow::Result<HubStatus> {
    let mut status = admin.status().await?;
    if let Some(id) = id {
        if let Some(cause) = status.why_unknown() {
            return Err(CallError::Unreachable(cause.into()).into());
        }
        let known =
            status.destinations.iter().map(|d| &*d.id).chain(status.orphaned_queues.iter().map(|orphan| &*orphan.id));
        let is_wanted = |other: &str| DestinationId::new(id).is_ok_and(|id| DestinationId::new(other) == Ok(id));
        if (id != ENDPOINT || status.scoped) && !known.clone().any(is_wanted) {
            return Err(CallError::from(Problem::unknown_id(id, known)).into());
        }
        status.destinations.retain(|destination| is_wanted(&destination.id));
        status.orphaned_queues.retain(|orphan| is_wanted(&orphan.id));
        status
            .troubles
            .retain(|trouble| trouble.destination.as_deref().is_none_or(|other| other == id || is_wanted(other)));
    }
    Ok(status)
}

/// How the destinations are shown.
enum Form {
    Table,
    Detail,
}

fn describe(status: &HubStatus, form: Form) -> String {
    if status.why_unknown().is_some() {
        return trouble_lines(status);
    }
    let mut parts = Vec::new();
    match form {
        Form::Detail => parts.extend(status.destinations.iter().map(detail)),
        Form::Table if status.destinations.is_empty() => parts.push("There are no destinations.".into()),
        Form::Table => {
            let header = [
                "ID",
                "STATE",
                "QUEUED",
                "RETRYING",
                "DEAD",
                "OLDEST",
                "TROUBLE",
                "OWNER",
                "NEXT PROBE",
                "LAST FAILURE",
            ];
            let mut destinations = Vec::from_iter(&status.destinations);
            destinations.sort_by_key(|destination| destination.urgency());
            parts.push(table(&header, destinations.into_iter().map(row)));
        }
    }
    if !status.scoped {
        parts.push(
            endpoint_line(&status.endpoint_queue)
                + &pool_line(status.pool)
                + &status.history.as_ref().map(history_line).unwrap_or_default()
                + &pods_line(status),
        );
    }
    if !status.orphaned_queues.is_empty() {
        let header = ["ID", "NAMESPACE", "QUEUED", "RETRYING", "DEAD"];
        parts.push(format!("Orphaned queues:\n{}", table(&header, status.orphaned_queues.iter().map(orphan_row))));
    }
    parts.push(trouble_lines(status));
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn endpoint_line(endpoint: &EndpointStatus) -> String {
    let notes = [
        Some(format!("{} held", length(endpoint.held))),
        endpoint.oldest_age_seconds.map(|seconds| format!("the oldest for {}", age(seconds))),
        endpoint.holding.then(|| "holding new messages".into()),
        endpoint.full.then(|| "full".into()),
        endpoint.release_blocked_by.as_ref().map(|id| format!("the full queue of {id:?} stops the release")),
    ];
    format!("Endpoint queue: {}\n", notes.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn pool_line(pool: Option<PoolStatus>) -> String {
    match pool {
        Some(pool) => format!("Pool: {} of {} reserved\n", size::format(pool.used_bytes), size::format(pool.bytes)),
        None => "Pool: its size is unknown, so a queue stops at 1Gi; set storagePool to lift that\n".into(),
    }
}

fn history_line(history: &HistoryStatus) -> String {
    if history.retention_seconds == 0 {
        return "History: off\n".into();
    }
    let Some((bytes, capacity)) = history.bytes.zip(history.capacity_bytes) else {
        return "History: unavailable\n".into();
    };
    let reach = history.oldest_age_seconds.map_or("empty".into(), |seconds| format!("reaches back {}", age(seconds)));
    let bodies = if history.bodies { "with" } else { "without" };
    let space = format!("{} of {}", size::format(bytes), size::format(capacity));
    format!("History: {reach}, kept for {}, {space}, {bodies} bodies\n", age(history.retention_seconds))
}

/// How many pods of each role run each version.
fn pods_line(status: &HubStatus) -> String {
    let mut counts = BTreeMap::new();
    for pod in &status.pods {
        let version = printable(&pod.version);
        *counts.entry(format!("{} ({version})", pod.role.label())).or_insert(0) += 1;
    }
    let groups: Vec<_> = counts.iter().rev().map(|(group, count)| format!("{count} {group}")).collect();
    format!("Pods: {}", if groups.is_empty() { "none".into() } else { groups.join(", ") })
}

fn trouble_lines(status: &HubStatus) -> String {
    let mut lines: String =
        status.problems.iter().map(|problem| format!("Problem: {}\n", printable(problem))).collect();
    for (severity, label) in [(Severity::Warning, "Warning"), (Severity::Note, "Note")] {
        for group in TroubleGroup::all(status.troubles.iter().filter(|trouble| trouble.severity == severity)) {
            lines += &format!("{label}: {}\n", printable(&group.to_string()));
        }
    }
    lines
}

fn orphan_row(orphan: &OrphanedQueues) -> Vec<String> {
    let lengths = [orphan.queued, orphan.retrying, orphan.dead_letters].map(|length| length.to_string());
    [orphan.id.clone(), orphan.namespace.clone()].into_iter().chain(lengths).collect()
}

/// A queue's length, or a question mark if NATS has not given it.
fn length(messages: Option<u64>) -> String {
    messages.map_or("?".into(), |messages| messages.to_string())
}

fn state(destination: &DestinationStatus) -> String {
    let state = destination.state.map_or_else(|| destination.reason.clone(), |state| format!("{state:?}"));
    if destination.full { format!("{state}, full") } else { state }
}

fn failure(LastFailure { time, status, message, .. }: &LastFailure) -> String {
    format!("{}: {}", relative(time), answer_words(*status, message))
}

fn row(destination: &DestinationStatus) -> Vec<String> {
    vec![
        destination.id.clone(),
        state(destination),
        length(destination.queued),
        length(destination.retrying),
        length(destination.dead_letters),
        or_dash(destination.oldest_age_seconds.map(age)),
        or_dash(destination.troubles.first()),
        or_dash(destination.owner.as_ref()),
        or_dash(destination.next_probe.as_deref().map(relative)),
        or_dash(destination.last_failure.as_ref().map(|last| brief(&failure(last), 70))),
    ]
}

fn detail(destination: &DestinationStatus) -> String {
    let about = fields([
        ("Id", Some(destination.id.clone())),
        ("Resource", Some(format!("{}/{}", destination.namespace, destination.name))),
        ("State", Some(state(destination))),
        ("Condition", Some(format!("{}: {}", destination.reason, destination.message))),
        ("Owner", Some(or_dash(destination.owner.as_ref()))),
        ("Blocked keys", (destination.blocked_keys > 0).then(|| destination.blocked_keys.to_string())),
        ("Last failure", destination.last_failure.as_ref().map(failure)),
        ("Next probe", destination.next_probe.as_deref().map(relative)),
        ("Next retry", destination.next_retry.as_deref().map(relative)),
    ]);
    let rows = destination.queues.iter().map(|(queue, used)| {
        let space = format!("{} of {}", size::format(used.bytes), size::format(used.capacity_bytes));
        vec![queue.label().into(), used.messages.to_string(), space, or_dash(used.oldest_age_seconds.map(age))]
    });
    format!("{about}\n{}", table(&["QUEUE", "MESSAGES", "SPACE", "OLDEST"], rows))
}
